"""The public model's ways of explaining itself."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from silvics.cluster.compute import Compute
from silvics.cluster.sources import Reading
from silvics.ensembles.data import Batch, Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model as PlainModel
from silvics.ensembles.threads import cores
from silvics.views import Report, SurrogateTree, Tree

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

    from silvics.cluster.rows.sampling import Sample
    from silvics.ensembles.explain.contributions import Explainer, Method

Measure = Literal["gain", "permutation", "shap", "path"]


def index_of(data: Any) -> "pd.Index | None":
    import pandas as pd

    return data.index if isinstance(data, pd.DataFrame) else None


class Explaining:
    """Everything is in the user's own columns, categories and units. `rows` bounds a sample, drawn by a fixed hash."""

    plain: PlainModel

    if TYPE_CHECKING:

        def source(self, data: Any, reading: Reading | None = None, client: "Client | None" = None) -> Source: ...
        def batches(self, data: Any, reading: Reading | None = None) -> Iterator[Batch]: ...

    @cached_property
    def _explainers(self) -> "dict[str, Explainer]":
        return {}

    def _explainer(self, method: "Method" = "shap") -> "Explainer":
        from silvics.ensembles.explain.contributions import Explainer

        if method not in self._explainers:
            self._explainers[method] = Explainer(self.plain, method)
        return self._explainers[method]

    def _sample(self, data: Any, rows: int, client: "Client | None", reading: Reading | None) -> "Sample":
        from silvics.cluster.rows.sampling import sample

        return sample(self.plain, self.source(data, reading, client), Compute(client), rows)

    def explain(
        self, data: Any, *, method: "Method" = "shap", threads: int | None = None, reading: Reading | None = None
    ) -> "pd.DataFrame":
        """Each column's contribution to each row, by exact TreeSHAP or cheaply along the `path`, then `base_value`.

        A row adds up to its `margins`. With more than two classes, `frame[label]` holds one class's columns.
        """
        import pandas as pd

        explainer = self._explainer(method)
        names, classes = explainer.names, explainer.classes
        columns = pd.MultiIndex.from_product([classes, names], names=["class", "column"]) if classes else names
        parts = [np.empty((0, len(columns)))]
        for batch in self.batches(data, reading):
            parts.append(explainer.contributions(batch, threads or cores()).reshape(len(batch), -1))
        return pd.DataFrame(np.concatenate(parts), index_of(data), columns, copy=False)

    def margins(self, data: Any, *, threads: int | None = None, reading: Reading | None = None) -> np.ndarray:
        """What `explain` adds up to: boosting's raw scores, or a forest's probabilities or values.

        They are shaped (rows,) for numbers and for the positive class of two, and otherwise (rows, classes).
        """
        explainer = self._explainer()
        parts = [explainer.margins(batch, threads or cores()) for batch in self.batches(data, reading)]
        margins = np.concatenate([np.empty((0, len(explainer.classes or [0]))), *parts])
        return margins if explainer.classes else margins[:, 0]

    def importance(
        self,
        data: Any = None,
        by: Measure | Iterable[Measure] | None = None,
        *,
        metric: str = "loss",
        rows: int = 5000,
        client: "Client | None" = None,
        reading: Reading | None = None,
    ) -> "pd.DataFrame":
        """A row for each column, the most important first, and a column for each measure.

        By default those are all that the model and the data allow: `gain` needs no data, and `permutation` the target.
        """
        import pandas as pd

        from silvics.cluster.importance import importances

        source = None if data is None else self.source(data, reading, client)
        found = importances(self.plain, source, Compute(client), [by] if isinstance(by, str) else by, metric, rows)
        return pd.DataFrame(found).sort_values(next(iter(found)), ascending=False, kind="stable").rename_axis("column")

    def dependence(
        self,
        data: Any,
        column: str,
        *,
        values: Iterable[Any] | None = None,
        rows: int = 2000,
        client: "Client | None" = None,
        reading: Reading | None = None,
    ) -> "pd.DataFrame":
        """The mean prediction or probability if every row held each of these `values` in one column.

        They default to its quantiles or commonest categories, and a null if it has any.
        """
        import pandas as pd

        from silvics.ensembles.explain.dependence import dependence, output_names

        found = dependence(self._sample(data, rows, client, reading).probe, column, values)
        return pd.DataFrame(found.means, pd.Index(found.values.to_pylist(), name=column), output_names(self.plain))

    def tree(self, index: int = 0, *, depth: int | None = None) -> Tree:
        """One tree, as rules and as a picture."""
        from silvics.ensembles.explain.outline import outline
        from silvics.reports.trees import PICTURE_DEPTH

        return Tree(outline(self.plain, index, depth), depth or PICTURE_DEPTH)

    def row(self, data: Any, position: int, reading: Reading | None = None) -> Source:
        """One row of some data, counted from 0."""
        source = self.source(data, reading)
        if not 0 <= position < source.rows:
            raise InputError(f"There is no row {position}. The data has {source.rows:,}, numbered from 0.")
        return source.slice(position, position + 1)

    def path(self, data: Any, row: int = 0, *, tree: int = 0, reading: Reading | None = None) -> Tree:
        """The way of one row through one tree, as rules and as a picture."""
        from silvics.ensembles.explain.outline import outline

        return Tree(outline(self.plain, tree, row=next(self.batches(self.row(data, row, reading)))))

    def surrogate(
        self,
        data: Any,
        *,
        depth: int = 3,
        rows: int = 15_000,
        client: "Client | None" = None,
        reading: Reading | None = None,
    ) -> SurrogateTree:
        """A small tree grown on two thirds of the rows to imitate the model, with its fidelity on the rest."""
        from silvics.ensembles.explain.surrogate import surrogate

        return SurrogateTree.of(surrogate(self._sample(data, rows, client, reading).probe, depth))

    def report(self, data: Any = None, output: str | os.PathLike[str] | None = None, **options: Any) -> Report:
        """This model's page, measured on `data`: see `silvics.report`."""
        from silvics.reporting import report

        return report(self, output, data=data, **options)
