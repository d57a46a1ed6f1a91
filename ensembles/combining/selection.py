"""The selection set of a dynamic ensemble: rows as bin codes, with each member's competence on them.

An ordered feature's code is its rank among quantiles, a category's is its place in the vocabulary, and a missing value
has the last code. Three things are as far apart as can be: two values with half of all rows between them, two different
categories, and a value and a missing one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from silvics.ensembles.combining.method import MOST_NEIGHBOURS, MOST_ROWS
from silvics.ensembles.combining.neighbours import FARTHEST, Index
from silvics.ensembles.combining.rules import DYNAMIC_RULES, summed
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import MOST_CODES, Encoder
from silvics.ensembles.encoding.plan import needed
from silvics.ensembles.exact import total
from silvics.ensembles.records import record
from silvics.ensembles.threads import spread
from silvics.ensembles.trees.nodes import is_array

MOST_FEATURES = 32
_ROWS_A_BIN = 4  # at least, so that the edges of a small set do not list its values
_RANKING_FAR = 8
_CELLS_AT_ONCE = 2**18


def _far(features: int) -> int:
    return FARTHEST // max(features, 4)


def _edges(values: np.ndarray, far: int) -> np.ndarray:
    present, bins = np.sort(values[~np.isnan(values)]) + 0.0, 2 * far
    ranks = np.arange(1, bins) * len(present) // (bins * _ROWS_A_BIN) * _ROWS_A_BIN
    return present[ranks] if len(present) else np.zeros(bins - 1)


def _coded(values: np.ndarray, edges: np.ndarray, categorical: bool) -> np.ndarray:
    """A value that many rows share takes the middle of their ranks."""
    known = values if categorical else (edges.searchsorted(values) + edges.searchsorted(values, "right")) >> 1
    return np.where(np.isnan(values), MOST_CODES, known).astype(np.uint8)


def _relevance(codes: np.ndarray, predictions: np.ndarray) -> float:
    """How much of the predictions' variance lies between the codes, beyond what chance would put there."""
    counts = np.bincount(codes)
    chance = (np.count_nonzero(counts) - 1) / len(codes)
    centred = [column - total(column) / len(codes) for column in predictions.reshape(len(codes), -1).T]
    between = [np.square(np.bincount(codes, column)) / np.maximum(counts, 1) for column in centred]
    return total(np.array(between)) - chance * total(np.square(centred))


def _telling(encoder: Encoder, values: np.ndarray, predictions: np.ndarray) -> list[int]:
    """The features that the predictions follow most, since among hundreds all rows are about equally far apart."""
    if len(values) <= MOST_FEATURES:
        return list(range(len(values)))
    scores = [
        -_relevance(_coded(own, _edges(own, _RANKING_FAR), feature.categorical), predictions)
        for feature, own in zip(encoder.features, values)
    ]
    return sorted(np.argsort(scores, kind="stable")[:MOST_FEATURES].tolist())


def _narrowed(encoder: Encoder, kept: Sequence[int]) -> Encoder:
    features = [encoder.features[index] for index in kept]
    used = sorted({feature.column for feature in features})
    columns = tuple(encoder.columns[index] for index in used)
    renumbered = tuple(replace(feature, column=used.index(feature.column)) for feature in features)
    return Encoder(columns, renumbered, needed(encoder.derived, {column.name for column in columns}))


@record
@dataclass(frozen=True, eq=False)
class SelectionSet:
    """Competence is a row's weight where a classifier is right and 0 elsewhere, or the weighted error of a number."""

    rule: str
    neighbours: int
    encoder: Encoder
    edges: np.ndarray  # (features, bins - 1) float64
    codes: np.ndarray  # (features, rows) uint8
    competence: np.ndarray  # (rows, members) float64

    def __post_init__(self) -> None:
        features, edges, codes, competence = len(self.encoder.features), self.edges, self.codes, self.competence
        if not (
            self.rule in DYNAMIC_RULES
            and features <= MOST_FEATURES
            and is_array(edges, np.float64, 2)
            and is_array(codes, np.uint8, 2)
            and is_array(competence, np.float64, 2)
            and edges.shape == (features, 2 * _far(features) - 1)
            and codes.shape == (features, len(competence))
            and 1 <= self.neighbours <= min(len(competence), MOST_NEIGHBOURS)
            and len(competence) <= MOST_ROWS
            and np.all(edges[:, 1:] >= edges[:, :-1])
            and np.all((competence >= 0) & (competence <= 1))
        ):
            raise ValueError("The selection set is malformed.")

    @staticmethod
    def of(
        rule: str, neighbours: int, encoder: Encoder, values: np.ndarray, mean: np.ndarray, competence: np.ndarray
    ) -> "SelectionSet":
        """From the rows as the encoder gives them, and the `mean` of the members' predictions."""
        kept = _telling(encoder, values, mean)
        encoder, values, far = _narrowed(encoder, kept), values[kept], _far(len(kept))
        edges = np.zeros((len(kept), 2 * far - 1))
        for index, feature in enumerate(encoder.features):
            if not feature.categorical:
                edges[index] = _edges(values[index], far)
        scaled = competence / (competence.max() or 1)
        return SelectionSet(rule, min(neighbours, len(scaled)), encoder, edges, _codes(encoder, edges, values), scaled)

    @cached_property
    def _index(self) -> Index:
        categorical = np.array([feature.categorical for feature in self.encoder.features], bool)
        return Index(self.codes, categorical, _far(len(self.codes)))

    def weights(self, batch: Batch, threads: int) -> np.ndarray:
        """(members, rows): each member's share in each row's prediction."""
        values, index, members = self.encoder.encode(batch), self._index, self.competence.shape[1]
        votes = np.empty((members, len(batch)))
        step = max(_CELLS_AT_ONCE // (max(self.neighbours, 16) * members), 16)

        def vote(start: int) -> None:
            near = index.nearest(_codes(self.encoder, self.edges, values[:, start : start + step]), self.neighbours)
            votes[:, start : start + step] = DYNAMIC_RULES[self.rule](self.competence[near.T]).T

        spread(vote, range(0, len(batch), step), threads)
        return votes / summed(votes)


def _codes(encoder: Encoder, edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    codes = np.empty(values.shape, np.uint8)
    for index, feature in enumerate(encoder.features):
        codes[index] = _coded(values[index], edges[index], feature.categorical)
    return codes
