import atexit
import os
import shutil
import tempfile

import pytest

from silvics.store import Store

# Prefect reads its home as it is imported, which a fixture would be too late for.
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="silvics-prefect-")
os.environ.pop("PREFECT_API_URL", None)
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)


@pytest.fixture
def store(tmp_path):
    """The store of a job that `nights.write_job` puts in `tmp_path`."""
    return Store(tmp_path / "store")
