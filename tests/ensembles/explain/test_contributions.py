from itertools import combinations
from math import factorial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from explained import FEW, only, trips
from hypothesis import given
from hypothesis import strategies as st

import silvics
from silvics.ensembles.card import Card
from silvics.ensembles.encoding.encoder import Column, Encoder, Feature
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.model import Model
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.trees import LEAF, Trees

TRIPS, NEW = trips(), trips(150, seed=1)
LETTERS = ["a", *(f"c{number:03}" for number in range(254))]


def model_of(features, thresholds, missing_left, sets, values, covers, width):
    """One tree on a categorical feature 0 and numbers after it."""
    columns = [Column("f0", Kind.CATEGORY, pa.array(LETTERS)), *(Column(f"f{k}", Kind.NUMBER) for k in range(1, width))]
    views = [Feature(column.name, k, "value" if k else "category") for k, column in enumerate(columns)]
    layout = np.array([len(features)], np.int32), np.zeros(1, np.int32), np.array(features, np.int32)
    trees = Trees(*layout, thresholds, missing_left, sets, values[:, None], covers, np.zeros(width))
    predictor = TreeEnsemble(trees, np.array([0.5]), "identity")
    return silvics.Model(Model(Encoder(tuple(columns), tuple(views)), Target("y"), predictor, Card("boosting", {})))


def random_model(random, width):
    features, open_nodes = [], 1
    while open_nodes:
        splits = len(features) < 40 and random.random() < 0.62
        features.append(random.integers(width) if splits else LEAF)
        open_nodes += 1 if splits else -1
    used = np.array([feature for feature in features if feature != LEAF], int)
    thresholds = np.where(used == 0, np.nan, random.integers(-1, 2, len(used)))
    sets = random.integers(0, 256, ((used == 0).sum(), random.choice([1, 9, 32]))).astype(np.uint8)
    leaves = len(used) + 1
    covers = random.integers(0, 4, leaves).astype(float) ** 3
    return model_of(
        features, thresholds, random.random(len(used)) < 0.5, sets, random.normal(size=leaves), covers, width
    )


def expected(ensemble, row, known, node=0):
    """The tree's mean value if only the `known` features are, with the others following the covers."""
    trees, nodes = ensemble.trees, ensemble.nodes
    feature, left, slot = trees.features[node], nodes.lefts[node], nodes.slots[node]
    if feature == LEAF:
        return trees.values[slot, 0]
    if feature not in known:
        share = nodes.covers[left] / nodes.covers[node] if nodes.covers[node] else 0.5
        return share * expected(ensemble, row, known, left) + (1 - share) * expected(ensemble, row, known, left + 1)
    value = row[feature]
    if np.isnan(value):
        goes_left = trees.missing_left[slot]
    else:
        goes_left = (
            value <= trees.thresholds[slot]
            if feature
            else int.from_bytes(trees.category_sets[nodes.sets[node]].tobytes(), "little") >> int(value) & 1
        )
    return expected(ensemble, row, known, left + (not goes_left))


def shapley(ensemble, row):
    count = len(row)
    worth = {
        known: expected(ensemble, row, known) for size in range(count + 1) for known in combinations(range(count), size)
    }
    return [
        sum(
            factorial(len(known))
            * factorial(count - len(known) - 1)
            / factorial(count)
            * (worth[tuple(sorted([*known, feature]))] - worth[known])
            for known in worth
            if feature not in known
        )
        for feature in range(count)
    ]


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_values_are_shapleys_by_definition(seed, width):
    random = np.random.default_rng(seed)
    model = random_model(random, width)
    frame = pd.DataFrame({f"f{k}": random.choice([-np.inf, -1, 0, 0.5, 1, np.inf, np.nan], 5) for k in range(1, width)})
    frame["f0"] = pd.array(random.choice([*LETTERS, *["a", "new", None] * 30], 5), "string")
    rows = model.plain.encoder.encode(next(model.batches(frame))).T
    found = model.explain(frame)
    np.testing.assert_allclose(found.iloc[:, :-1], [shapley(model.plain.predictor, row) for row in rows], atol=1e-12)
    for method in ("shap", "path"):
        np.testing.assert_allclose(model.explain(frame, method=method).sum(axis=1), model.predict(frame), atol=1e-12)


def test_a_chain_of_hundreds_of_features_still_adds_up():
    width, random = 400, np.random.default_rng(0)
    features = [1, *(node for k in range(2, width) for node in (LEAF, k)), LEAF, LEAF]
    splits, no_sets = width - 1, np.empty((0, 1), np.uint8)
    model = model_of(
        features, np.zeros(splits), np.zeros(splits, bool), no_sets, random.normal(size=width), np.ones(width), width
    )
    frame = pd.DataFrame({f"f{k}": random.normal(size=20) + np.linspace(-1, 4, 20) for k in range(1, width)})
    frame["f0"] = "a"
    np.testing.assert_allclose(model.explain(frame).sum(axis=1), model.predict(frame), atol=1e-9)


def test_path_contributions_follow_the_means():
    model = model_of(
        [1, LEAF, 2, LEAF, LEAF], np.zeros(2), np.zeros(2, bool), np.empty((0, 1), np.uint8),
        np.array([0.0, 4, 8]), np.array([2.0, 1, 1]), 3,
    )  # fmt: skip
    found = model.explain(pd.DataFrame({"f0": ["a"], "f1": [1.0], "f2": [1.0]}), method="path")
    assert found.iloc[0].to_dict() == {"f0": 0, "f1": 3, "f2": 2, "base_value": 3.5}


@pytest.mark.parametrize("target", ["late", "grade", "price"])
def test_values_are_xgboosts_folded_into_columns(target):
    model = silvics.train(only(TRIPS, target), target, params={"n_estimators": 10, "max_depth": 6})
    encoder = model.plain.encoder
    assert len(encoder.features) > len(encoder.columns)
    rows = xgboost.DMatrix(model.encode(NEW))
    theirs = model.to_xgboost().predict(rows, pred_contribs=True).reshape(len(NEW), -1, len(encoder.features) + 1)
    folding = np.eye(len(encoder.columns) + 1)[[*(feature.column for feature in encoder.features), -1]]
    rounding = 3e-6 * np.abs(theirs).max()  # XGBoost works in float32
    np.testing.assert_allclose(model.explain(NEW), (theirs @ folding).reshape(len(NEW), -1), rtol=0, atol=rounding)


@pytest.mark.parametrize("target", ["late", "grade", "price"])
@pytest.mark.parametrize("kind", ["boosting", "forest", "extra-trees", "bagging", "adaboost", "tree"])
def test_every_learner_adds_up_to_its_predictions(kind, target):
    params = {"tree": {}, "boosting": FEW, "adaboost": FEW}.get(kind, {"n_estimators": 4})
    model = silvics.train(only(TRIPS, target), target, kind, params)
    margins = model.margins(NEW)
    for method in ("shap", "path"):
        found = model.explain(NEW, method=method)
        sums = (
            np.column_stack([found[label].sum(axis=1) for label in model.classes])
            if target == "grade"
            else found.sum(axis=1)
        )
        np.testing.assert_allclose(sums, margins, atol=1e-9)
    assert ("median_shift" in found) == ((kind, target) == ("adaboost", "price"))
    if target == "price":
        return np.testing.assert_allclose(margins, model.predict(NEW))
    probabilities = model.predict_proba(NEW)
    if kind in ("boosting", "adaboost"):
        odds = np.exp(margins if target == "grade" else np.column_stack([0 * margins, margins]))
        np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), probabilities)
    else:
        np.testing.assert_allclose(margins, probabilities if target == "grade" else probabilities[:, 1])


@pytest.mark.parametrize("kind", ["boosting", "forest"])
def test_two_classes_are_explained_for_the_positive_one(kind):
    model = silvics.train(only(TRIPS, "late"), "late", kind, FEW, positive=False)
    found, probability = model.explain(NEW), model.predict_proba(NEW)[:, 0]
    wanted = probability if kind == "forest" else np.log(probability / (1 - probability))
    np.testing.assert_allclose(found.sum(axis=1), wanted, atol=1e-9)
    assert found.distance[NEW.distance < 400].min() > 0


def test_an_offset_has_its_own_column_and_no_name_is_taken_twice():
    rename = {"noise": "base_value", "carrier": "offset"}
    frame, new = only(TRIPS, "claims").rename(columns=rename), NEW.rename(columns=rename).set_axis(NEW.index + 7)
    model = silvics.train(frame, "claims", params=FEW | {"loss": "poisson"}, offset="log_days", task="regression")
    found = model.explain(new)
    assert list(found.columns[-2:]) == ["offset_", "base_value_"] and found.index.equals(new.index)
    np.testing.assert_array_equal(found.offset_, new.log_days)
    np.testing.assert_allclose(np.exp(found.sum(axis=1)), model.predict(new))


def test_a_row_gets_the_same_values_in_any_company():
    model = silvics.train(only(TRIPS, "price"), "price", params=FEW)
    whole = model.explain(TRIPS, threads=1)
    pd.testing.assert_frame_equal(model.explain(TRIPS, threads=3), whole, check_exact=True)
    pd.testing.assert_frame_equal(model.explain(TRIPS[77:78]), whole[77:78], check_exact=True)
    assert model.explain(TRIPS[:0]).shape == (0, whole.shape[1])
