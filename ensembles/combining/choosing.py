"""From members and what they predict for selection rows to a combined model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from silvics.ensembles.card import Card
from silvics.ensembles.combining.combination import MOST_LEVELS, Combination, levels
from silvics.ensembles.combining.merging import merged_encoder, merged_summary, merged_target
from silvics.ensembles.combining.method import Method, check_count
from silvics.ensembles.combining.rules import STATIC_RULES, summed
from silvics.ensembles.combining.selection import SelectionSet
from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.metrics import TERMS, measure, metric_name, signed
from silvics.ensembles.model import Model

_STATIC_ROWS, _MOST_CELLS = 100_000, 2**24


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled rows, with each member's predictions. For a dynamic method, `values` has their merged features."""

    truth: Truth
    predictions: np.ndarray  # (members, rows) or (members, rows, classes)
    values: np.ndarray  # (features, rows)

    @staticmethod
    def joined(parts: Sequence["Sample"]) -> "Sample":
        truth = Truth(*map(np.concatenate, zip(*(part.truth for part in parts))))
        predictions = np.concatenate([part.predictions for part in parts], axis=1)
        return Sample(truth, predictions, np.concatenate([part.values for part in parts], axis=1))

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.truth.take(rows), self.predictions.take(rows, axis=1), self.values.take(rows, axis=1))


class Pool:
    """Named models that can be combined by this method. Making one refuses any that cannot."""

    def __init__(self, members: Mapping[str, Model], method: Method) -> None:
        check_count(len(members))
        for name, member in members.items():
            if levels(member) >= MOST_LEVELS:
                raise InputError(f"{name} holds ensembles {MOST_LEVELS} deep, which is the limit. Combine its members.")
        self.members, self.method = dict(members), method
        self.target, self.encoder = merged_target(members), merged_encoder(members)
        method.check_task(self.target.classes is not None)
        self.metric = metric_name(self.target, method.metric)

    @cached_property
    def average(self) -> Model:
        """Of all members. It stands for them while rows are read."""
        return self.combined(np.full(len(self.members), 1 / len(self.members)))

    @property
    def most_rows(self) -> int:
        """How many selection rows are used. Many members, classes or features leave room for fewer."""
        dynamic, classes = self.method.dynamic, self.target.classes
        cells = len(self.members) * (1 if classes is None else len(classes)) + dynamic * len(self.encoder.features)
        return min(self.method.params["max_rows"] if dynamic else _STATIC_ROWS, max(_MOST_CELLS // cells, 500))

    def measure(self, truth: Truth, predictions: np.ndarray) -> float:
        """The metric, or NaN if these rows do not define it."""
        return measure(self.target, truth, predictions, self.metric)

    def cost(self, value: float) -> float:
        """A value of the metric, turned so that less is better."""
        return math.inf if math.isnan(value) else -signed(self.metric, value)

    def choose(self, sample: Sample) -> np.ndarray | SelectionSet:
        """A weight for each member, or the set that gives each row's."""
        truth, params = sample.truth, self.method.params
        for name, predictions in zip(self.members, sample.predictions):
            if math.isnan(self.measure(truth, predictions)):
                raise InputError(f"The selection rows give {name} no {self.metric}. Add rows, or name another metric.")
        if not self.method.dynamic:
            rule = STATIC_RULES[self.method.name]
            return rule(list(sample.predictions), lambda mean: self.cost(self.measure(truth, mean)), params["size"])
        competence = np.column_stack([self._competence(truth, own) for own in sample.predictions])
        mean = summed(sample.predictions) / len(self.members)
        return SelectionSet.of(self.method.name, params["neighbours"], self.encoder, sample.values, mean, competence)

    def _competence(self, truth: Truth, predictions: np.ndarray) -> np.ndarray:
        terms = TERMS[self.metric if self.target.classes is None else "accuracy"](truth.y, predictions, self.target)
        return np.maximum(terms, 0) * truth.weights  # rounding can leave a deviance below zero

    def combined(self, weights: np.ndarray | SelectionSet) -> Model:
        """The model, without the members that have no weight."""
        members = self.members
        if isinstance(weights, np.ndarray):
            members = {name: member for (name, member), weight in zip(members.items(), weights) if weight}
            weights = weights[weights > 0]
        return _model(members, weights, self.target, Card("ensemble", self.method.params))


def _model(members: Mapping[str, Model], weights: np.ndarray | SelectionSet, target: Target, card: Card) -> Model:
    models, encoder = tuple(members.values()), merged_encoder(members)
    missing = tuple(dict.fromkeys(text for model in models for text in model.card.missing))
    card = replace(card, data=merged_summary(models, encoder), missing=missing)
    return Model(encoder, target, Combination(models, weights), card)


def refitted(model: Model, members: Mapping[str, Model]) -> Model:
    """The ensemble with later fits of the members in its lineup, each trusted as the earlier one was."""
    assert isinstance(model.predictor, Combination) and model.card.lineup is not None
    kept = {standing.name: members[standing.name] for standing in model.card.lineup.members if standing.weight != 0}
    return _model(kept, model.predictor.weights, merged_target(members), model.card)


def judged_by(model: Model, target: Target) -> Model:
    """A member, to be measured by the ensemble's loss, weights and positive class."""
    return replace(model, target=replace(target, offset=model.target.offset))
