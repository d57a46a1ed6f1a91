import numpy as np
import pyarrow as pa
import pytest
import sites
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from silvics.cluster.sources import open_source
from silvics.ensembles.data import Batch
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.learners import forest
from silvics.ensembles.learners.bags import drawn
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.trees.trees import LEAF
from silvics.ensembles.trees.whole import grower, rarities

KINDS = ["tree", "bagging", "forest", "extra-trees"]


def fit(columns, learner="tree", *, layout=(), **params):
    task = "regression" if np.asarray(columns["y"]).dtype.kind == "f" else "classification"
    recipe = Recipe("y", learner, params, task=task, weight="w" if "w" in columns else None)
    return sites.fit(recipe, open_source(pa.table(columns)), **dict(layout))


def predict(model, columns):
    return model.predict(Batch(pa.record_batch(columns)))


def named(x):
    return {f"f{k:02}": column for k, column in enumerate(x.T)}


def mixed(rows=600, classes=3, seed=0):
    """Numbers, missing values and categories, with a noisy target that depends on them all."""
    rng = np.random.default_rng(seed)
    x, kind = rng.normal(size=(rows, 10)), rng.integers(7, size=rows)
    margin = x[:, 0] + x[:, 1] * x[:, 2] + kind % 3 + rng.normal(size=rows) / 2
    x[rng.random(x.shape) < 0.1] = np.nan
    y = np.digitize(margin, np.quantile(margin, np.arange(1, classes) / classes)) if classes else margin
    return named(x) | {"kind": np.array(list("abcdefg"))[kind], "y": y}


@given(
    seed=st.integers(0, 10_000),
    criterion=st.sampled_from(["gini", "entropy", "squared_error"]),
    classes=st.sampled_from([2, 3, 11, 70]),
    features=st.sampled_from([1, 3, 13, 45]),
    missing=st.booleans(),
    limit=st.sampled_from(
        [{"max_depth": 3}, {"max_leaf_nodes": 9}, {"min_samples_split": 120}, {"min_impurity_decrease": 0.004}]
    ),
)
def test_a_tree_is_scikit_learns(seed, criterion, classes, features, missing, limit):
    """Uneven weights, and leaves too large to be cut alike by two features, leave no ties."""
    rng = np.random.default_rng(seed)
    x, w = rng.integers(200, size=(700, features)).astype(float), rng.uniform(0.5, 2, 700).astype(np.float32)
    y = np.sin(x[:, 0] / 30) + x[:, -1] / 100 + rng.normal(size=700)
    if missing:
        x[(rng.random(x.shape) < 0.1) & (y[:, None] * rng.normal(size=features) > 0)] = np.nan
    params = {"criterion": criterion, "min_samples_leaf": 25, **limit}
    if criterion == "squared_error":
        expected = DecisionTreeRegressor(**params).fit(x, y, w).predict(x)
    else:
        y = np.argsort(np.argsort(y)) * classes // len(y)
        expected = DecisionTreeClassifier(**params).fit(x, y, w).predict_proba(x)
    np.testing.assert_allclose(predict(fit(named(x) | {"y": y, "w": w}, **params), named(x)), expected, atol=1e-9)


@pytest.mark.parametrize("least", [2, 7])
def test_a_large_node_does_not_cut_off_too_few_rows(least):
    rng = np.random.default_rng(0)
    x, y = rng.integers(1, 200, size=(3000, 2)).astype(float), rng.normal(size=3000)
    x[0], y[0] = 0, 500
    params = {"min_samples_leaf": least, "max_depth": 2}
    expected = DecisionTreeRegressor(**params).fit(x, y).predict(x)
    np.testing.assert_allclose(predict(fit(named(x) | {"y": y}, **params), named(x)), expected, atol=1e-9)


def mostly_constant(rows, classes):
    rng, table = np.random.default_rng(0), mixed(rows, classes)
    for name, usual in {"f00": 0, "f01": 0.5, "f02": np.nan, "f03": -9, "f04": 9, "kind": "c"}.items():
        table[name] = np.where(rng.random(rows) < 0.05, table[name], usual)
    return table


@pytest.mark.parametrize("classes", [0, 2, 5])
@pytest.mark.parametrize("least", [1, 9])
@pytest.mark.parametrize("learner", ["forest", "extra-trees"])
def test_rare_cells_give_the_trees_that_whole_columns_do(classes, least, learner, monkeypatch):
    """Without peeling, whose heirs round their amounts as their parents did."""
    table, params = mostly_constant(2000, classes), {"n_estimators": 3, "min_samples_leaf": least, "max_features": 10}
    monkeypatch.setattr(forest, "_PEELED_SHARE", 2)
    listed = fit(table, learner, **params)
    monkeypatch.setattr(rarities, "RARE_SHARE", -1e-9)
    assert fit(table, learner, **params).fingerprint == listed.fingerprint


@given(
    seed=st.integers(0, 10_000),
    criterion=st.sampled_from(["gini", "entropy", "squared_error"]),
    classes=st.sampled_from([2, 3, 11]),
    dense=st.sampled_from([0, 2]),
    limit=st.sampled_from([{}, {"max_depth": 7}, {"max_leaf_nodes": 9}, {"min_impurity_decrease": 0.002}]),
)
def test_a_chain_of_lopsided_splits_is_scikit_learns(seed, criterion, classes, dense, limit):
    rng = np.random.default_rng(seed)
    x, w = rng.integers(-50, 50, (2000, 12)).astype(float), rng.uniform(0.5, 2, 2000).astype(np.float32)
    x[:, dense:] *= rng.random((2000, 12 - dense)) < 0.05
    y, params = x[:, dense:].sum(axis=1) / 20 + rng.normal(size=2000), {"criterion": criterion, "min_samples_leaf": 20}
    if criterion == "squared_error":
        expected = DecisionTreeRegressor(**params, **limit).fit(x, y, w).predict(x)
    else:
        y = np.argsort(np.argsort(y)) * classes // len(y)
        expected = DecisionTreeClassifier(**params, **limit).fit(x, y, w).predict_proba(x)
    model = fit(named(x) | {"y": y, "w": w}, **params, **limit)
    np.testing.assert_allclose(predict(model, named(x)), expected, atol=1e-9)


@pytest.mark.parametrize("targets", [[0, 1, 1, 1], [2, 0, 1, 3], [0.5, 1e12, -3.0, 0.501]])
def test_peeling_stops_when_the_rest_is_pure(targets):
    """Three flags mark all the rows with other targets, and twenty more mark nothing."""
    flags = np.random.default_rng(0).permutation(3000)[:, None] // 60 == np.arange(23)
    table = named(flags) | {"y": np.array(targets)[flags[:, :3] @ [1, 2, 3]]}
    model = fit(table)
    assert sorted(model.predictor.trees.covers) == [60, 60, 60, 2820]
    predictions = predict(model, table)
    np.testing.assert_array_equal(predictions.argmax(axis=1) if predictions.ndim > 1 else predictions, table["y"])


@pytest.mark.parametrize("classes", [0, 2])
def test_small_nodes_order_categories_as_large_ones_do(classes, monkeypatch):
    rng, table = np.random.default_rng(0), mixed(800, classes)
    for size in (2, 3, 5, 8, 20):
        table[f"c{size}"] = pa.array(rng.integers(size, size=800).astype(str), mask=rng.random(800) < 0.1)
    ranked = fit(table, "forest", n_estimators=4, max_features=0.7)
    monkeypatch.setattr(grower, "MOST_RANKED", 0)
    assert fit(table, "forest", n_estimators=4, max_features=0.7).fingerprint == ranked.fingerprint


def test_a_constant_feature_is_replaced_by_another_draw():
    """Below the root `side` is constant. Were its draw lost, a third of the splits there would only see noise."""
    rng = np.random.default_rng(0)
    side, good = rng.integers(2, size=(2, 400))
    table = {"side": side, "good": good, "noise": rng.normal(size=400), "y": 100.0 * side + good}
    model = fit(table, "forest", n_estimators=60, max_depth=2, max_features=2)
    names, trees = np.array([feature.name for feature in model.encoder.features]), model.predictor.trees
    roots = trees.starts[:-1][names[trees.features[trees.starts[:-1]]] == "side"]
    assert set(names[trees.features[roots + 1]]) == {"good"}


def test_play_tennis_splits_first_on_outlook():
    days = (
        "sunny hot high weak no,sunny hot high strong no,overcast hot high weak yes,rain mild high weak yes,"
        "rain cool normal weak yes,rain cool normal strong no,overcast cool normal strong yes,sunny mild high weak no,"
        "sunny cool normal weak yes,rain mild normal weak yes,sunny mild normal strong yes,"
        "overcast mild high strong yes,overcast hot normal weak yes,rain mild high strong no"
    )
    table = dict(zip(["outlook", "temperature", "humidity", "wind", "y"], zip(*map(str.split, days.split(",")))))
    for criterion in ("gini", "entropy"):
        model = fit(table, criterion=criterion)
        assert model.encoder.features[model.predictor.trees.features[0]].name == "outlook"
        assert model.labels(predict(model, table)).to_pylist() == list(table["y"])


@pytest.mark.parametrize("classes", [0, 2, 5])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_a_full_tree_fits_its_rows(classes, splitter):
    """One feature a node also needs draws to go on past those that are constant."""
    table = mixed(classes=classes) | {f"rare{k}": np.arange(600) == k for k in range(20)}
    model = fit(table, splitter=splitter, max_features=1)
    predictions, trees = predict(model, table), model.predictor.trees
    np.testing.assert_array_equal(predictions.argmax(axis=1) if classes else predictions, table["y"])
    reached = model.predictor.leaves(model.encoder, Batch(pa.record_batch(table)))
    np.testing.assert_array_equal(np.bincount(reached[0]), trees.covers)


@pytest.mark.parametrize(("rows", "categories"), [(60, 20), (3000, 255)])
def test_one_split_finds_any_set_of_categories(rows, categories):
    rng = np.random.default_rng(0)
    codes, sides = np.arange(rows) % categories, rng.random(categories) < 0.5
    table = {"c": [f"c{code}" for code in codes], "y": sides[codes]}
    np.testing.assert_array_equal(predict(fit(table, max_depth=1), table)[:, 1], table["y"])


@pytest.mark.parametrize(
    ("classes", "categories", "roles"),
    [
        (2, 8, ["category"]),
        (2, 9, ["category", "mean", "count"]),
        (2, 33, ["mean", "count"]),
        (3, 32, ["category"]),
        (3, 33, ["mean", "mean", "mean", "count"]),
    ],
)
def test_a_category_gets_means_later_with_many_classes(classes, categories, roles):
    table = {"c": (np.arange(200) % categories).astype(str), "y": np.arange(200) * classes // 200}
    assert [feature.role for feature in fit(table, "forest", n_estimators=1).encoder.features] == roles


def test_missing_values_learn_their_side_and_are_not_infinity():
    x = np.array([-np.inf, 1, 2, 3, np.inf, np.nan, np.nan])
    for y in ([0, 0, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 1, 1]):
        assert predict(fit({"x": x, "y": y}, max_depth=1), {"x": x})[:, 1].tolist() == y
    never_missing = fit({"x": np.arange(5.0), "y": [0, 0, 0, 1, 1]})
    assert predict(never_missing, {"x": [np.nan]})[0, 1] == 0


def test_a_cut_lies_in_the_middle_of_the_gap():
    x = np.arange(101.0)
    inner = (x > 0) & (x < 100)
    model = fit({"inner": inner, "x": x, "y": np.where(inner, 1000.0, x)})
    assert predict(model, {"inner": [False] * 2, "x": [48.0, 52.0]}).tolist() == [0, 100]


def test_an_outlier_does_not_blur_the_other_targets():
    table = {"x": np.arange(50.0), "y": np.append(np.arange(49) * 1e-6, 1e15)}
    np.testing.assert_array_equal(predict(fit(table), table), table["y"])


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("learner", ["tree", "extra-trees"])
def test_a_weight_is_so_many_rows(classes, learner):
    table, weights = mixed(200, classes), np.random.default_rng(1).integers(1, 4, 200)
    params = {"n_estimators": 3} if learner != "tree" else {}
    repeated = fit({name: np.repeat(column, weights) for name, column in table.items()}, learner, **params)
    unseen = mixed(300, seed=1)
    weighted = fit(table | {"w": weights}, learner, **params)
    np.testing.assert_allclose(predict(weighted, unseen), predict(repeated, unseen), atol=1e-12)


@pytest.mark.parametrize("learner", KINDS)
@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize(("make", "classic_rows"), [(mixed, 300), (mostly_constant, 1500)])
def test_the_model_is_the_same_on_any_layout(learner, classes, make, classic_rows, monkeypatch):
    """Also above the classic row count, and with too little memory to hold the table."""
    monkeypatch.setattr(forest, "CLASSIC_ROWS", classic_rows)
    table = make(4000, classes) | {"w": np.random.default_rng(0).choice([0, 0.3, 1.7], 4000)}
    params = {} if learner == "tree" else {"n_estimators": 13, "oob_score": True, "max_features_per_tree": 0.8}
    models = [fit(table, learner, **params), fit(table, learner, layout={"participants": 3, "pieces": 2}, **params)]
    monkeypatch.setattr(forest._Planting, "_afforded", lambda _: (2, False))
    models.append(fit(table, learner, layout={"participants": 2, "pieces": 3, "threads": 2}, **params))
    assert len({(model.fingerprint, str(model.card.metrics)) for model in models}) == 1


def test_a_resumed_fit_grows_only_the_trees_that_are_missing():
    source, journal = open_source(pa.table(mixed())), {}
    program = Fit(Recipe("y", "forest", {"n_estimators": 9, "oob_score": True}, task="classification"), source)
    with pytest.raises(sites.Interrupted):
        sites.run(program, [source], journal=journal, stop_at=7)
    kept = journal["tree 0"]
    resumed = program.assemble(sites.run(program, [source], 2, journal=journal))
    unbroken = program.assemble(sites.run(program, [source]))
    assert journal["tree 0"] is kept
    assert (resumed.fingerprint, resumed.card.metrics) == (unbroken.fingerprint, unbroken.card.metrics)


def test_every_tree_draws_from_all_participants():
    table = {"x": np.arange(400.0) / 4, "y": np.arange(400.0) / 4}
    model = fit(table, "forest", layout={"participants": 4}, n_estimators=8)
    np.testing.assert_allclose(predict(model, {"x": [0.0, 50.0, 100.0]}), [0, 50, 100], atol=1.5)


def test_a_capped_draw_keeps_a_rare_class_at_its_true_weight(monkeypatch):
    monkeypatch.setattr(forest, "CLASSIC_ROWS", 200)
    rare = np.arange(20_000) % 2000 == 0
    model = fit({"flag": rare, "y": rare}, "forest", n_estimators=5, min_samples_leaf=1)
    assert predict(model, {"flag": [True, False]})[:, 1].tolist() == [1, 0]
    stumps = fit({"flag": rare, "y": rare}, "forest", n_estimators=5, min_samples_split=1000)
    assert predict(stumps, {"flag": [True]})[0, 1] == pytest.approx(rare.mean())
    assert "200 of the 20,000 rows" in model.card.notes[0]


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_out_of_bag_score_is_that_of_the_trees_that_left_each_row_out(classes):
    table = mixed(300, classes)
    model = fit(table, "forest", n_estimators=20, oob_score=True, min_samples_leaf=3)
    bagger = forest.Bagger.of(np.array([300]), 300, True, 0, 1.0)
    out = np.array([~np.isin(np.arange(300), bagger.draw(tree).rows) for tree in range(20)])[:, :, None]
    values = model.predictor.trees.values[model.predictor.leaves(model.encoder, Batch(pa.record_batch(table)))]
    predictions = forest.linked(model.predictor.link, (values * out).sum(axis=0) / out.sum(axis=0))
    measured = model.card.metrics["out_of_bag"]
    if classes:
        assert measured["accuracy"] == pytest.approx(np.mean(predictions.argmax(axis=1) == table["y"]))
    else:
        assert measured["rmse"] == pytest.approx(np.sqrt(np.mean((predictions - table["y"]) ** 2)))


@pytest.mark.parametrize("classes", [2, 3])
def test_hard_voting_counts_trees(classes):
    table = mixed(classes=classes)
    votes = 7 * predict(fit(table, "bagging", n_estimators=7, max_depth=2, voting="hard"), table)
    np.testing.assert_allclose(votes, np.rint(votes), atol=1e-12)
    np.testing.assert_allclose(votes.sum(axis=1), 7)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_each_tree_keeps_to_its_share_of_rows_and_features(bootstrap):
    params = {"n_estimators": 6, "max_samples": 1 / 3, "max_features_per_tree": 2, "bootstrap": bootstrap}
    ensemble = fit(mixed(), "bagging", **params).predictor
    used = [frozenset(part) - {LEAF} for part in np.split(ensemble.trees.features, ensemble.trees.starts[1:-1])]
    assert ensemble.nodes.covers[ensemble.trees.starts[:-1]].tolist() == [200] * 6
    assert max(map(len, used)) == 2 < len(set(used))


@pytest.mark.parametrize(
    ("count", "wanted", "replace"), [(50, 50, True), (50, 30, False), (1000, 20, False), (1000, 90, True)]
)
def test_draws_are_uniform(count, wanted, replace):
    draws = np.array([np.repeat(*drawn(key, 7, count, wanted, replace)) for key in range(1000)]).astype(int)
    assert (np.diff(draws) >= (0 if replace else 1)).all()
    seen, expected = np.bincount(draws.ravel() - 7, minlength=count), 1000 * wanted / count
    assert len(seen) == count and np.abs(seen - expected).max() < 5 * expected**0.5


@pytest.mark.parametrize(
    ("learner", "params", "message"),
    [
        ("tree", {"criterion": "squared_error"}, "is for regression"),
        ("forest", {"max_samples": 601}, "only 600 rows"),
        ("forest", {"class_weight": {0: 0, 1: 0, 2: 0}}, "class_weight"),
        ("extra-trees", {"oob_score": True}, "none is out of bag"),
    ],
)
def test_settings_that_do_not_suit_the_data_are_refused(learner, params, message):
    with pytest.raises(InputError, match=message):
        fit(mixed(), learner, **params)


def test_a_tree_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(sites.ThreadSite, "memory", 1 << 17)
    with pytest.raises(InputError, match="max_samples"):
        fit(mixed())
