"""Our settings as XGBoost's."""

from math import isinf
from typing import Any, NamedTuple

import numpy as np

from silvics.ensembles.encoding.target import Target
from silvics.ensembles.errors import InputError
from silvics.ensembles.losses import loss_of
from silvics.ensembles.settings import Boosting, features_tried

BINS = 256  # more than there are codes, so that XGBoost keeps our bins apart
_OBJECTIVES = {
    "squared_error": "reg:squarederror",
    "absolute_error": "reg:absoluteerror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
}
_HONOURED = {
    *("engine", "device", "random_state", "class_weight", "max_bins", "loss", "quantile", "tweedie_power"),
    *("n_estimators", "learning_rate", "max_depth", "max_leaf_nodes", "min_hessian_leaf", "min_gain"),
    *("l1_regularization", "l2_regularization", "max_features", "max_features_per_tree", "subsample"),
    *("monotonic_cst", "early_stopping", "scoring", "validation_fraction", "n_iter_no_change", "refit"),
}
_ALWAYS = {"min_samples_leaf": 1, "max_cuts": 255, "sampling": "uniform"}


class Units(NamedTuple):
    """What XGBoost is given as 1. It ignores gains below 1e-6 and squares in float32, so scale matters to it."""

    target: float
    weight: float


def check_honoured(settings: Boosting) -> None:
    if settings.engine == "native":
        raise InputError('The native engine runs on CPUs alone. For device = "cuda", set engine = "xgboost".')
    refused = {name: value for name, value in settings if name not in _HONOURED}
    refused = {name: value for name, value in refused.items() if value != Boosting.model_fields[name].default}
    refused = {name: value for name, value in refused.items() if value != _ALWAYS.get(name)}
    for name, value in (refused | ({"loss": "huber"} if settings.loss == "huber" else {})).items():
        raise InputError(f"XGBoost cannot honour {name} = {value!r}. Leave that out, or use the native engine.")
    if settings.monotonic_cst and settings.loss in ("absolute_error", "quantile"):
        raise InputError(f"XGBoost cannot honour monotonic_cst with the {settings.loss} loss. Use the native engine.")


def parameters(settings: Boosting, target: Target, directions: np.ndarray, units: Units) -> dict[str, Any]:
    """`settings` are resolved. XGBoost rounds a share of the features down, so it is given half a feature more."""
    loss, classes = loss_of(target)[0], len(target.classes or ())
    per_tree = features_tried(settings.max_features_per_tree, len(directions))
    per_node = features_tried(settings.max_features or 1.0, per_tree)
    gradient = units.weight * (1.0 if loss.by_quantile else units.target)
    particular: dict[str, dict[str, Any]] = {
        "log_loss": {"objective": "multi:softprob", "num_class": classes} if classes > 2 else {},
        "quantile": {"quantile_alpha": target.loss_parameter},
        "tweedie": {"tweedie_variance_power": target.loss_parameter},
    }
    return {
        "objective": _OBJECTIVES.get(target.loss, "binary:logistic"),
        "base_score": 0.5,  # unused, since every row has a base margin, but it would be estimated
        "device": settings.device,
        "tree_method": "hist",
        "max_bin": BINS,
        "seed": settings.random_state % 2**31,
        "seed_per_iteration": True,
        "eta": settings.learning_rate,
        "grow_policy": "lossguide" if settings.max_leaf_nodes else "depthwise",
        "max_leaves": settings.max_leaf_nodes or 0,
        "max_depth": settings.max_depth or 0,
        "min_child_weight": (settings.min_hessian_leaf or 0) / units.weight,
        "max_delta_step": 0 if isinf(loss.max_step) else loss.max_step,
        "gamma": settings.min_gain * units.weight / gradient**2,
        "alpha": settings.l1_regularization / gradient,
        "lambda": (settings.l2_regularization or 0) / units.weight,
        "subsample": settings.subsample,
        "colsample_bytree": min(1, (per_tree + 0.5) / len(directions)),
        "colsample_bynode": min(1, (per_node + 0.5) / per_tree),
        **({"monotone_constraints": str(tuple(directions.tolist()))} if directions.any() else {}),
        **particular.get(target.loss, {}),
        **({"max_delta_step": 0.7} if target.loss == "poisson" else {}),  # there it also inflates the hessian
    }
