"""A boosted fit whose trees XGBoost grows. Defaults, early stopping and the refit are the native engine's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import xgboost

from silvics.cluster.xgboost.parameters import check_honoured
from silvics.cluster.xgboost.rounds import Rounds, joined
from silvics.cluster.xgboost.team import teamed
from silvics.ensembles.data import Source
from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.interchange.foreign import ForeignTrees
from silvics.ensembles.learners import boosting
from silvics.ensembles.learners.learner import Learner, Learnt
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.settings import Boosting
from silvics.ensembles.site import Site
from silvics.ensembles.trees.trees import LEAF, Trees

_NOTE = "XGBoost grew its trees, so another cluster or a resumed run may give a slightly different model."


class XGBoostFit(Fit):
    settings: Boosting

    def __init__(self, recipe: Recipe, source: Source, valid: Source | None = None) -> None:
        check_honoured(cast(Boosting, recipe.settings))
        super().__init__(recipe, source, valid)

    @property
    def learner(self) -> Learner:
        return _Learner()

    def __call__(self, site: Site) -> None:
        if self.settings.device == "cuda" and not _has_gpu():
            raise InputError(
                'device = "cuda" needs an NVIDIA GPU, with its driver, on every machine that trains, and XGBoost '
                "finds none. Leave `device` out, or train on machines that have one."
            )
        super().__call__(site)


def _has_gpu() -> bool:
    """XGBoost falls back to the CPU with only a warning, so ask it where it would run."""
    with xgboost.config_context(verbosity=0):
        config = json.loads(xgboost.Booster({"device": "cuda", "num_feature": 1}).save_config())
    return config["learner"]["generic_param"]["device"].startswith("cuda")


class _Learner:
    def bytes_per_row(self, settings: Boosting, features: int) -> int:
        return 16  # a margin and a step

    def train(self, site: Site, table: Table, settings: Boosting) -> None:
        with teamed(site, table) as part:
            if part is not None:
                boosting.train(*part, settings, Rounds)

    def assemble(self, journal: Mapping[str, Any], encoding: Encoding, settings: Boosting) -> Learnt:
        learnt = boosting.assemble(journal, encoding, settings, _trees)
        params = learnt.params | {"engine": "xgboost", "max_cuts": None}
        return replace(learnt, params=params, notes=(*learnt.notes, _NOTE))


def _trees(rounds: Sequence[np.ndarray], _: np.ndarray, layout: Layout) -> Trees:
    """XGBoost saw code c as the number c - 1. It parts the missing from all numbers by sending those right."""
    learner = joined(rounds)["learner"]
    forest = learner["gradient_booster"]["model"]
    foreign = ForeignTrees.of(forest["trees"], len(layout))
    ordered = (foreign.features != LEAF) & ~layout.categorical[foreign.features]
    last_codes, thresholds = np.ceil(foreign.conditions[ordered]).astype(np.int64), np.zeros(len(ordered))
    last_codes[last_codes < 1] = 255
    thresholds[ordered] = layout.thresholds(foreign.features[ordered], last_codes)
    goes_left = {
        node: np.isin(np.arange(layout.sizes[foreign.features[node]] - 1), listed, invert=True)
        for node, listed in foreign.listed.items()
    }
    foreign = foreign.mirrored(ordered & (foreign.conditions <= 0))
    widest = layout.sizes[layout.categorical].max(initial=1) - 1
    trees = foreign.native(thresholds, goes_left, np.array(forest["tree_info"]), len(layout), widest)
    return replace(trees, values=trees.values * float(learner["attributes"]["unit"]))
