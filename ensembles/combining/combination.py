"""The predictor of a combined model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from silvics.ensembles.combining.method import FOR_CLASSES, FOR_NUMBERS, MOST_MEMBERS
from silvics.ensembles.combining.selection import SelectionSet
from silvics.ensembles.data import Batch
from silvics.ensembles.digests import digest
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.kinds import Kind, trained_kind
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.model import Model
from silvics.ensembles.records import record
from silvics.ensembles.trees.nodes import is_array

MOST_LEVELS = 3


def levels(model: Model) -> int:
    """How deep ensembles lie inside one another: 0 for a model of one learner."""
    return model.predictor.levels if isinstance(model.predictor, Combination) else 0


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(f"The ensemble is malformed: {fault}.")


def _raw_kinds(encoder: Encoder) -> dict[str, Kind | None]:
    raw = [column for column in encoder.columns if column.name not in encoder.derived]
    return {column.name: trained_kind(column.kind, column.vocabulary) for column in raw}


@record
@dataclass(frozen=True, eq=False)
class Combination:
    """The weighted mean of the members' predictions. The weights are fixed, or a selection set gives each row's."""

    members: tuple[Model, ...]
    weights: np.ndarray | SelectionSet  # (members,) float64

    @cached_property
    def levels(self) -> int:
        return 1 + max(map(levels, self.members))

    def check(self, encoder: Encoder, target: Target) -> None:
        """Each member has checked itself. Data that passes the encoder's check must also suit all of them."""
        weights, count = self.weights, len(self.members)
        _require(1 <= count <= MOST_MEMBERS, "it has too few or too many members")
        _require(self.levels <= MOST_LEVELS, "ensembles lie too deep inside one another")
        classes = {digest(own.classes) for own in (target, *(member.target for member in self.members))}
        _require(len(classes) == 1 and target.offset is None, "a member has another target")
        readers = [(member.inputs, member.encoder) for member in self.members]
        if isinstance(weights, SelectionSet):
            _require(weights.competence.shape[1] == count, "its competence is of other members")
            _require(weights.rule in (FOR_NUMBERS if target.classes is None else FOR_CLASSES), "its rule does not suit")
            readers.append((weights.encoder.inputs, weights.encoder))
        else:
            _require(is_array(weights, np.float64, 1) and len(weights) == count, "its weights are miscounted")
            _require(np.all((weights > 0) & (weights <= 1)) and abs(weights.sum() - 1) < 1e-9, "its weights are off")
        kinds, inputs = _raw_kinds(encoder), set(encoder.inputs)
        for reads, reader in readers:
            _require(inputs.issuperset(reads), "a member reads a column that it does not")
            agree = all(kind in (None, kinds.get(name)) for name, kind in _raw_kinds(reader).items())
            _require(agree, "a member reads a column as another kind")

    def predict(self, encoder: Encoder, batch: Batch, offset: np.ndarray | None, threads: int) -> np.ndarray:
        weights = self.weights.weights(batch, threads) if isinstance(self.weights, SelectionSet) else self.weights
        terms = (member.predict(batch, threads).T * weight for member, weight in zip(self.members, weights))
        return np.ascontiguousarray(sum(terms, np.zeros(())).T)
