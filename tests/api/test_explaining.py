import re
from functools import cache

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from explained import FEW, only, trips
from scipy.sparse import csr_array

import silvics
from silvics import InputError
from silvics.ensembles.explain.probe import Probe, column_names

TRIPS, NEW = trips(1500), trips(600, seed=1)


@cache
def trained(target="price", kind="boosting"):
    params = {"linear": {}, "tree": {"max_depth": 6}}.get(kind, FEW | {"n_estimators": 30})
    return silvics.train(only(TRIPS, target), target, kind, params)


def test_every_measure_finds_the_cause():
    found = trained().importance(NEW)
    assert list(found) == ["shap", "permutation", "gain"]
    assert set(found.index) == {"distance", "carrier", "route", "when", "noise", "log_days"}
    assert set(found.idxmax()) == {"distance"} and (found.loc["noise"] < found.loc["carrier"] / 4).all()
    assert found.gain.sum() == pytest.approx(1)
    np.testing.assert_allclose(found.shap, trained().explain(NEW).abs().mean()[found.index])
    assert list(trained().importance()) == ["gain"]
    assert list(trained().importance(NEW.drop(columns="price"))) == ["shap", "gain"]
    assert trained("late").importance(NEW, "permutation", metric="auc").permutation["distance"] > 0.2


@pytest.mark.parametrize("kind", ["boosting", "linear"])
def test_shuffling_a_columns_features_is_shuffling_the_column(kind):
    options = {"params": FEW, "offset": "log_days"} if kind == "boosting" else {}
    model = silvics.train(only(TRIPS, "claims"), "claims", kind, derived={"far": "distance > 500"}, **options)
    probe, order = Probe(model.plain, next(model.batches(NEW))), np.random.default_rng(0).permutation(len(NEW))
    for name in column_names(model.plain):
        np.testing.assert_array_equal(probe.shuffled(name, order), probe.varied(name, probe.column(name).take(order)))


def test_a_forests_probabilities_of_zero_do_not_decide_its_permutation_importance():
    forest = silvics.train(only(TRIPS, "late"), "late", "forest", {"n_estimators": 3})
    for model in (forest, silvics.combine([forest, trained("late", "tree")], NEW)):
        by = {name: model.importance(NEW, "permutation", metric=name) for name in ("loss", "brier", "log_loss")}
        assert by["loss"].equals(by["brier"]) and not by["loss"].equals(by["log_loss"])


@pytest.mark.parametrize(("column", "values"), [("distance", [100, 900, None]), ("carrier", ["B6", "new"])])
def test_dependence_is_the_mean_prediction_with_one_value_for_all(column, values):
    model = trained("grade")
    found = model.dependence(NEW, column, values=values)
    wanted = [model.predict_proba(NEW.assign(**{column: value})).mean(axis=0) for value in values]
    np.testing.assert_allclose(found, wanted)
    assert list(found) == ["probability_low", "probability_mid", "probability_top"]


def test_default_values_are_the_users_own():
    model = trained()
    assert model.dependence(NEW, "carrier").prediction.idxmax() == "B6"
    assert model.dependence(NEW, "when").index[0].year == 2024
    curve = model.dependence(NEW, "distance").prediction
    assert np.isnan(curve.index[-1]) and curve.iloc[-2] > curve.iloc[0] + 15


def test_a_derived_column_follows_its_source_and_can_be_set_itself():
    derived = {"per_day": "distance / 2"}
    model = silvics.train(only(TRIPS, "price"), "price", params=FEW, derived=derived, features=["per_day", "carrier"])
    by_source, by_itself = (
        model.dependence(NEW, "distance", values=[200, 800]),
        model.dependence(NEW, "per_day", values=[100, 400]),
    )
    np.testing.assert_allclose(by_source, by_itself)
    assert by_source.prediction[800] > by_source.prediction[200] + 5
    assert list(model.explain(NEW)) == ["carrier", "per_day", "base_value"]


def holds(condition, row):
    """Reads a rule as a person would."""
    name, test, bound, or_missing = re.fullmatch(
        r"(.+?) (<=|>|is not|is|not in|in) (.+?)( or missing| or missing or new)?", condition
    ).groups()
    part, _, column = name.rpartition(" of ")
    value = row[column]
    if bound in ("missing", "present", "missing or new", "known"):
        return pd.isna(value) == bound.startswith("missing")
    if pd.isna(value):
        return bool(or_missing)
    if part in ("month", "weekday"):
        names = list(
            pd.date_range("2024-01-01", periods=12, freq="MS" if part == "month" else "D").strftime(
                "%b" if part == "month" else "%a"
            )
        )
        first, last = (names.index(end) for end in (bound[:3], bound[-3:]))
        return first <= names.index(value.strftime("%b" if part == "month" else "%a")) <= last
    if test in ("<=", ">"):
        value = getattr(value, part.replace(" ", "_")) if part else value
        return (value <= (pd.Timestamp(bound) if name == "when" else float(bound))) == (test == "<=")
    return (value in bound.strip("{}").split(", ")) != ("not" in test)


def test_rules_in_the_users_terms_lead_each_row_to_its_prediction():
    model = trained("price", "tree")
    steps = model.tree().outline.steps
    assert {"distance", "carrier", "route", "weekday"} <= {step.condition.split()[0] for step in steps}
    for (_, row), prediction in zip(TRIPS[:60].iterrows(), model.predict(TRIPS[:60])):
        reached = steps[0]
        for step in steps[1:]:
            if step.depth == reached.depth + 1 and holds(step.condition, row):
                reached = step
            if reached.leaf:
                break
        assert reached.value == pytest.approx(prediction)


def test_a_rows_path_ends_at_its_prediction():
    model = trained("late", "tree")
    for position in range(10):
        path = [step for step in model.path(NEW, position).outline.steps if step.taken]
        assert path[-1].value == pytest.approx(model.predict_proba(NEW)[position, 1])
        assert [step.depth for step in path] == list(range(len(path)))
    unusual = trained("price", "tree").path(NEW.assign(route="new", when=pd.NaT)).outline.steps
    odd = [step for step in unusual if step.found in ("route = new", "when = missing")]
    assert odd and all("missing" in step.condition for step in odd)
    assert f"distance = {NEW.distance[0]:.0f}" in str(model.path(NEW))


def test_a_tree_is_drawn_and_saved(tmp_path):
    tree = trained("grade", "forest").tree(3, depth=2)
    assert "split further" in tree.rules and tree._repr_svg_().count("all rows") == 1
    for name, start in [("a.svg", b"<svg"), ("new/a.png", b"\x89PNG"), ("a.pdf", b"%PDF")]:
        tree.save(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(InputError, match=r"End it in \.svg"):
        tree.save(tmp_path / "rows.parquet")


def test_a_surrogate_of_a_small_tree_is_faithful():
    model = silvics.train(only(TRIPS, "price"), "price", "tree", {"max_depth": 2}, features=["carrier", "log_days"])
    found = model.surrogate(NEW)
    assert (found.rows, found.agreement) == (200, None) and found.fidelity > 0.97
    assert found.outline.steps[1].condition.startswith("carrier")


def test_a_surrogate_on_training_rows_ignores_an_id_that_the_model_ignores():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 6))
    rows = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + rng.normal(size=900) > 0)
    rows["customer"] = rng.integers(0, 400, 900).astype(str)
    model = silvics.train(rows, "y", params={"n_estimators": 100})
    assert "customer" not in repr(model.surrogate(rows, depth=2))


def test_a_surrogates_fidelity_is_from_rows_that_it_has_not_seen():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(600, 9)), columns=list("abcdefghy"))
    assert silvics.train(noise, "y", "tree").surrogate(noise, depth=8).fidelity < 0.05
    shallow, deep = (trained("late").surrogate(NEW, depth=depth) for depth in (1, 4))
    assert 0.3 < shallow.fidelity < deep.fidelity < 1 and deep.agreement > 0.85


@pytest.mark.parametrize("kind", ["linear", "ensemble"])
def test_models_without_trees_have_what_any_model_can(kind):
    model = trained("late", "linear")
    model = model if kind == "linear" else silvics.combine([model, trained("late")], NEW, "best")
    assert model.importance(NEW).permutation.idxmax() == "distance"
    assert model.dependence(NEW, "carrier").probability_True.idxmax() == "B6"
    assert model.surrogate(NEW).fidelity > 0.5 and "How they act" in model.report(NEW)
    for lacking in (lambda: model.explain(NEW), model.tree, lambda: model.importance(by="gain")):
        with pytest.raises(InputError, match=f"This {kind} model has no trees"):
            lacking()


@pytest.mark.filterwarnings("ignore:Column .* looks like a copy")
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_unnamed_arrays_are_explained(form):
    x = np.random.default_rng(0).normal(size=(300, 50)).clip(0).astype(np.float32)
    fitted = silvics.GradientBoostingRegressor(**FEW, learning_rate=0.3).fit(form(x), x[:, 44])
    model = fitted.model_
    np.testing.assert_allclose(fitted.explain(form(x)).sum(axis=1), fitted.predict(form(x)), atol=1e-9)
    assert model.importance(form(x)).index[0] == "x44"
    assert model.dependence(form(x), "x44", values=[0, 2]).prediction.diff()[2] > 1
    assert model.surrogate(form(x)).outline.steps[1].condition.startswith("x44 <=")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.dependence(NEW, "distanse"), "'distance'"),
        (lambda model: model.dependence(NEW, "distance", values=["far"]), "holds text"),
        (lambda model: model.explain(NEW, method="lime"), "no method 'lime'"),
        (lambda model: model.explain(NEW.drop(columns="route")), "no column 'route'"),
        (lambda model: model.explain(NEW[["price"]]), "'carrier'.* also 'distance', .*'route' and 1 more"),
        (lambda model: model.importance(by="shap"), "needs rows"),
        (lambda model: model.importance(NEW.drop(columns="price"), "permutation"), "no column 'price'"),
        (lambda model: model.importance(NEW[:0]), "no rows"),
        (lambda model: model.tree(30), "no tree 30"),
        (lambda model: model.path(NEW, 600), "no row 600"),
        (lambda model: model.surrogate(NEW[:5]), "20 rows"),
    ],
)
def test_mistakes_are_named(ask, message):
    with pytest.raises(InputError, match=message):
        ask(trained())


def test_a_cluster_writes_and_samples_the_same(cluster, tmp_path):
    model, rows, client = trained("grade"), trips(20_000, seed=2), cluster.client
    rows.to_parquet(path := tmp_path / "rows.parquet", row_group_size=3000)
    silvics.score(model, path, tmp_path / "scores", keep="route", explain=True, client=client)
    scores, wanted = pq.read_table(tmp_path / "scores").to_pandas(), model.explain(rows)
    np.testing.assert_array_equal(scores[[f"shap_{label}_{name}" for label, name in wanted]], wanted)
    pd.testing.assert_frame_equal(model.importance(path, rows=300, client=client), model.importance(rows, rows=300))


def test_the_verbs_work_from_the_store_alone_and_afresh(cli, tmp_path):
    only(TRIPS, "late").to_parquet("trips.parquet")
    assert cli("train trips.parquet --target late --set n_estimators=20").status == 0
    for data in ("", " --data trips.parquet"):
        found = cli(f"explain importance late --json{data}").json
        assert {name: next(iter(values)) for name, values in found.items()} == dict.fromkeys(
            ["shap", "permutation", "gain"], "distance"
        )
        assert "B6" in cli(f"explain dependence late carrier --output carrier.svg{data}").out
        assert "Fidelity on 500 held-out rows" in cli(f"explain surrogate late{data}").out
    assert "B6" in (tmp_path / "carrier.svg").read_text()
    assert cli("explain tree late --tree 1 --depth 1").out.startswith("distance <=")
    assert "Pass --data" in cli("explain surrogate late --depth 5").err
    assert "Measured on 1,500 train rows" in cli("explain importance late").out

    row = cli("explain row late trips.parquet --row 3 --json --output path.png").json
    assert cli("score late trips.parquet --output scores --explain").status == 0
    scores = pq.read_table("scores").to_pylist()[3]
    assert row["contributions"] == {name[5:]: value for name, value in scores.items() if name.startswith("shap_")}
    assert sum(row["contributions"].values()) == pytest.approx(
        np.log(scores["probability_True"] / scores["probability_False"])
    )
    assert "--overwrite" in cli("score late trips.parquet --output scores --explain-method path").err
    assert cli("score late trips.parquet --output scores --explain-method path --overwrite").status == 0
    assert "path_distance" in pq.read_table("scores").schema.names


def test_compare_sets_speed_and_importance_side_by_side(cli):
    only(TRIPS, "late").to_parquet("trips.parquet")
    for kind in ("linear", "tree"):
        assert cli(f"train trips.parquet --target late --model {kind}").status == 0
    for data in ("", " --data trips.parquet"):
        for found in cli(f"models compare late:1 late:2 --json{data}").json:
            assert found["rows_a_second"] > 0 and next(iter(found["importance"]["permutation"])) == "distance"
    assert re.search(r"distance +0\.\d+ +0\.\d+", cli("models compare late:1 late:2").out)
    assert "no trees" in cli("score late:1 trips.parquet --output scores --explain").err
