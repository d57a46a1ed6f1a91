"""Writing small inputs, and reading a source back whole."""

import pyarrow as pa
import pyarrow.parquet as pq

from silvics.ensembles.encoding.values import plain


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def read_all(source, columns=None):
    """Each column as a list."""
    found = {name: [] for name in (source.schema.names if columns is None else columns)}
    for batch in source.batches(list(found)):
        assert len(batch)
        for name, cells in found.items():
            cells += plain(batch.column(name)).to_pylist()
    assert all(len(cells) == source.rows for cells in found.values())
    return found
