import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sites
import xgboost
from fits import EXACT, fit, mixed, predict
from sklearn.metrics import log_loss

from silvics.cluster.sources import open_source
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Folding, Recipe

X, TARGETS = mixed(3000)


def grid(rows, seed=0, values=40):
    """Few enough values that binning is exact, and a target with no ties."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, values, (rows, 5)).astype(float)
    return x, np.sin(x[:, 0] / 5) * x[:, 1] / 20 + x[:, 2] / 30 + rng.normal(size=rows) / 3, rng


def test_five_rounds_on_ten_rows_follow_the_pseudo_residuals():
    x, y = np.arange(10.0)[:, None], np.array([5.56, 5.7, 5.91, 6.4, 6.8, 7.05, 8.9, 8.7, 9.0, 9.05])
    expected = np.full(10, y.mean())
    for _ in range(5):
        residuals = y - expected
        steps = [np.repeat([residuals[:k].mean(), residuals[k:].mean()], [k, 10 - k]) for k in range(1, 10)]
        expected += 0.3 * min(steps, key=lambda step: ((residuals - step) ** 2).sum())
    model = fit(x, y, **EXACT | {"l2_regularization": 0.0}, n_estimators=5, max_depth=1)
    np.testing.assert_allclose(predict(model, x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"max_depth": 4}, {"max_depth": 4}),
        ({"max_leaf_nodes": 12}, {"max_depth": 0, "max_leaves": 12, "grow_policy": "lossguide"}),
        ({"max_depth": 3, "l1_regularization": 2.0}, {"max_depth": 3, "reg_alpha": 2}),
        ({"max_depth": 3, "min_gain": 3.0}, {"max_depth": 3, "gamma": 3}),
        ({"max_depth": 3, "monotonic_cst": [1, 0, 1, 0, -1]}, {"max_depth": 3, "monotone_constraints": "(1,0,1,0,-1)"}),
    ],
)
@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_agrees_with_xgboost(ours, theirs, objective):
    x, y, rng = grid(4000)
    x[rng.random(x.shape) < 0.05] = np.nan
    y, weight = (y > 0.7).astype(float) if "binary" in objective else y, rng.uniform(1, 2, len(y))
    model = fit(x, y, weight=weight, **EXACT, **ours, n_estimators=6, min_hessian_leaf=20.0)
    shared = {"objective": objective, "base_score": np.average(y, weights=weight), "min_child_weight": 20, "nthread": 1}
    oracle = xgboost.train(shared | theirs, table := xgboost.DMatrix(x, y, weight=weight), 6)
    np.testing.assert_allclose(predict(model, x).reshape(len(y), -1)[:, -1], oracle.predict(table), atol=2e-4)


CASES = {
    "levels": ("flag", {"max_depth": 5, "subsample": 0.7, "max_features": 0.5, "max_features_per_tree": 0.8}),
    "leaves": ("grade", {"max_leaf_nodes": 20, "min_samples_leaf": 5, "class_weight": "balanced"}),
    "goss": ("amount", {"sampling": "goss", "loss": "huber"}),
    "quantile": ("amount", {"loss": "quantile", "subsample": 0.8}),
    "tweedie": ("count", {"loss": "tweedie", "monotonic_cst": {"b": 1}}),
    "stopping": ("flag", {"early_stopping": True, "scoring": "auc", "n_iter_no_change": 2, "learning_rate": 0.9}),
}


@pytest.mark.parametrize("case", CASES)
def test_no_layout_or_interruption_changes_the_model(case):
    target, params = CASES[case]
    source = open_source(X, beside={"y": np.asarray(TARGETS[target])})
    program = Fit(Recipe("y", params={"n_estimators": 8, **params}), source)
    expected = program.assemble(sites.run(program, [source])).fingerprint
    for layout in ({"threads": 3}, {"pieces": 3, "threads": 2}, {"participants": 5}):
        assert program.assemble(sites.run(program, [source], **layout)).fingerprint == expected
    journal = {}
    with pytest.raises(sites.Interrupted):
        sites.run(program, [source], 2, journal=journal, stop_at=6)
    assert program.assemble(sites.run(program, [source], 3, journal=journal)).fingerprint == expected


def test_large_tables_with_packed_sums_are_exact_and_as_good():
    x, y, _ = grid(70_000, values=200)
    params = {**EXACT, "n_estimators": 5, "max_depth": 6}
    models = [fit(x, y, layout=layout, **params) for layout in ({}, {"threads": 2}, {"participants": 3, "pieces": 2})]
    assert len({model.fingerprint for model in models}) == 1
    oracle = xgboost.train({"nthread": 1, "base_score": y.mean()}, table := xgboost.DMatrix(x, y), 5)
    assert np.std(predict(models[0], x) - y) == pytest.approx(np.std(oracle.predict(table) - y), rel=1e-3)


@pytest.mark.parametrize(
    "params", [{"subsample": 0.8, "max_features_per_tree": 0.7, "max_cuts": 3}, {"sampling": "goss"}]
)
def test_threads_that_share_classes_or_panels_grow_the_same_trees(params):
    """Five classes leave a tree over for two threads and for three. Some columns are sparse, and some few-valued."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 150))
    x[:, :30], x[:, 30:50] = x[:, :30] * (x[:, :30] > 1.5), x[:, 30:50].round()
    y = np.array(list("abcde"))[np.digitize(x[:, ::7].sum(axis=1), [-3, -1, 1, 3])]
    params = params | {"n_estimators": 3, "max_depth": 4}
    layouts = ({"threads": 1}, {"threads": 2}, {"threads": 3}, {"threads": 2, "participants": 2})
    assert len({fit(x, y, layout=layout, **params).fingerprint for layout in layouts}) == 1


@pytest.mark.parametrize(
    ("learner", "params"),
    [
        ("boosting", {"max_depth": 5, "subsample": 0.7}),
        ("boosting", {"max_leaf_nodes": 30}),
        ("adaboost", {"max_depth": 4}),
    ],
)
def test_histograms_that_travel_during_other_work_give_the_same_trees(monkeypatch, learner, params):
    """Little memory makes nodes build both children. An idle participant only searches."""
    rng, overlapped, trade = np.random.default_rng(0), [], sites.ThreadSite.trade
    x = rng.normal(size=(1500, 170))
    x[:, :30] *= x[:, :30] > 1.5
    source = open_source(x, beside={"y": np.array(list("abc"))[np.digitize(x[:, ::7].sum(axis=1), [-2, 2])]})
    program = Fit(Recipe("y", learner, params | {"n_estimators": 2}), source)
    expected = program.assemble(sites.run(program, [source])).fingerprint

    def counted(site, messages, rooms, meanwhile=None):
        overlapped.append(meanwhile is not None)
        trade(site, messages, rooms, meanwhile)

    monkeypatch.setattr(sites.ThreadSite, "trade", counted)
    for memory, layout in [(1 << 32, {"threads": 2}), (1 << 32, {"pieces": 3}), (1 << 32, {"idle": 1}), (1 << 27, {})]:
        overlapped.clear()
        monkeypatch.setattr(sites.ThreadSite, "memory", memory)
        assert program.assemble(sites.run(program, [source], 3, **layout)).fingerprint == expected
        assert any(overlapped)


def test_one_huge_target_does_not_drown_the_rest():
    x, y, _ = grid(60_000)
    clean, y[0], x[0] = y.copy(), 1e6, 99
    model = fit(x, y, **EXACT | {"learning_rate": 0.2}, n_estimators=60, max_depth=5, min_hessian_leaf=1.0)
    assert np.std((predict(model, x) - clean)[1:]) < 0.36


def test_histograms_that_do_not_fit_are_built_again(monkeypatch):
    for shape in ({"max_leaf_nodes": 40}, {"max_depth": 6}):
        monkeypatch.setattr(sites.ThreadSite, "memory", 1 << 32)
        roomy = fit(X, TARGETS["amount"], n_estimators=3, **shape)
        for memory in (1, 4 << 20):
            monkeypatch.setattr(sites.ThreadSite, "memory", memory)
            for layout in ({}, {"participants": 2}):
                assert (
                    fit(X, TARGETS["amount"], n_estimators=3, layout=layout, **shape).fingerprint == roomy.fingerprint
                )


@pytest.mark.parametrize(("rows", "columns"), [(2000, 60), (70_000, 5)])
@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 4, "min_samples_leaf": 10, "subsample": 0.7},
        {"max_leaf_nodes": 40, "subsample": 1.0},
        {"max_depth": 6, "sampling": "goss", "early_stopping": True},
        {"max_depth": 3, "loss": "absolute_error"},
    ],
)
def test_sparse_storage_changes_nothing(monkeypatch, rows, columns, params):
    """Zeros lie between other values, so they go either way. Some cells are missing."""
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((rows, columns), density=0.05, rng=0, format="csr")
    x.data -= 0.3
    y = x @ rng.normal(0, 30, columns) + rng.normal(size=rows)
    x.data[::17] = np.nan
    params = params | {"n_estimators": 6}
    sparse = fit(x, y, **params)
    assert fit(x.toarray(), y, layout={"participants": 2, "threads": 2}, **params).fingerprint == sparse.fingerprint
    monkeypatch.setattr("silvics.ensembles.encoding.design._SPARSE_SHARE", -1)
    assert fit(x, y, **params).fingerprint == sparse.fingerprint


def test_sparse_and_dense_splits_follow_each_other(monkeypatch):
    """The dense columns come first, so the features are in the same order either way."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 24))
    x[:, 4:] *= rng.random((5000, 20)) < 0.08
    y = x[:, 0] * x[:, 4:14].sum(axis=1) + x[:, 1] + x[:, 14:].sum(axis=1)
    params = {"n_estimators": 6, "max_leaf_nodes": 60, "subsample": 0.8}
    mixed = fit(x, y, **params)
    assert {0, 1, 4, 23} <= set(mixed.predictor.trees.features)
    monkeypatch.setattr("silvics.ensembles.encoding.design._SPARSE_SHARE", -1)
    assert fit(x, y, **params).fingerprint == mixed.fingerprint


def test_a_weight_of_two_is_a_repeated_row():
    x, y, rng = grid(500)
    times = rng.integers(0, 3, 500)
    weighted = fit(x, y, weight=times, n_estimators=10, max_depth=3)
    repeated = fit(x.repeat(times, axis=0), y.repeat(times), n_estimators=10, max_depth=3)
    np.testing.assert_allclose(predict(weighted, x), predict(repeated, x), atol=1e-5)


def test_going_on_equals_training_longer():
    x, y, _ = grid(1000)
    params = {"learning_rate": 0.1, "subsample": 0.7, "max_depth": 3}
    more = fit(x, y, recipe={"start_from": fit(x, y, n_estimators=4, **params)}, n_estimators=5, **params)
    assert more.fingerprint == fit(x, y, n_estimators=9, **params).fingerprint


def test_leaves_keep_their_least_rows():
    model = fit(X, TARGETS["amount"], n_estimators=3, max_depth=8, min_samples_leaf=25)
    assert model.predictor.trees.covers.min() == 25


@pytest.mark.parametrize(("loss", "share"), [("quantile", 0.9), ("absolute_error", 0.5)])
def test_quantile_losses_cover_their_share(loss, share):
    x, y, _ = grid(6000)
    model = fit(x[:4000], y[:4000], loss=loss, n_estimators=80, max_depth=3)
    assert np.mean(y[4000:] <= predict(model, x[4000:])) == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize(
    "loss", ["squared_error", "huber", "absolute_error", "quantile", "poisson", "gamma", "tweedie"]
)
def test_a_monotonic_column_is_monotonic_under_every_loss(loss):
    x, y, _ = grid(2000)
    model = fit(x, np.exp(y), loss=loss, n_estimators=30, max_depth=4, monotonic_cst={"x0": 1}, learning_rate=0.3)
    sweep = np.repeat(x[:50], 40, axis=0)
    sweep[:, 0] = np.tile(np.arange(40), 50)
    assert np.diff(predict(model, sweep).reshape(50, 40), axis=1).min() >= 0


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_an_offset_is_an_exposure(loss):
    rng = np.random.default_rng(0)
    x, exposure = rng.integers(0, 2, (20_000, 1)).astype(float), rng.uniform(0.1, 10, 20_000)
    y = rng.poisson(exposure * np.where(x[:, 0], 3.0, 0.5))
    model = fit(x, y, offset=np.log(exposure), loss=loss, n_estimators=60, max_depth=1)
    rates = predict(model, np.array([[0.0], [1.0]]), offset=np.log([2.0, 1.0]))
    np.testing.assert_allclose(rates, [1.0, 3.0], rtol=0.03)


def test_goss_learns_nearly_as_well():
    x, y, _ = grid(12_000)
    errors = [
        np.std(predict(fit(x[:8000], y[:8000], n_estimators=80, max_depth=4, sampling=way), x[8000:]) - y[8000:])
        for way in ("uniform", "goss")
    ]
    assert errors[1] < 1.03 * errors[0]


def test_missing_values_learn_their_direction():
    x = np.tile([0.0, 1.0, 2.0, np.nan], 50)[:, None]
    for like in range(4):
        y = np.tile([0.5, 10.5, 20.5, 10 * like + 0.5], 50)
        np.testing.assert_allclose(predict(fit(x, y, n_estimators=100, max_depth=2), x[:4]), y[:4], atol=0.01)


def test_thousands_of_categories_do_not_leak_the_target():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"shop": rng.integers(0, 4000, 16_000).astype(str), "size": rng.normal(size=16_000)})
    y = rng.random(16_000) < 0.5
    model = fit(x[:12_000], y[:12_000], n_estimators=30, max_depth=3)
    assert log_loss(y[12_000:], predict(model, x[12_000:])) < np.log(2) + 0.005


def test_a_rare_class_does_not_diverge():
    x, y, _ = grid(5000)
    labels = np.where(y > 0.7, "high", "low").astype(object)
    labels[[7, 300, 4000, 4500]] = "rare"
    probabilities = predict(fit(x[:4200], labels[:4200]), x[4200:])
    assert log_loss(labels[4200:], probabilities) < 0.45
    assert probabilities[:, 2].max() < 0.2


def test_validation_data_stops_training_at_its_best_round():
    x, y, _ = grid(900)
    params = {"learning_rate": 0.5, "max_depth": 5, "subsample": 1.0, "max_features": 1.0}
    model = fit(x[:600], y[:600], valid=(x[600:], y[600:]), n_estimators=100, n_iter_no_change=5, **params)
    curve = model.card.curves["rmse"]
    assert len(model.predictor.trees) == curve.argmin() + 1 == len(curve) - 5
    assert np.sqrt(np.mean((predict(model, x[600:]) - y[600:]) ** 2)) == pytest.approx(curve.min())


def test_stopping_keeps_the_rows_of_a_key_together():
    rng = np.random.default_rng(0)
    person = rng.integers(0, 300, 6000)
    x, y = pd.DataFrame({"person": person, "height": rng.normal(size=300)[person]}), rng.normal(size=300)[person]
    by_row, by_key = (
        fit(x, y, recipe={"drop": ("person",), "folding": Folding(key)}).card.metrics["stopping"]["rmse"]
        for key in (None, "person")
    )
    assert by_row < 0.6 < 0.8 < by_key


def test_under_a_time_rule_no_row_learns_from_later_targets():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"day": np.arange(4000.0), "shop": rng.integers(0, 50, 4000).astype(str)})
    source = open_source(x, beside={"y": rng.normal(size=4000)})
    program = Fit(Recipe("y", params={"n_estimators": 1}, folding=Folding(time="day", gap=100)), source)
    folds = sites.run(program, [source])["encoding"].folds
    of_rows = folds.of_rows(next(source.batches(["day"])), np.arange(4000))
    assert (of_rows[3400:] == 0).all() and (of_rows[3300:3400] == 1).all() and (of_rows[:3300] > 1).all()
    for fold, informing in enumerate(folds.informs()):
        latest = np.flatnonzero(informing[of_rows]).max(initial=-1)
        assert latest < np.flatnonzero(of_rows == fold).min() - (100 if fold == 0 else 0)


def test_a_flag_too_rare_for_the_sample_keeps_its_bin():
    x = np.zeros((400_000, 2), np.float32)
    x[:, 1], x[123_457, 0] = np.arange(400_000) % 7, 1
    model = fit(
        x,
        100.5 * x[:, 0],
        loss="squared_error",
        **EXACT | {"learning_rate": 1.0, "l2_regularization": 0.0},
        n_estimators=1,
    )
    np.testing.assert_allclose(predict(model, x[123_456:123_458]), [0, 100.5], atol=1e-3)


def test_rows_without_a_target_are_left_out():
    model = fit(np.arange(4.0)[:, None], [10, 10, np.nan, 10])
    assert predict(model, np.array([[2.0]])) == [10] and model.card.data.rows_left_out == 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "poisson"}, "0 or more"),
        ({"loss": "log_loss"}, "classes"),
        ({"monotonic_cst": {"few": 1}}, "no order"),
        ({"monotonic_cst": {"aa": 1}}, "Did you mean 'a'"),
        ({"scoring": "auc", "early_stopping": True}, "auc"),
        ({"eta": 0.1}, "learning_rate"),
        ({"learning_rate": 100.0, "n_estimators": 100}, "diverged"),
    ],
)
def test_wrong_settings_are_named(params, message):
    with pytest.raises(InputError, match=message):
        fit(X, TARGETS["amount"], **{"n_estimators": 2} | params)


@pytest.mark.parametrize("folding", [Folding(time="day"), Folding(key="day")])
def test_a_single_date_or_key_does_not_cut_training_short(folding):
    x, y, _ = grid(1000)
    frame = pd.DataFrame(x).add_prefix("f").assign(day=3)
    assert np.std(predict(fit(frame, y, recipe={"folding": folding}), frame) - y) < 0.3
    with pytest.raises(InputError, match="would hold back"):
        fit(frame, y, recipe={"folding": folding}, early_stopping=True)


def test_a_sparse_matrix_is_planned_for_by_its_stored_cells():
    x = scipy.sparse.random_array((1000, 5000), density=0.002, rng=0, format="csr")
    assert Fit(Recipe("y"), open_source(x, beside={"y": np.arange(1000.0)})).bytes_per_row < 300
