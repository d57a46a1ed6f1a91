"""A real cluster that all tests share."""

import pytest

from silvics.cluster.compute import open_compute


@pytest.fixture(scope="session")
def cluster():
    """A `Compute` on two single-thread worker processes. A killed worker is replaced within a second or two."""
    with open_compute(workers=2, threads=1) as compute:
        yield compute


@pytest.fixture(scope="session", autouse=True)
def private_checkpoints(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SILVICS_CHECKPOINTS", str(tmp_path_factory.mktemp("checkpoints")))
        yield
