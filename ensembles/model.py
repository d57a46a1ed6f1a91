"""A model: an encoder and a predictor, with the target they are for and a card that describes them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from silvics.ensembles.card import Card
from silvics.ensembles.data import Batch
from silvics.ensembles.digests import digest
from silvics.ensembles.encoding.encoder import Encoder, require_column
from silvics.ensembles.encoding.target import Target, require_numbers
from silvics.ensembles.records import record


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
    card: Card = field(compare=False)

    def __post_init__(self) -> None:
        self.predictor.check(self.encoder, self.target)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what decides predictions, and of nothing else."""
        return digest((self.encoder, self.target, self.predictor))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that scoring reads."""
        return tuple(dict.fromkeys([*self.encoder.inputs, *self._raw_offset]))

    @property
    def _raw_offset(self) -> list[str]:
        return [name for name in [self.target.offset] if name is not None and name not in self.encoder.derived]

    def check(self, schema: pa.Schema, *, labelled: bool = False) -> None:
        """Refuse data that lacks a column or holds the wrong kind of value in one."""
        self.encoder.check(schema)
        for name in self._raw_offset:
            require_numbers(require_column(schema, name, "It is the model's offset, so add it to the data."), "offset")
        if labelled:
            self.target.check(schema)

    def offsets(self, batch: Batch) -> np.ndarray | None:
        return None if self.target.offset is None else self.target.offsets(self.encoder.extended(batch))

    def predict(self, batch: Batch, threads: int = 1) -> np.ndarray:
        """Probabilities shaped (rows, classes), or values shaped (rows,)."""
        return self.predictor.predict(self.encoder, batch, self.offsets(batch), threads)

    def labels(self, predictions: np.ndarray) -> pa.Array:
        """The likeliest class of each row, or its value."""
        classes = self.target.classes
        if classes is None:
            return pa.array(predictions)
        if len(classes) == 2:  # a comparison is ten times quicker than argmax
            return classes.take((predictions[:, 1] > predictions[:, 0]).view(np.int8))
        return classes.take(predictions.argmax(axis=1))
