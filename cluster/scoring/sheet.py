"""The columns of a file of scores, and how they are written."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from silvics.cluster.sources.schemas import as_type
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import require_column
from silvics.ensembles.errors import InputError
from silvics.ensembles.explain.contributions import Explainer, Method
from silvics.ensembles.model import Model

_GROUP_ROWS, _GROUP_BYTES = 2**17, 2**24
_EXPLAINED_CELLS = 2**21


@dataclass(frozen=True, eq=False)
class Sheet:
    """The `kept` columns of the input, then those that are `made`, which end with any `explainer`'s contributions."""

    model: Model
    kept: tuple[pa.Field, ...]
    made: tuple[pa.Field, ...]
    explainer: Explainer | None = None

    @staticmethod
    def of(model: Model, schema: pa.Schema, keep: Sequence[str], explain: Method | None = None) -> "Sheet":
        """Refuse an input that cannot be scored, before anything is written."""
        model.check(schema)
        classes = model.target.classes
        made = [pa.field("prediction", pa.float64() if classes is None else classes.type)]
        made += [
            pa.field(f"probability_{label}", pa.float64()) for label in ([] if classes is None else classes.tolist())
        ]
        if explainer := Explainer(model, explain) if explain else None:
            prefixes = [f"{explain}_{label}" for label in explainer.classes] if explainer.classes else [explain]
            made += [pa.field(f"{prefix}_{name}", pa.float64()) for prefix in prefixes for name in explainer.names]
        kept = [_kept_field(schema, name) for name in dict.fromkeys([keep] if isinstance(keep, str) else keep)]
        name, count = Counter(field.name for field in kept + made).most_common(1)[0]
        if count > 1 and name not in [field.name for field in kept]:
            raise InputError(f"Two columns of the scores would be named {name!r}. Rename a class or a column.")
        if count > 1:
            raise InputError(f"Column {name!r} cannot be kept, since the scores have one of that name. Rename it.")
        return Sheet(model, tuple(kept), tuple(made), explainer)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.kept, *self.made])

    @property
    def key(self) -> tuple[str, ...]:
        """All that decides the content, given the input."""
        return self.model.fingerprint, *(f"{field.name}: {field.type}" for field in self.schema)

    @property
    def inputs(self) -> list[str]:
        return [*self.model.inputs, *(field.name for field in self.kept)]

    def tables(self, batch: Batch, threads: int) -> Iterator[pa.Table]:
        """The batch's scores, in several parts if contributions make them wide."""
        step = max(_EXPLAINED_CELLS // len(self.made), 64) if self.explainer else len(batch)
        for start in range(0, len(batch), step):
            rows = np.arange(start, min(start + step, len(batch)))
            yield self._table(batch if step >= len(batch) else batch.take(rows), threads)

    def _table(self, batch: Batch, threads: int) -> pa.Table:
        predictions = self.model.predict(batch, threads)
        numbers = list(predictions.T) if predictions.ndim == 2 else []
        if self.explainer:
            numbers += list(self.explainer.contributions(batch, threads).reshape(len(batch), -1).T)
        kept = [as_type(batch.column(field.name), field.type) for field in self.kept]
        return pa.Table.from_arrays(
            [*kept, self.model.labels(predictions), *map(pa.array, numbers)], schema=self.schema
        )

    @contextmanager
    def writer(self, file: IO[bytes]) -> Iterator[Callable[[pa.Table], None]]:
        """A function that appends a table. Small ones wait for company, so that row groups have a useful size."""
        waiting: list[pa.Table] = []
        rows = size = 0

        def write(table: pa.Table) -> None:
            nonlocal rows, size
            waiting.append(table)
            rows, size = rows + len(table), size + table.nbytes
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                parquet.write_table(pa.concat_tables(waiting))
                waiting.clear()
                rows = size = 0

        # Scores and ids seldom repeat, and trying a dictionary on them costs more than the rest of the writing.
        texts = [field.name for field in self.schema if not pa.types.is_primitive(field.type)]
        with pq.ParquetWriter(file, self.schema, use_dictionary=texts) as parquet:
            yield write
            if waiting:
                parquet.write_table(pa.concat_tables(waiting))


def _kept_field(schema: pa.Schema, name: str) -> pa.Field:
    return pa.field(name, require_column(schema, name, "Correct --keep.").type)
