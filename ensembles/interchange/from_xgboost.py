"""An XGBoost model's file as one of our models, which sends every float64 where XGBoost sends its float32."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from silvics.ensembles.card import Card
from silvics.ensembles.encoding.encoder import MOST_CODES, Column, Encoder, Feature
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.plan import MOST_COLUMNS
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.errors import InputError
from silvics.ensembles.interchange import ubjson
from silvics.ensembles.interchange.foreign import ForeignTrees, require, single, whole
from silvics.ensembles.interchange.naming import Names
from silvics.ensembles.model import Model
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.trees import LEAF, Trees

_OBJECTIVES = {  # the link, and the nearest of our losses
    "binary:logistic": ("logistic", "log_loss"),
    "reg:logistic": ("logistic", "log_loss"),
    "multi:softprob": ("softmax", "log_loss"),
    "multi:softmax": ("softmax", "log_loss"),
    "reg:squarederror": ("identity", "squared_error"),
    "reg:linear": ("identity", "squared_error"),
    "reg:squaredlogerror": ("identity", "squared_error"),
    "reg:pseudohubererror": ("identity", "huber"),
    "reg:absoluteerror": ("identity", "absolute_error"),
    "reg:quantileerror": ("identity", "quantile"),
    "count:poisson": ("exp", "poisson"),
    "reg:gamma": ("exp", "gamma"),
    "reg:tweedie": ("exp", "tweedie"),
}
_PARAMETERS = {"huber": "huber_slope", "quantile": "quantile_alpha", "tweedie": "tweedie_variance_power"}
_MOST_SET_CELLS = 1 << 24
_RESAVE = "Save it again with XGBoost's save_model, to a name that ends in .json or .ubj."


def imported(content: bytes, names: Names, all_rounds: bool = False) -> Model:
    """The rounds after a `best_iteration` are left out, unless `all_rounds`."""
    try:
        document = json.loads(content) if re.match(rb'\s*\{\s*"', content) else ubjson.loads(content)
        return _model(document["learner"], names, all_rounds)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")[:200]
        raise InputError(f"This is no XGBoost model in JSON or UBJSON, or it is damaged: {fault}. {_RESAVE}") from None


def _refuse(reason: str) -> InputError:
    return InputError(f"This model cannot be imported: {reason}. Keep it in XGBoost, or train a new one here.")


def _model(learner: Mapping[str, Any], names: Names, all_rounds: bool) -> Model:
    shape, booster, objective = learner["learner_model_param"], learner["gradient_booster"], learner["objective"]
    if booster["name"] not in ("gbtree", "dart"):
        raise _refuse(f"its booster is {booster['name']!r}, which has no trees")
    if objective["name"] not in _OBJECTIVES:
        raise _refuse(f"its objective {objective['name']!r} gives neither probabilities nor estimates of a target")
    if int(shape.get("num_target", 1)) != 1:
        raise _refuse("it has several targets or quantiles, and a model here has one")
    link, loss = _OBJECTIVES[objective["name"]]
    forest, width = booster.get("gbtree", booster)["model"], int(shape["num_feature"])
    outputs, count = int(shape["num_class"]) if link == "softmax" else 1, len(forest["trees"])
    if not count or any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in forest["trees"]):
        raise _refuse("its leaves are vectors (multi_output_tree)" if count else "it has no trees")
    require(0 < width <= MOST_COLUMNS, f"it must have from 1 to {MOST_COLUMNS:,} features")
    require((link == "softmax") < outputs <= count, "its classes are miscounted")
    groups = whole(forest["tree_info"])
    require(len(groups) == count == int(forest["gbtree_model_param"]["num_trees"]), "its trees are miscounted")
    require(np.all((groups >= 0) & (groups < outputs)), "a tree adds to an unknown class")
    kept, notes = _kept(learner["attributes"], forest, outputs, all_rounds)
    weights = single(booster.get("weight_drop", forest.get("weight_drop", np.ones(count))))
    require(len(weights) == count, "its trees' weights are miscounted")
    encoder, trees = _encoded(learner, forest, ForeignTrees.of(forest["trees"][:kept], width), groups[:kept], names)
    ensemble = TreeEnsemble(_scaled(trees, weights[:kept]), _base(shape["base_score"], link, outputs), link)
    target = Target(names.target, loss=loss, loss_parameter=_loss_parameter(objective, loss))
    if loss == "log_loss":
        classes, places = names.of_classes(max(2, outputs))
        target, ensemble = replace(target, classes=classes, positive=int(places[-1])), _relabelled(ensemble, places)
    elif names.classes is not None:
        raise InputError(f"The model predicts numbers, by {objective['name']}. Leave --classes out.")
    notes = (f"Imported from XGBoost, with the objective {objective['name']}.", *notes)
    params = {"loss": loss, "n_estimators": int(np.count_nonzero(ensemble.trees.outputs == 0))}
    return Model(encoder, target, ensemble, Card("boosting", params, notes=notes))


def _numbers(text: str) -> np.ndarray:
    """A parameter's text: a number, or a list of them."""
    return single([float(part) for part in text.strip("[]()").split(",")])


def _loss_parameter(objective: Mapping[str, Any], loss: str) -> float:
    if loss not in _PARAMETERS:
        return 0.0
    stated = {name: text for part in objective.values() if isinstance(part, dict) for name, text in part.items()}
    (value,) = _numbers(stated[_PARAMETERS[loss]])
    require(0 < value < np.inf, "its objective's parameter is out of range")
    return float(f"{value:.7g}")


def _base(text: str, link: str, outputs: int) -> np.ndarray:
    """`base_score` is on the scale of predictions, except for softmax. XGBoost takes its logit in float32."""
    base = _numbers(text)
    require(len(base) in (1, outputs), "base_score is miscounted")
    if link == "logistic":
        require(0 < base[0] < 1, "base_score is no probability")
        return -np.log((1 / base.astype(np.float32) - 1).astype(np.float64))
    require(link != "exp" or base[0] > 0, "base_score is not positive")
    return np.log(base) if link == "exp" else base + np.zeros(outputs)


def _kept(
    attributes: Mapping[str, str], forest: Mapping[str, Any], outputs: int, all_rounds: bool
) -> tuple[int, tuple[str, ...]]:
    """How many trees score, and a note if that is not all of them."""
    count = len(forest["trees"])
    if all_rounds or "best_iteration" not in attributes:
        return count, ()
    best, step = int(attributes["best_iteration"]), int(forest["gbtree_model_param"].get("num_parallel_tree", 0))
    if "iteration_indptr" in forest:
        ends = whole(forest["iteration_indptr"])[1:]
    else:
        step = step or int(attributes.get("best_ntree_limit", best + 1)) // (best + 1)
        ends = np.arange(step * outputs, count + 1, step * outputs)
    require(0 <= best < len(ends) and 0 < ends[best] <= count, "best_iteration is not one of its rounds")
    note = f"It keeps the first {best + 1:,} of {len(ends):,} rounds, up to its best_iteration."
    return int(ends[best]), (note,) * (best + 1 < len(ends))


def _scaled(trees: Trees, factors: np.ndarray) -> Trees:
    return replace(trees, values=trees.values * np.repeat(factors, (trees.sizes + 1) // 2)[:, None])


def _relabelled(ensemble: TreeEnsemble, places: np.ndarray) -> TreeEnsemble:
    """With XGBoost's class k as our class `places[k]`. Two classes share one margin, which is the last one's."""
    trees = ensemble.trees
    if len(places) > 2:
        trees = replace(trees, outputs=places[trees.outputs].astype(np.int32))
        return TreeEnsemble(trees, ensemble.base[np.argsort(places)], "softmax")
    signs = (2.0 * places - 1)[-len(ensemble.base) :]
    trees = replace(_scaled(trees, signs[trees.outputs]), outputs=np.zeros_like(trees.outputs))
    return TreeEnsemble(trees, np.array([signs @ ensemble.base]), "logistic")


def _last_below(limits: np.ndarray) -> np.ndarray:
    """The greatest float64 that rounds to a float32 below each limit."""
    with np.errstate(over="ignore", invalid="ignore"):
        middle = (np.nextafter(limits.astype(np.float32), np.float32(-np.inf)) + limits) / 2
        return np.where(middle.astype(np.float32) < limits, middle, np.nextafter(middle, -np.inf))


def _encoded(
    learner: Mapping[str, Any], forest: Mapping[str, Any], foreign: ForeignTrees, outputs: np.ndarray, given: Names
) -> tuple[Encoder, Trees]:
    """A column with more categories than a split can list has a feature for each set: 0 goes left, and 1 right."""
    names = given.of_features(learner.get("feature_names", []), int(learner["learner_model_param"]["num_feature"]))
    vocabularies = _vocabularies(learner, forest, foreign, names, given)
    columns = tuple(
        Column(name, Kind.CATEGORY, vocabularies[name][0]) if name in vocabularies else Column(name, Kind.NUMBER)
        for name in names
    )
    plain = [index for index, column in enumerate(columns) if len(column.vocabulary or ()) <= MOST_CODES]
    features = [Feature(names[at], at, "category" if names[at] in vocabularies else "value") for at in plain]
    numbers = np.full(len(names) + 1, LEAF)
    numbers[plain] = np.arange(len(plain))
    used, thresholds = numbers[foreign.features], _last_below(foreign.conditions)
    goes_left, sets, cells = {}, {}, 0
    for node, listed in foreign.listed.items():
        places = vocabularies[name := names[index := int(foreign.features[node])]][1]
        if listed.max(initial=0) >= len(places):
            raise InputError(f"The model uses over {len(places)} categories of {name!r}. Give all with --categories.")
        right = np.zeros(len(places), bool)
        right[places[listed]] = True
        if len(places) <= MOST_CODES:
            goes_left[node] = ~right
            continue
        if (key := (index, right.tobytes())) not in sets:
            sets[key], cells = len(features), cells + len(right)
            features.append(Feature(f"{name} (set {len(sets)})", index, "set", np.append(right, np.nan)))
        if cells > _MOST_SET_CELLS:
            raise _refuse(f"it splits too often, for a column of {len(places):,} categories, on {name!r}")
        used[node], thresholds[node] = sets[key], 0.5
    widest = max((len(columns[index].vocabulary or ()) for index in plain), default=0)
    trees = replace(foreign, features=used).native(thresholds, goes_left, outputs, len(features), widest)
    return Encoder(columns, tuple(features), order=tuple(names)), trees


def _vocabularies(
    learner: Mapping[str, Any], forest: Mapping[str, Any], foreign: ForeignTrees, names: list[str], given: Names
) -> dict[str, tuple[pa.Array, np.ndarray]]:
    types, stored = learner.get("feature_types") or [""] * len(names), forest.get("cats", {}).get("enc")
    require(len(types) == len(names) == len(stored or names), "its features are miscounted")
    categorical, by_set = np.array([kind == "c" for kind in types]), np.zeros(len(foreign.features), bool)
    by_set[list(foreign.listed)] = True
    categorical[foreign.features[by_set]] = True
    ordered = foreign.features[(foreign.features != LEAF) & ~by_set]
    require(not categorical[ordered].any(), "a feature is split both as a number and by category")
    return given.of_categories({names[at]: stored[at] if stored else None for at in np.flatnonzero(categorical)})
