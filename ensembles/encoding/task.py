"""Decide from the target's values and the settings whether to classify, and with what loss and class weights."""

from typing import Any

import numpy as np
import pyarrow as pa

from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.kinds import Kind, usable_kind
from silvics.ensembles.encoding.profile import MOST_CLASSES, Profile
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.settings import Boosting, Tree

_FOR_CLASSES = ("log_loss", "gini", "entropy")
_MOST_AMBIGUOUS = 20


def target_of(recipe: Recipe, profile: Profile) -> Target:
    name, settings, labels = recipe.target, recipe.settings, profile.labels.labels
    chosen: str | None = (
        settings.loss if isinstance(settings, Boosting) else settings.criterion if isinstance(settings, Tree) else None
    )
    text = usable_kind(profile.sample[0].column(name).type) == Kind.CATEGORY
    implied = chosen and ("classification" if chosen in _FOR_CLASSES else "regression")
    task = recipe.task or implied or _guess(name, labels, text)
    if implied and implied != task:
        raise InputError(f"{chosen!r} is for {implied}, but the task is {task}. Change one of them.")
    if task == "regression":
        return _numeric(recipe, profile, chosen if isinstance(settings, Boosting) else None, text)
    if recipe.start_from is not None and recipe.start_from.target.classes is not None:
        labels = recipe.start_from.target.classes
    if labels is None:
        raise InputError(
            f"Target {name!r} has more than {MOST_CLASSES:,} classes, which is the limit. "
            "Group the rare ones, or pass --task regression if it holds amounts."
        )
    if len(labels) < 2:
        among = "" if recipe.weight is None else " among the rows with a weight above zero"
        raise InputError(f"Target {name!r} has only one class{among}. Train on rows of at least two.")
    if recipe.positive is not None and len(labels) > 2:
        raise InputError(f"A positive class is one of two, but {name!r} has {len(labels)}. Remove the positive class.")
    if recipe.offset is not None and len(labels) > 2:
        raise InputError(f"An offset needs a number or two classes, but {name!r} has {len(labels)}. Remove the offset.")
    positive = len(labels) - 1 if recipe.positive is None else _index(recipe.positive, labels, "The positive class")
    return Target(name, labels, positive, recipe.weight, recipe.offset, "log_loss")


def _guess(name: str, labels: pa.Array | None, text: bool) -> str:
    if text or (labels is not None and (len(labels) == 2 or pa.types.is_boolean(labels.type))):
        return "classification"
    if labels is not None and pa.types.is_integer(labels.type) and 2 < len(labels) <= _MOST_AMBIGUOUS:
        raise InputError(
            f"Target {name!r} holds {len(labels)} different whole numbers, which may be classes or amounts. "
            "Pass --task classification or --task regression."
        )
    return "regression"


def _numeric(recipe: Recipe, profile: Profile, loss: str | None, text: bool) -> Target:
    name, settings = recipe.target, recipe.settings
    if text:
        raise InputError(f"Target {name!r} holds text. Convert it to numbers, or pass --task classification.")
    if recipe.positive is not None or settings.class_weight is not None:
        raise InputError(f"Target {name!r} is a number and has no classes. Remove the positive class or class_weight.")
    if loss == "gamma" and profile.lowest <= 0:
        raise InputError(
            f"The gamma loss needs every {name!r} above 0. Remove the other rows, or use the tweedie loss."
        )
    if loss in ("poisson", "tweedie") and (profile.lowest < 0 or profile.highest == 0):
        raise InputError(f"The {loss} loss needs {name!r} to be 0 or more, and not always 0. Choose another loss.")
    parameter = 0.0
    if isinstance(settings, Boosting):
        parameter = {"quantile": settings.quantile, "tweedie": settings.tweedie_power}.get(loss or "", 0.0)
    return Target(name, None, 0, recipe.weight, recipe.offset, loss or "squared_error", parameter)


def _index(label: Any, classes: pa.Array, role: str) -> int:
    """A label may come as text, since flags and the keys of a job file's tables have no other type."""
    known = classes.to_pylist()
    spelled = [str(option).lower() if isinstance(option, bool) else str(option) for option in known]
    for options, wanted in (
        (known, label),
        (spelled, str(label)),
        (spelled if known[0] is False else [], str(label).lower()),
    ):
        if wanted in options:
            return options.index(wanted)
    raise InputError(
        f"{role} {label!r} is not among the target's classes.{suggestion(str(label), spelled)} Correct it."
    )


def class_weights(recipe: Recipe, target: Target, profile: Profile) -> np.ndarray | None:
    wanted = recipe.settings.class_weight
    if wanted is None or target.classes is None:
        return None
    weights = np.ones(len(target.classes))
    if wanted == "balanced":
        assert profile.labels.counts is not None
        present = values.codes(profile.labels.labels, target.classes)
        weights[present] = profile.rows / (len(present) * profile.labels.counts)
        return weights
    for label, weight in wanted.items():
        weights[_index(label, target.classes, "The class_weight label")] = weight
    if not weights.any():
        raise InputError("class_weight gives every class a weight of 0. Give at least one of them more.")
    return weights
