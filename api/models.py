"""The model that users hold: the plain one, and the ways of bringing their data to it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from silvics.arguments import public_methods
from silvics.cluster.compute import Compute
from silvics.cluster.sources import Reading, open_source
from silvics.cluster.sources.memory import MatrixRows
from silvics.ensembles.data import Batch, Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model as PlainModel
from silvics.ensembles.records import dumps, loads
from silvics.ensembles.threads import cores
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.explaining import Explaining, index_of
from silvics.views import Description

if TYPE_CHECKING:
    import pandas as pd
    import xgboost
    from distributed import Client

    from silvics.ensembles.interchange.columns import Columns
    from silvics.ensembles.staged import Stages
    from silvics.evaluations import Evaluation
    from silvics.store import Store, Version

_PLAINLY = Reading()


@public_methods
class Model(Explaining):
    """A trained model. Data is a path, or a pandas, Arrow, Polars, NumPy, SciPy or Dask object.

    Columns are matched by name, and those of an unnamed array by position. `reading` holds the options for CSV.
    `label` says which stored version this is, if it came from a store.
    """

    stored: "tuple[Store, Version] | None" = None  # where its lineage is

    def __init__(self, plain: PlainModel, label: str | None = None) -> None:
        self.plain, self.label = plain, label

    def __repr__(self) -> str:
        return f"<silvics.Model {self.label or self.fingerprint[:12]}: {self.plain.card.learner} of {self.target!r}>"

    def __getstate__(self) -> tuple[bytes, str | None]:
        return dumps(self.plain), self.label

    def __setstate__(self, state: tuple[bytes, str | None]) -> None:
        self.plain, self.label = loads(state[0]), state[1]

    @property
    def fingerprint(self) -> str:
        """A hash of what decides predictions, and of nothing else."""
        return self.plain.fingerprint

    @property
    def target(self) -> str:
        return self.plain.target.name

    @property
    def classes(self) -> list[Any] | None:
        """The sorted labels, in the order of `predict_proba`'s columns, or None for a regression."""
        classes = self.plain.target.classes
        return None if classes is None else classes.to_pylist()

    @property
    def inputs(self) -> list[str]:
        """The columns that scoring reads."""
        return list(self.plain.inputs)

    @property
    def params(self) -> dict[str, Any]:
        """The settings, with those that followed from the data filled in."""
        return dict(self.plain.card.params)

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """What was measured when it was trained, by split."""
        return self.plain.card.metrics

    @property
    def curves(self) -> dict[str, np.ndarray]:
        """What training logged, a value a round."""
        return self.plain.card.curves

    @property
    def belongings(self) -> Mapping[str, Any]:
        """The `lineage`, `tags` and `attachments` to publish with it, such as a search's trials and hold-out."""
        return {}

    @cached_property
    def _labels(self) -> np.ndarray | None:
        classes = self.plain.target.classes
        return None if classes is None else classes.to_numpy(zero_copy_only=False)

    def source(
        self,
        data: Any,
        reading: Reading | None = None,
        client: "Client | None" = None,
        verbatim: Iterable[str | None] = (),
    ) -> Source:
        """Data, opened with its columns typed as in training, and the `verbatim` ones as they are written."""
        names = tuple(filter(None, verbatim))
        return open_source(data, reading=reading or _PLAINLY, like=self.plain, client=client, verbatim=names)

    def _checked(self, data: Any, reading: Reading | None) -> Source:
        source = open_source(data, reading=reading or _PLAINLY, like=self.plain, columns=self.plain.inputs)
        self.plain.check(source.schema)
        return source

    def batches(self, data: Any, reading: Reading | None = None) -> Iterator[Batch]:
        return self._checked(data, reading).batches(self.plain.inputs)

    def _predictions(self, data: Any, threads: int | None, reading: Reading | None) -> np.ndarray:
        source, threads = self._checked(data, reading), threads or cores()
        if isinstance(source, MatrixRows) and isinstance(self.plain.predictor, TreeEnsemble):
            return self.plain.predict(source.whole, threads)  # its threads take the rows a share at a time
        parts = [self.plain.predict(batch, threads) for batch in source.batches(self.plain.inputs)]
        if parts:
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        return np.empty(0 if self._labels is None else (0, len(self._labels)))

    def predict(self, data: Any, *, threads: int | None = None, reading: Reading | None = None) -> np.ndarray:
        """Each row's likeliest label, or its value."""
        predictions = self._predictions(data, threads, reading)
        return predictions if self._labels is None else self._labels.take(predictions.argmax(axis=1))

    def predict_proba(self, data: Any, *, threads: int | None = None, reading: Reading | None = None) -> np.ndarray:
        """Probabilities shaped (rows, classes)."""
        if self.plain.target.classes is None:
            raise InputError("This model predicts numbers, so it has no probabilities. Use `predict`.")
        return self._predictions(data, threads, reading)

    @cached_property
    def _columns(self) -> "Columns":
        from silvics.ensembles.interchange.columns import Columns

        return Columns(self.plain)

    def encode(self, data: Any, *, reading: Reading | None = None) -> "pd.DataFrame":
        """The numeric columns that an exported model takes, with bin codes where float32 cannot tell its bins apart."""
        import pandas as pd

        names = self._columns.names
        parts = [np.empty((len(names), 0)), *map(self._columns.encode, self.batches(data, reading))]
        return pd.DataFrame(np.hstack(parts).T, index_of(data), names, copy=False)

    def to_xgboost(self) -> "xgboost.Booster":
        """The same model as XGBoost's, which takes the columns of `encode`."""
        import xgboost

        from silvics.ensembles.interchange import to_xgboost, ubjson

        return xgboost.Booster(model_file=bytearray(ubjson.dumps(to_xgboost.document(self.plain))))

    def export(self, path: str | os.PathLike[str], format: str | None = None, *, overwrite: bool = False) -> str:
        """Write an `xgboost` file (.json or .ubj) or an `onnx` one (.onnx), and return the format."""
        from silvics.interchange import export_model

        return export_model(self.plain, path, format, overwrite)

    def evaluate(
        self, data: Any, *, key: str | None = None, client: "Client | None" = None, reading: Reading | None = None
    ) -> "Evaluation":
        """Metrics on labelled rows, with 95% intervals that treat the rows of one `key` as one draw."""
        from silvics.cluster.evaluation import evaluate
        from silvics.evaluations import Evaluation

        source = self.source(data, reading, client, [key])
        return Evaluation.of(evaluate(self.plain, source, Compute(client), key=key), self.plain.target)

    def stages(
        self, data: Any, metric: str = "loss", *, client: "Client | None" = None, reading: Reading | None = None
    ) -> "Stages":
        """A metric on labelled rows after each member of the ensemble (`together`), and for each one (`alone`)."""
        from silvics.cluster.evaluation import stages

        return stages(self.plain, self.source(data, reading, client), Compute(client), metric)

    def describe(self) -> Description:
        """Text at a prompt, and tables in a notebook."""
        return Description.of(self.plain)


def as_model(given: Any) -> Model:
    """The model that a fitted estimator or a plain model stands for."""
    model = getattr(given, "model_", given)
    if not isinstance(model, Model | PlainModel):
        raise InputError(f"A {type(given).__name__} is not a trained Silvics model. Train one, or use `Store.load`.")
    return model if isinstance(model, Model) else Model(model)
