"""Opening and reading data on one thread, beside the usual reader of each format: python benchmarks/reading.py"""

import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import dense_table, show, timed

from silvics.cluster.sources import open_source

FLIGHTS = Path(__file__).parents[1] / "data" / "flights"


def read(path: Path, piece_rows: int = 2**40) -> None:
    source = open_source(path)
    for start in range(0, source.rows, piece_rows):
        for _ in source.slice(start, min(start + piece_rows, source.rows)).batches(source.schema.names):
            pass


def main(folder: Path) -> None:
    x, _ = dense_table(2_000_000)
    table = pa.table({f"f{at}": x[:, at] for at in range(x.shape[1])})
    pq.write_table(table, folder / "one.parquet", row_group_size=len(table))
    (folder / "small").mkdir()
    for part in range(3000):
        pq.write_table(table.slice(part * 100, 100), folder / "small" / f"part-{part}.parquet")
    pd.read_parquet(FLIGHTS).to_csv(folder / "flights.csv", index=False)

    def arrow(path: Path) -> None:
        pq.read_table(path, use_threads=False)

    show("Data", "Silvics, s", "Peer", "Peer, s")
    for name, path, piece_rows, peer in [
        ("2M x 28 in one row group", folder / "one.parquet", 2**40, arrow),
        ("The same in 16 slices", folder / "one.parquet", 125_000, arrow),
        ("3,000 files of 100 x 28", folder / "small", 2**40, arrow),
        ("Flights, 327k x 27, partitioned", FLIGHTS, 2**40, arrow),
        ("Flights as CSV", folder / "flights.csv", 2**40, pd.read_csv),
    ]:
        ours, theirs = timed(lambda: read(path, piece_rows), 3)[0], timed(lambda: peer(path), 3)[0]  # noqa: B023
        show(name, ours, "pyarrow" if peer is arrow else "pandas", theirs)
    row = table[:1].to_pandas()
    ours = timed(lambda: next(open_source(row).batches(table.column_names)), 1000)[0]
    show("One row of a pandas frame", ours, "pyarrow", timed(lambda: pa.record_batch(row), 100)[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
