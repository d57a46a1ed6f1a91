"""The settings of boosting that follow from the data's size and shape."""

import numpy as np

from silvics.ensembles.encoding.folds import GAP, HELD_BACK, UNUSED
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.errors import InputError
from silvics.ensembles.settings import Boosting

_LEAST_HELD_BACK = 30  # fewer rows are too few to judge by
_MOST_ROUNDS, _REFIT_TREES, _REFIT_ROW_VISITS = 5000, 2000, 100_000_000
_WIDE = 100  # features


def resolved(settings: Boosting, table: Table, mean_weight: float, rows_by_fold: np.ndarray) -> Boosting:
    """The settings with a value in place of each None that stands for a rule.

    A run that is free to choose its length draws rows, features and cuts, which pays only over many rounds.
    """
    rows, folds = table.summary.rows, table.encoding.folds
    stops = settings.early_stopping
    held, left = int(rows_by_fold[HELD_BACK]), int(rows_by_fold[GAP + 1 : UNUSED].sum())
    if stops is None:  # a few keys or dates may put nearly all rows on one side
        stops = table.has_valid or (settings.n_estimators is None and held >= _LEAST_HELD_BACK and left >= rows / 3)
    if stops and not table.has_valid and not (held and left):
        raise InputError(
            f"Early stopping would hold back {held:,} rows and train on {left:,}. "
            "Change validation_fraction, pass --valid, or set early_stopping=false."
        )
    if table.has_valid and not stops:
        raise InputError("Validation data only serves to stop training, but early_stopping is off. Leave one out.")
    large, free = rows >= 100_000, settings.n_estimators is None and stops
    refits = not table.has_valid and (folds.held_back > 0.1 or folds.rule.time is not None)
    refits = refits if settings.refit is None else settings.refit and not table.has_valid
    rounds = settings.n_estimators or (_MOST_ROUNDS if stops else 100)
    rate = settings.learning_rate or (0.08 if free and (refits or large) else min(0.1, max(0.03, 10 / rounds)))
    unit = min(1.0, mean_weight)  # penalties are in rows, also when the weights are tiny
    rules = {
        "loss": table.encoding.target.loss,
        "n_estimators": rounds,
        "learning_rate": rate,
        "max_leaf_nodes": None if settings.max_depth else 127 if large else 31,
        "min_hessian_leaf": 1e-3 * unit,
        "l2_regularization": unit,
        "max_features": 1.0 if not free else 0.3 if len(table.encoding.layout) > _WIDE else 0.6,
        "max_cuts": 2 if free else 255,
        "subsample": 0.4 if settings.sampling == "goss" else 0.8 if free else 1.0,
        "early_stopping": stops,
        "validation_fraction": folds.held_back,
        "n_iter_no_change": max(10, round(3 / rate)),
    }
    unset = {name: rule for name, rule in rules.items() if getattr(settings, name) is None}
    return settings.model_copy(update=unset | {"refit": stops and refits})


def refitted(stated: Boosting, settings: Boosting, rounds: int, outputs: int, rows: int) -> dict[str, float]:
    """The rounds and rate of the refit, after stopping at `rounds`. More rows bear a little more training.

    Where the user stated neither, stopping ran at a brisk rate only to find how far to go. The refit covers that
    distance in smaller steps, as far as a budget of trees allows.
    """
    assert settings.n_estimators and settings.learning_rate and settings.validation_fraction
    longer = rounds * (1 + settings.validation_fraction)
    if stated.n_estimators or stated.learning_rate:
        return {"n_estimators": min(settings.n_estimators, round(longer)), "learning_rate": settings.learning_rate}
    count = round(max(longer, min(4 * longer, min(_REFIT_TREES, _REFIT_ROW_VISITS / rows) / outputs)))
    return {"n_estimators": count, "learning_rate": settings.learning_rate * longer / count}
