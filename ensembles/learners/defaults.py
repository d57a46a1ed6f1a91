"""The settings of boosting that follow from the data's size and shape."""

from silvics.ensembles.encoding.table import Table
from silvics.ensembles.errors import InputError
from silvics.ensembles.settings import Boosting

_LEAST_STOPPING_ROWS = 200  # with fewer, the held-back rows are too few to judge by


def resolved(settings: Boosting, table: Table, mean_weight: float) -> Boosting:
    """The settings with a value in place of each None that stands for a rule."""
    rows, folds = table.summary.rows, table.encoding.folds
    stops = settings.early_stopping
    if stops is None:
        stops = table.has_valid or (settings.n_estimators is None and rows >= _LEAST_STOPPING_ROWS)
    if table.has_valid and not stops:
        raise InputError("Validation data only serves to stop training, but early_stopping is off. Leave one out.")
    large = rows >= 100_000
    rounds = settings.n_estimators or (10_000 if stops else 100)
    rate = settings.learning_rate or min(0.1, max(0.06 if large else 0.03, 10 / rounds))
    unit = min(1.0, mean_weight)  # penalties are in rows, also when the weights are tiny
    rules = {
        "loss": table.encoding.target.loss,
        "n_estimators": rounds,
        "learning_rate": rate,
        "max_leaf_nodes": None if settings.max_depth else 127 if large else 31,
        "min_hessian_leaf": 1e-3 * unit,
        "l2_regularization": unit,
        "max_features": 0.3 if settings.n_estimators is None and stops else 1.0,
        "subsample": 0.4 if settings.sampling == "goss" else 0.8 if settings.n_estimators is None and stops else 1.0,
        "early_stopping": stops,
        "validation_fraction": folds.held_back,
        "n_iter_no_change": max(10, round(3 / rate)),
        "refit": not table.has_valid and (folds.held_back > 0.1 or folds.rule.time is not None),
    }
    return settings.model_copy(update={name: rule for name, rule in rules.items() if getattr(settings, name) is None})
