"""Asking any model what it would predict if one column held other values."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from silvics.ensembles.combining.combination import Combination
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding import expressions, values
from silvics.ensembles.encoding.encoder import Precoded
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.metrics import metric_name
from silvics.ensembles.model import Model
from silvics.ensembles.trees.ensemble import TreeEnsemble


def column_names(model: Model) -> list[str]:
    """The columns that can be varied: those that are encoded, and then those that only feed derived ones."""
    if isinstance(model.predictor, Combination):  # each member derives columns for itself
        return list(model.encoder.inputs)
    return list(dict.fromkeys([*(column.name for column in model.encoder.columns), *model.encoder.inputs]))


def check_column(model: Model, name: str) -> None:
    if name not in (known := column_names(model)):
        raise InputError(f"The model has no column {name!r}.{suggestion(name, known)} Name one that it reads.")


def steady_loss(model: Model) -> str:
    """The model's loss, or Brier's for one that can give a probability of 0, whose log loss would dwarf all else."""
    return "brier" if _counts_shares(model) else metric_name(model.target, "loss")


def _counts_shares(model: Model) -> bool:
    if isinstance(model.predictor, Combination):
        return any(map(_counts_shares, model.predictor.members))
    return isinstance(model.predictor, TreeEnsemble) and model.predictor.link == "shares"


def shown(model: Model, predictions: np.ndarray) -> np.ndarray:
    """(rows, outputs): the value, the positive class's probability, or that of each of more classes."""
    if predictions.ndim == 1:
        return predictions[:, None]
    return predictions[:, [model.target.positive]] if predictions.shape[1] == 2 else predictions


class Probe:
    """A model and a sample of rows, in random order. Any matrix is dense."""

    def __init__(self, model: Model, batch: Batch, threads: int = 1) -> None:
        self.model, self.batch, self.threads = model, batch, threads

    def head(self, rows: int) -> "Probe":
        return self if rows >= len(self.batch) else Probe(self.model, self.batch.take(np.arange(rows)), self.threads)

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.model.predict(self.batch, self.threads)

    @cached_property
    def encoded(self) -> np.ndarray:
        return self.model.encoder.encode(self.batch)

    @cached_property
    def _extended(self) -> Batch:
        return self.model.encoder.extended(self.batch)

    def column(self, name: str) -> pa.Array:
        check_column(self.model, name)
        return self._extended.column(name)

    def varied(self, name: str, array: pa.Array, rows: np.ndarray | None = None) -> np.ndarray:
        """Predictions for these rows, with `array` in place of a column. Columns derived from it follow."""
        model, batch = self.model, self._extended if rows is None else self._extended.take(rows)
        if (index := batch.table.schema.get_field_index(name)) >= 0:
            changed = Batch(batch.table.set_column(index, name, array), batch.matrix)
        else:
            matrix = np.array(batch.matrix, np.float64)
            matrix[:, int(name[1:])] = values.numbers(array)
            changed = Batch(batch.table, matrix)
        encoder = model.encoder
        if name in encoder.derived:
            encoder = replace(encoder, derived={key: text for key, text in encoder.derived.items() if key != name})
        return model.predictor.predict(encoder, changed, model.offsets(batch), self.threads)

    def shuffled(self, name: str, order: np.ndarray) -> np.ndarray:
        """Predictions with one column's rows in this order. Where it can, this encodes no column again."""
        if (features := self._own_features.get(name)) is None:
            return self.varied(name, self.column(name).take(order))
        model, (encoder, table) = self.model, self._precoded
        table[features] = self.encoded[features][:, order]
        predictions = model.predictor.predict(encoder, encoder.batch(table.T), model.offsets(self.batch), self.threads)
        table[features] = self.encoded[features]
        return predictions

    @cached_property
    def _precoded(self) -> tuple[Precoded, np.ndarray]:
        """With a copy of the features, to shuffle in."""
        return Precoded.of(self.model.encoder), self.encoded.copy()

    @cached_property
    def _own_features(self) -> dict[str, list[int]]:
        """By column, for those that reach the predictor in no other way: through no derived column, and no member."""
        if isinstance(self.model.predictor, Combination):
            return {}
        encoder, found = self.model.encoder, defaultdict(list)
        for index, feature in enumerate(encoder.features):
            found[encoder.columns[feature.column].name].append(index)
        sources = set(chain.from_iterable(map(expressions.columns_of, encoder.derived.values())))
        return {name: features for name, features in found.items() if name not in sources}

    def likeliest(self, most: int) -> list[str]:
        """The columns that look most important at a glance, and any that feed those: all, if there are few."""
        encoder, predictor = self.model.encoder, self.model.predictor
        if len(names := column_names(self.model)) <= most:
            return names
        signs = predictor.trees.gains if isinstance(predictor, TreeEnsemble) else self._correlations()
        by_column = np.bincount([feature.column for feature in encoder.features], signs, len(encoder.columns))
        chosen = [encoder.columns[index].name for index in np.argsort(-by_column, kind="stable")[:most]]
        sources = [expressions.columns_of(encoder.derived[name]) for name in chosen if name in encoder.derived]
        return [name for name in dict.fromkeys(chain(chosen, *sources)) if name in names]

    def _correlations(self) -> np.ndarray:
        """Of each feature with the predictions, squared and scaled alike."""
        finite, predicted = np.abs(self.encoded) < 1e100, shown(self.model, self.predictions)
        means = self.encoded.sum(axis=1, where=finite) / np.maximum(finite.sum(axis=1), 1)
        centred = np.where(finite, self.encoded - means[:, None], 0)
        return np.square(centred @ predicted).sum(axis=1) / np.maximum(np.square(centred).sum(axis=1), 1e-300)
