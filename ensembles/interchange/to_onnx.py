"""A model as an ONNX graph in double precision, from one matrix `features` to `probabilities` or `prediction`."""

import json
from itertools import chain
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.errors import InputError
from silvics.ensembles.interchange.columns import Columns
from silvics.ensembles.interchange.scalar import ScalarTree, scalar_trees
from silvics.ensembles.learners.linear import LinearModel
from silvics.ensembles.learners.regression import LARGEST, first_rows
from silvics.ensembles.model import Model
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.links import AVERAGED
from silvics.ensembles.trees.trees import LEAF

_ML, _INPUT = "ai.onnx.ml", "features"
_AT_MOST, _MEMBER = 0, 6  # the modes of a TreeEnsemble's nodes
_MOST_NODES = 60_000_000  # a file is one Protocol Buffers message, of less than 2 GB


class _Graph:
    """Calling it adds an operator and gives the name of its output. An input that is no name is a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def as_onnx(model: Model) -> bytes:
    graph, columns, predictor, classes = _Graph(), Columns(model), model.predictor, model.target.classes
    if isinstance(predictor, TreeEnsemble):
        margins = _tree_margins(graph, predictor, columns)
    elif isinstance(predictor, LinearModel):
        margins = _linear_margins(graph, predictor, model.encoder)
    else:
        raise InputError(f"A {model.card.learner} model holds other models. Export its members one by one.")
    if model.target.offset is not None:
        margins = graph("Add", margins, graph("Gather", _INPUT, [len(columns.names) - 1], axis=1))
    name = "prediction" if classes is None else "probabilities"
    shape: list[str | int] = ["rows"] if classes is None else ["rows", len(classes)]
    graph.nodes.append(helper.make_node("Identity", [_linked(graph, predictor.link, margins, model)], [name]))
    inputs = [helper.make_tensor_value_info(_INPUT, TensorProto.DOUBLE, ["rows", len(columns.names)])]
    outputs = [helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)]
    content = helper.make_model(
        helper.make_graph(graph.nodes, model.card.learner, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(_ML, 5)],
        ir_version=10,
        producer_name="silvics",
    )
    labels = None if classes is None else classes.to_pylist()
    about = {"columns": json.dumps(columns.names), "classes": json.dumps(labels, default=str)}
    helper.set_model_props(content, about | {"fingerprint": model.fingerprint})
    return content.SerializeToString()


def _linked(graph: _Graph, link: str, margins: str, model: Model) -> str:
    if link == "logistic":
        return graph("Softmax", graph("Pad", margins, [0, 1, 0, 0]), axis=1)
    if link == "softmax":
        return graph("Softmax", margins, axis=1)
    if model.target.classes is None:
        return graph("Squeeze", graph("Exp", margins) if link == "exp" else margins, [1])
    return graph("Concat", graph("Sub", 1.0, margins), margins, axis=1) if len(model.target.classes) == 2 else margins


def _tree_margins(graph: _Graph, ensemble: TreeEnsemble, columns: Columns) -> str:
    nodes = len(ensemble.trees.features) * ensemble.trees.values.shape[1]
    if nodes > _MOST_NODES:
        raise InputError(f"An ONNX file holds {_MOST_NODES:,} nodes, and this model needs {nodes:,}. Use fewer trees.")
    trees = list(scalar_trees(ensemble, columns))
    if ensemble.link == "median":
        each = _sums(graph, [tree._replace(output=tree.member) for tree in trees])
        return graph("Add", _median(graph, each, np.asarray(ensemble.says)), ensemble.base)
    margins = graph("Add", _sums(graph, trees), ensemble.base)
    return graph("Div", margins, float(len(ensemble.trees))) if ensemble.link in AVERAGED else margins


def _median(graph: _Graph, values: str, says: np.ndarray) -> str:
    """Of each row of values, the least that has half of all say at or below it."""
    ordered = graph("TopK", values, [len(says)], largest=0)
    graph.nodes[-1].output.append("order")
    said = graph("CumSum", graph("Gather", says, "order"), 1)
    half = graph("Div", graph("Gather", said, [len(says) - 1], axis=1), 2.0)
    below = graph("ReduceSum", graph("Cast", graph("Less", said, half), to=TensorProto.INT64), [1])
    return graph("GatherElements", ordered, below, axis=1)


def _with_split(tree: ScalarTree) -> ScalarTree:
    """The format has no tree that is only a leaf."""
    if len(tree.lefts) > 1:
        return tree
    names = ("features", "thresholds", "missing_left", "values")
    same: dict[str, Any] = {name: np.repeat(getattr(tree, name), 3) for name in names}
    return tree._replace(lefts=np.array([1, LEAF, LEAF]), **same)


def _sums(graph: _Graph, trees: list[ScalarTree]) -> str:
    """The format numbers splits and leaves apart, and a set must list a category: one that never comes will do.

    ONNX Runtime merges a chain of sets and keeps only the first's side for missing values. So no set takes those.
    """
    trees = [_with_split(tree) for tree in trees]
    sizes = np.array([len(tree.lefts) for tree in trees])
    lefts, features, thresholds, missing_left, values = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("lefts", "features", "thresholds", "missing_left", "values")
    )
    starts, splits = np.cumsum(sizes) - sizes, lefts != LEAF
    numbers = np.where(splits, np.cumsum(splits), np.cumsum(~splits)) - 1
    lefts, by_set = (lefts + np.repeat(starts, sizes))[splits], np.isnan(thresholds[splits])
    turned = by_set & missing_left[splits]
    sets = [goes_left ^ turn for goes_left, turn in zip(chain(*(tree.goes_left for tree in trees)), turned[by_set])]
    listed = [np.append(np.flatnonzero(np.append(chosen, not chosen.any())), np.nan) for chosen in sets]
    trues, falses = lefts + turned, lefts + 1 - turned
    return graph(
        "TreeEnsemble",
        _INPUT,
        domain=_ML,
        n_targets=max(tree.output for tree in trees) + 1,
        tree_roots=numbers[starts].tolist(),
        nodes_featureids=features[splits].tolist(),
        nodes_modes=numpy_helper.from_array(np.where(by_set, _MEMBER, _AT_MOST).astype(np.uint8)),
        nodes_splits=numpy_helper.from_array(np.where(by_set, 0, thresholds[splits])),
        nodes_missing_value_tracks_true=(missing_left[splits] & ~by_set).astype(int).tolist(),
        nodes_truenodeids=numbers[trues].tolist(),
        nodes_trueleafs=(~splits[trues]).astype(int).tolist(),
        nodes_falsenodeids=numbers[falses].tolist(),
        nodes_falseleafs=(~splits[falses]).astype(int).tolist(),
        membership_values=numpy_helper.from_array(np.concatenate(listed)) if listed else None,
        leaf_targetids=np.repeat([tree.output for tree in trees], sizes)[~splits].tolist(),
        leaf_weights=numpy_helper.from_array(values[~splits]),
    )


def _linear_margins(graph: _Graph, model: LinearModel, encoder: Encoder) -> str:
    """Each feature picks one row of coefficients, and a number that is present multiplies it."""
    places, categorical = first_rows(encoder), np.array([feature.categorical for feature in encoder.features])
    missing = graph("IsNaN", _INPUT)
    values = graph("Where", graph("Greater", _INPUT, LARGEST), model.ranges[:, 1], _INPUT)
    values = graph("Where", graph("Less", _INPUT, -LARGEST), model.ranges[:, 0], values)
    rows = graph("Add", graph("Where", categorical, values, 0.0), places[:-1].astype(np.float64))
    rows = graph("Cast", graph("Where", missing, places[1:] - 1.0, rows), to=TensorProto.INT64)
    factors = graph("Unsqueeze", graph("Where", graph("Or", missing, categorical), 1.0, values), [2])
    terms = graph("Mul", graph("Gather", model.coefficients, rows), factors)
    terms = graph("Add", terms, np.pad(model.intercepts[None], [(0, len(categorical) - 1), (0, 0)]))
    return graph("Gather", graph("CumSum", terms, 1), -1, axis=1)  # in our order, since large terms may cancel
