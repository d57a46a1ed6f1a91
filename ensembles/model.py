"""A model: an encoder and a predictor, with the target they are for and a card that describes them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from silvics.ensembles.card import Card
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.records import digest, record


class Predictor(Protocol):
    """A record that turns rows into predictions. It may hold other models."""

    def check(self, encoder: Encoder, target: Target) -> None:
        """Raise ValueError unless it fits this encoder and target, so that no kernel reads out of bounds."""

    def predict(self, encoder: Encoder, batch: Batch, offset: np.ndarray | None, threads: int) -> np.ndarray:
        """Probabilities shaped (rows, classes), or values shaped (rows,)."""


@record
@dataclass(frozen=True, eq=False)
class Model:
    encoder: Encoder
    target: Target
    predictor: Predictor
    card: Card

    def __post_init__(self) -> None:
        self.predictor.check(self.encoder, self.target)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what decides predictions, and of nothing else."""
        return digest((self.encoder, self.target, self.predictor))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that scoring reads."""
        return tuple(dict.fromkeys([*self.encoder.inputs, *filter(None, [self.target.offset])]))

    def check(self, schema: pa.Schema, *, labelled: bool = False) -> None:
        """Refuse data that lacks a column or holds the wrong kind of value in one."""
        self.encoder.check(schema)
        self.target.check(schema, labelled=labelled)

    def predict(self, batch: Batch, threads: int = 1) -> np.ndarray:
        """Probabilities shaped (rows, classes), or values shaped (rows,)."""
        return self.predictor.predict(self.encoder, batch, self.target.offsets(batch), threads)

    def labels(self, predictions: np.ndarray) -> pa.Array:
        """The likeliest class of each row, or its value."""
        classes = self.target.classes
        return pa.array(predictions) if classes is None else classes.take(predictions.argmax(axis=1))
