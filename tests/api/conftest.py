import json
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest
from stored_models import sample_rows

from silvics.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def frame():
    """Features, and the two-class target `late`."""
    return sample_rows(600).drop_columns(["grade", "price"]).to_pandas()


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a folder that holds `rows.parquet`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SILVICS_STORE", raising=False)
    pq.write_table(sample_rows(600).drop_columns(["grade", "price"]), "rows.parquet")

    def run(line, *more):
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return Ran(status, *capsys.readouterr())

    return run
