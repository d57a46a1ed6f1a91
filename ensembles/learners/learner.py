"""What a learner is to a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.model import Predictor
from silvics.ensembles.site import Site


@dataclass(frozen=True)
class Learnt:
    """A predictor, and what its learner adds to the card. `params` holds the settings that followed from the data."""

    predictor: Predictor
    params: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    loss_parameter: float | None = None


class Learner(Protocol):
    """A module of `learners`."""

    def bytes_per_row(self, settings: Any, features: int) -> int:
        """What `train` keeps for each row in its shard's space, beyond the shard itself."""

    def train(self, site: Site, table: Table, settings: Any) -> None:
        """Run on every participant, going on from `site.journal` and recording all that `assemble` needs."""

    def assemble(self, journal: Mapping[str, Any], encoding: Encoding, settings: Any) -> Learnt:
        """Run on the client."""
