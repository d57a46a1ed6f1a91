"""Any data that a user may pass, as a frozen run of rows."""

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from silvics.cluster.sources.base import Rows
from silvics.cluster.sources.memory import Beside
from silvics.cluster.sources.objects import open_column, open_object
from silvics.cluster.sources.reading import Reading, Uses
from silvics.ensembles.errors import InputError

if TYPE_CHECKING:
    from silvics.cluster.sources.stored import Prune

__all__ = ["Reading", "Rows", "open_source"]

_AS_FOUND = Reading()


def open_source(
    data: Any,
    *,
    reading: Reading = _AS_FOUND,
    like: Any = None,
    typed_as: pa.Schema | None = None,
    categorical: Collection[str] = (),
    verbatim: Collection[str] = (),
    columns: Collection[str] | None = None,
    beside: Mapping[str, Any] | None = None,
    prune: "Prune | None" = None,
    client: Any = None,
) -> Rows:
    """Open a path, a list of paths, or a pandas, Arrow, Polars, NumPy, SciPy or Dask object.

    Text, in CSV files and partition folders, is typed as in the training of the model or encoder `like`, or else as
    in the schema `typed_as`. The text of `categorical` and `verbatim` columns stays exact. If `columns` is given,
    others may be left out. `beside` adds columns, matched by position. `prune` is given the partition values, a row
    a file, and says which files to keep. With a `client`, a Dask collection stays on its cluster.
    """
    if not isinstance(reading, Reading):
        raise InputError(f"`reading` cannot be a {type(reading).__name__}. Write it as in Reading(separator=';').")
    uses = Uses(like, typed_as, categorical, verbatim, columns)
    if hasattr(type(data), "origin"):  # already a source
        source = data
    elif _is_path(data) or (isinstance(data, list | tuple) and data and all(map(_is_path, data))):
        from silvics.cluster.sources.stored import open_files

        source = open_files([data] if _is_path(data) else data, reading, uses, prune)
    else:
        source = _open_values(data, None, reading, uses, client)
    for name, values in (beside or {}).items():
        source = Beside(source, _open_values(values, name, reading, uses, client))
    return source


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def _open_values(data: Any, column: str | None, reading: Reading, uses: Uses, client: Any) -> Rows:
    if hasattr(type(data), "to_delayed"):
        from silvics.cluster.sources.lazy import open_collection

        return open_collection(data, column, reading, uses, client)
    return open_object(data, uses) if column is None else open_column(column, data, uses)
