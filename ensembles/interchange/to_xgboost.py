"""A model as an XGBoost document. XGBoost keeps and adds leaves in float32, so they are arranged to lose least."""

import json
from typing import Any

import numpy as np

from silvics.ensembles.encoding.target import Target
from silvics.ensembles.errors import InputError
from silvics.ensembles.interchange.columns import LARGEST, Columns, floor32, next32
from silvics.ensembles.interchange.scalar import ScalarTree, scalar_trees
from silvics.ensembles.model import Model
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.links import AVERAGED
from silvics.ensembles.trees.trees import LEAF

_ROUNDS_IN_ORDER = 200
"""A longer model is written last round first, so that its many small steps are added while the sum is still small."""
_NO_PARENT = 2**31 - 1
_ZERO_MARGINS = {"logistic": "0.5", "exp": "1"}


def document(model: Model) -> dict[str, Any]:
    """Arrays in it are NumPy's. The base margin is in the first round, since `base_score` would round it."""
    ensemble, columns = _expressible(model), Columns(model)
    outputs, softmax = len(ensemble.base), ensemble.link == "softmax"
    trees = [tree._replace(values=_steps(tree, ensemble)) for tree in scalar_trees(ensemble, columns)]
    rounds = len(trees) // outputs
    if max(np.abs(tree.values).max() for tree in trees) > LARGEST / rounds:
        raise InputError("XGBoost cannot hold this model: its predictions pass the range of float32. Export to ONNX.")
    trees.sort(key=lambda tree: (-tree.member if rounds > _ROUNDS_IN_ORDER else tree.member, tree.output))
    booster = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, outputs)),
        "tree_info": [tree.output for tree in trees],
        "trees": [_tree(number, tree, len(columns.names)) for number, tree in enumerate(trees)],
    }
    learner = {
        "attributes": {"silvics_fingerprint": model.fingerprint},
        "feature_names": columns.names,
        "feature_types": ["c" if feature.categorical else "float" for feature in model.encoder.features],
        "gradient_booster": {"model": booster, "name": "gbtree"},
        "learner_model_param": {
            "base_score": _ZERO_MARGINS.get(ensemble.link, "0"),
            "boost_from_average": "0",
            "num_class": str(outputs if softmax else 0),
            "num_feature": str(len(columns.names)),
            "num_target": str(1 if softmax else outputs),
        },
        "objective": _objective(ensemble, model.target),
    }
    return {"learner": learner, "version": [3, 0, 0]}


def as_json(content: dict[str, Any]) -> bytes:
    """XGBoost reads no escapes of Unicode."""
    return json.dumps(content, default=np.ndarray.tolist, ensure_ascii=False, separators=(",", ":")).encode()


def _expressible(model: Model) -> TreeEnsemble:
    predictor = model.predictor
    if not isinstance(predictor, TreeEnsemble):
        remedy = "Export it to ONNX." if model.card.learner == "linear" else "Export its members one by one."
        raise InputError(f"XGBoost holds one sum of trees, which this {model.card.learner} model is not. {remedy}")
    if predictor.link == "median":
        raise InputError("XGBoost adds trees up, but AdaBoost for numbers takes their median. Export it to ONNX.")
    if model.target.offset is not None:
        raise InputError(
            f"An XGBoost model cannot read its offset from a column, as this one does from {model.target.offset!r}. "
            "Export it to ONNX."
        )
    return predictor


def _steps(tree: ScalarTree, ensemble: TreeEnsemble) -> np.ndarray:
    """What each node adds to XGBoost's sum.

    The trees of a forest often give a row one value, and adding its N-th part N times would round alike each time.
    So the parts are whole steps of float32 that add up to it.
    """
    values = tree.values + (0 if tree.member else ensemble.base[tree.output])
    if ensemble.link not in AVERAGED:
        return values
    step = np.spacing(np.nextafter(floor32(np.abs(values)), np.float32(0))).astype(np.float64)
    part = values / step / len(ensemble.trees)
    return step * (np.round(part * (tree.member + 1)) - np.round(part * tree.member))


def _tree(number: int, tree: ScalarTree, features: int) -> dict[str, Any]:
    """XGBoost goes left below a threshold, and lists the categories that go right, of which there must be one."""
    splits, by_set = tree.lefts != LEAF, np.isnan(tree.thresholds)
    lefts, covers = tree.lefts[splits], np.maximum(tree.covers, np.finfo(np.float32).tiny)
    listed = [np.flatnonzero(~np.append(goes_left, not goes_left.all())) for goes_left in tree.goes_left]
    sizes = np.array([len(categories) for categories in listed], np.int64)
    conditions = np.where(splits, next32(floor32(np.where(by_set, 0, tree.thresholds))), tree.values)
    gains = np.zeros(len(splits))
    gains[splits] = sum(covers[side] * (tree.values[side] - tree.values[splits]) ** 2 for side in (lefts, lefts + 1))
    return {
        "base_weights": tree.values.astype(np.float32),
        "categories": np.concatenate([*listed, []]).astype(np.int32),
        "categories_nodes": np.flatnonzero(by_set).astype(np.int32),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
        "default_left": tree.missing_left.view(np.uint8),
        "id": number,
        "left_children": tree.lefts,
        "loss_changes": np.minimum(gains, LARGEST).astype(np.float32),
        "parents": np.append(_NO_PARENT, np.repeat(np.flatnonzero(splits), 2)).astype(np.int32),
        "right_children": tree.lefts + splits,
        "split_conditions": conditions.astype(np.float32),
        "split_indices": tree.features,
        "split_type": by_set.view(np.uint8),
        "sum_hessian": np.minimum(covers, LARGEST).astype(np.float32),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(features),
            "num_nodes": str(len(splits)),
            "size_leaf_vector": "1",
        },
    }


def _objective(ensemble: TreeEnsemble, target: Target) -> dict[str, Any]:
    """A forest's probabilities are a plain sum, so to XGBoost it is a regression."""
    if ensemble.link == "softmax":
        return {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(len(ensemble.base))}}
    if target.loss == "poisson":
        return {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}}
    if target.loss == "tweedie":
        power = {"tweedie_variance_power": str(target.loss_parameter)}
        return {"name": "reg:tweedie", "tweedie_regression_param": power}
    name = {"logistic": "binary:logistic", "exp": "reg:gamma"}.get(ensemble.link, "reg:squarederror")
    return {"name": name, "reg_loss_param": {"scale_pos_weight": "1"}}
