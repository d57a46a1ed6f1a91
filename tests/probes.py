"""Models whose predictions are known, and which can misbehave on cue. They are here so that workers can import them."""

import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from silvics.ensembles.card import Card
from silvics.ensembles.encoding.encoder import Column, Encoder, Feature
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.model import Model
from silvics.ensembles.records import record


def _cue():
    return field(default=None, compare=False)


@record
@dataclass(frozen=True, eq=False)
class Echo:
    """Predicts its one column: as a value, or as the probability of the last of two classes.

    It waits on the batch with the value `slow_at`, fails at `fail_at`, and once kills its process at `kill_at`.
    In the folder `notes`, each unpickled copy adds a line to `loads`.
    """

    classify: bool
    slow_at: float | None = _cue()
    fail_at: float | None = _cue()
    kill_at: float | None = _cue()
    notes: str | None = _cue()

    def __setstate__(self, state):
        vars(self).update(state)
        if self.notes:
            with Path(self.notes, "loads").open("a") as file:
                file.write(f"{os.getpid()}\n")

    def check(self, encoder, target):
        pass

    def predict(self, encoder, batch, offset, threads):
        x = encoder.encode(batch)[0]
        time.sleep(0.3 * (self.slow_at in x))
        if self.fail_at in x:
            raise KeyboardInterrupt
        if self.kill_at in x and not Path(self.notes, "killed").exists():
            Path(self.notes, "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.stack([1 - x, x], axis=1) if self.classify else x


def echo(column="x", classes=None, target=None, **cues):
    encoder = Encoder((Column(column, Kind.NUMBER),), (Feature(column, 0),))
    kind = {} if classes is None else {"classes": pa.array(classes), "positive": 1, "loss": "log_loss"}
    return Model(encoder, Target("y", **kind | (target or {})), Echo(classes is not None, **cues), Card("echo", {}))
