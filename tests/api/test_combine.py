"""Ensembles of models, through the function and the command."""

import copy
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stored_models import FEW, sample_rows, scores

import silvics
from silvics.ensembles.combining.combination import Combination
from silvics.ensembles.combining.method import FOR_CLASSES, FOR_NUMBERS, STATIC
from silvics.ensembles.errors import InputError, StoreError
from silvics.ensembles.records import dumps, loads

TRAIN, HELD, NEW = (sample_rows(rows, seed) for seed, rows in enumerate((600, 500, 150)))
FEATURES = ["size", "count", "colour", "shop", "day"]
SMALL = "--set n_estimators=5 --set max_depth=3"


@cache
def members(target):
    """They differ in kind, columns, vocabulary, and in what `twist` and `count` mean."""
    some_shops = TRAIN.filter(np.char.str_len(TRAIN["shop"].to_pylist()) > 6)
    return {
        "boosted": silvics.train(TRAIN, target, params=FEW, features=FEATURES[:3], derived={"twist": "size * 2"}),
        "forest": silvics.train(some_shops, target, "forest", FEW, features=FEATURES, categorical="count"),
        "tree": silvics.train(TRAIN, target, "tree", {"max_depth": 3}, features="shop", derived={"twist": "count + 1"}),
    }


CASES = [(target, method) for target in ("late", "grade") for method in (*STATIC, *FOR_CLASSES)]


@pytest.mark.parametrize(("target", "method"), CASES + [("price", method) for method in (*STATIC, *FOR_NUMBERS)])
def test_each_method_gives_a_weighted_mean_that_survives_saving(target, method):
    model = silvics.combine(members(target), HELD, method)
    found, own = scores(model, NEW), np.array([scores(member, NEW) for member in members(target).values()])
    assert (found >= own.min(axis=0) - 1e-9).all() and (found <= own.max(axis=0) + 1e-9).all()
    if method in STATIC:
        weights = [standing.weight for standing in model.plain.card.lineup.members]
        np.testing.assert_allclose(found, np.tensordot(weights, own, 1))
    again = silvics.Model(loads(dumps(model.plain)))
    assert again.fingerprint == model.fingerprint and np.array_equal(scores(again, NEW), found)
    assert np.array_equal(scores(model, NEW.slice(7, 1)), found[7:8])
    assert ("carries the selection rows, as bin codes" in model.describe()) == (method not in STATIC)


def specialists(task):
    """Each has learnt the wrong thing for one of three groups: a category, large numbers, or missing ones."""
    rng = np.random.default_rng(0)

    def rows(count):
        group, x = rng.integers(0, 3, count), rng.choice([-1.0, 1.0], count)
        level = np.where(group == 2, np.nan, rng.random(count) + (group == 1) * 10)
        return pd.DataFrame({"x": x, "site": np.where(group == 0, "a", "b"), "level": level, "y": x}), group

    frame, group = rows(600)
    flipped = [frame.assign(y=frame.y * np.where(group == own, 1, -1)) for own in range(3)]
    return [silvics.train(own, "y", "tree", task=task) for own in flipped], rows(500)[0], rows(200)[0]


@pytest.mark.parametrize("method", [*FOR_CLASSES, *FOR_NUMBERS])
def test_dynamic_selection_finds_each_members_region_among_mixed_and_missing_values(method):
    models, held, new = specialists("classification" if method in FOR_CLASSES else "regression")
    model = silvics.combine(models, held, method)
    assert model.predict(new).tolist() == new.y.tolist()
    assert "Combining helped" in model.describe()


def test_the_summary_says_when_combining_did_not_help():
    good, poor = members("price")["boosted"], silvics.train(TRAIN, "price", "tree", features="day")
    text = silvics.combine({"good": good, "poor": poor}, HELD, "best").describe()
    assert "Combining did not help: test rmse" in text and "for good, the best member" in text
    model = silvics.combine({"good": good, "poor": poor}, HELD, size=1, test=NEW)
    assert "did not help: the selection kept good alone" in model.describe()
    assert model.inputs == good.inputs and model.metrics["test"] == good.evaluate(NEW).metrics
    assert [own.test for own in model.plain.card.lineup.members] == [m.evaluate(NEW).metrics for m in (good, poor)]


def test_the_selection_set_is_bounded_and_keeps_the_telling_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 60))
    frame = pd.DataFrame(x).add_prefix("c").assign(y=x[:, 57] + x[:, 41] > 0)
    models = [silvics.train(frame[:1000], "y", kind, FEW) for kind in ("boosting", "forest")]
    kept = silvics.combine(models, frame[1000:], "knora-union", max_rows=300).plain.predictor.weights
    assert (kept.codes.shape, kept.codes.dtype, kept.competence.shape) == ((32, 300), np.uint8, (300, 2))
    assert {"c57", "c41"} <= set(kept.encoder.inputs) and set(kept.competence.flat) == {0, 1}


def test_members_with_many_categories_or_offsets():
    rng = np.random.default_rng(0)
    shop, exposure = rng.integers(0, 400, 4000), rng.normal(size=4000) / 2
    y = rng.poisson(np.exp(exposure + shop % 3)) + 0.5
    frame = pd.DataFrame({"shop": shop.astype(str), "log_days": exposure, "y": y})
    models = [
        silvics.train(frame[:1500], "y", params=FEW | {"loss": "poisson"}, offset="log_days"),
        silvics.train(frame[1500:3000], "y", params=FEW, features="shop"),
    ]
    mean = sum(model.predict(frame) for model in models) / 2
    np.testing.assert_allclose(silvics.combine(models, frame[3000:], "best").predict(frame), mean)
    local = silvics.combine(models, frame[3000:], "local-error")
    assert [feature.role for feature in local.plain.encoder.features] == ["mean"]
    with pytest.raises(InputError, match="no column 'log_days'"):
        local.predict(frame[["shop"]])


def test_it_is_the_same_on_a_cluster_and_scores_there_with_drift_counts(cluster, tmp_path):
    for part in range(3):
        pq.write_table(HELD.slice(part * 170, 170), tmp_path / f"held-{part}.parquet")
    here = silvics.combine(members("grade"), HELD, "knora-union", threads=1)
    there = silvics.combine(members("grade"), str(tmp_path / "held-*"), "knora-union", client=cluster.client)
    assert here.fingerprint == there.fingerprint and here.metrics == there.metrics
    changed = NEW.set_column(2, "colour", pa.array(["pink"] * 150))
    scored = silvics.score(there, changed, tmp_path / "scores", client=cluster.client)
    assert pq.read_table(tmp_path / "scores")["probability_high"].to_pylist() == [*scores(here, changed)[:, 0]]
    columns = {column.name: column for column in scored.columns}
    assert set(columns) == set(FEATURES) and all(column.drift is not None for column in columns.values())
    assert (columns["colour"].unseen, columns["shop"].unseen, columns["size"].nulls) == (150, 0, NEW["size"].null_count)


def test_the_fingerprint_ignores_names_and_cards():
    late = members("late")
    renamed = [replace(model.plain, card=replace(model.plain.card, seconds=9.0)) for model in late.values()]
    assert silvics.combine(renamed, HELD, "best").fingerprint == silvics.combine(late, HELD, "best").fingerprint
    assert silvics.combine(late, HELD, "best", size=2).fingerprint != silvics.combine(late, HELD, "best").fingerprint


def test_what_cannot_be_combined_is_refused():
    late, price = (list(members(target).values()) for target in ("late", "price"))
    two_grades = silvics.train(TRAIN.filter(np.array(TRAIN["grade"]) != "low"), "grade", "tree", features="size")
    as_text = silvics.train(
        TRAIN.set_column(1, "count", TRAIN["count"].cast(pa.string())), "late", features="count", params=FEW
    )
    quantile = silvics.train(TRAIN, "price", params=FEW | {"loss": "quantile"}, features="size")
    for models, data, options, message in [
        (late[:1], HELD, {}, "2 to 64 different models"),
        ("late:1", HELD, {}, "Give a list"),
        ([late[0], price[0]], HELD, {}, "the class of 'late', but boosting 2 the value of 'price'"),
        ([price[0], quantile], HELD, {}, "quantile of 'price'"),
        ([members("grade")["tree"], two_grades], HELD, {}, "different classes"),
        ([late[0], as_text], HELD, {}, "'count' holds numbers for boosting 1 but text for boosting 2"),
        (late, HELD, {"method": "knora-onion"}, "Did you mean 'knora-union'"),
        (late, HELD, {"method": "local-error"}, "predict classes. Use knora"),
        (late, HELD, {"neighbours": 3}, "neighbours does not apply"),
        (late, HELD, {"method": "knora-union", "max_rows": 10**6}, "1 to 50,000"),
        (late, HELD, {"metric": "rmse"}, "no metric 'rmse'"),
        (late, HELD.drop_columns("late"), {}, "no column 'late'"),
        (late, HELD.slice(0, 12), {}, "labelled rows are left"),
        (late, HELD, {"test": HELD}, "also selection rows"),
        (late, TRAIN, {}, "may have trained on all of these rows"),
        (late, HELD, {"test": TRAIN}, "may have trained on all"),
        (late, pa.concat_tables([HELD, TRAIN[::-1]]), {}, "may have trained on all"),
    ]:
        with pytest.raises(InputError, match=message):
            silvics.combine(models, data, **options)


def test_training_rows_are_told_from_as_many_others_even_if_all_values_repeat():
    models = [silvics.train(TRAIN, "late", kind, FEW, features=["count", "colour"]) for kind in ("forest", "boosting")]
    with pytest.raises(InputError, match="may have trained on all"):
        silvics.combine(models, TRAIN[::-1])
    assert "No record shows which rows trained forest 1" in silvics.combine(models, sample_rows(600, 5)).describe()


def test_ensembles_nest_three_deep():
    model, other, _ = members("late").values()
    for _ in range(3):
        model = silvics.combine([model, other], HELD, "best")
    with pytest.raises(InputError, match="3 deep"):
        silvics.combine([model, other], HELD)
    with pytest.raises(ValueError, match="too deep"):
        replace(model.plain, predictor=Combination((model.plain,), np.ones(1)))


@pytest.mark.parametrize(
    ("method", "field", "edit"),
    [
        ("best", "weights", lambda weights: weights[1:]),
        ("best", "weights", lambda weights: weights * np.nan),
        ("best", "members", lambda own: ()),
        ("best", "members", lambda own: (*own[1:], members("grade")["tree"].plain)),
        ("knora-union", "codes", lambda codes: codes[:, 1:]),
        ("knora-union", "codes", lambda codes: codes[1:]),
        ("knora-union", "codes", lambda codes: codes.astype(np.int32)),
        ("knora-union", "edges", lambda edges: edges[:, ::-1]),
        ("knora-union", "competence", lambda competence: competence[:, 1:]),
        ("knora-union", "competence", lambda competence: -competence),
        ("knora-union", "neighbours", lambda _: 0),
        ("knora-union", "neighbours", lambda _: 255),
        ("knora-union", "rule", lambda _: "local-error"),
    ],
)
def test_an_edited_file_is_refused(method, field, edit):
    model = copy.deepcopy(silvics.combine(members("late"), HELD, method).plain)
    holder = model.predictor if method == "best" else model.predictor.weights
    object.__setattr__(holder, field, edit(getattr(holder, field)))
    with pytest.raises(StoreError, match="malformed"):
        loads(dumps(model))


def test_the_command_keeps_only_files_that_no_member_trained_on(cli, tmp_path):
    for kind in ("forest", "boosting"):
        cli(f"train rows.parquet --target late --model {kind} --name {kind} {SMALL} --json").json  # noqa: B018
    shutil.copy("rows.parquet", "copy.pq")
    for data in ("rows.parquet", "copy.pq"):
        refused = cli(f"combine forest boosting --data {data}")
        assert refused.status == 1 and "forest:1 may have trained on all of these rows" in refused.err
    assert "twice" in cli("combine forest forest:1 --data rows.parquet").err
    pq.write_table(HELD.drop_columns(["grade", "price"]), "new.parquet")
    found = cli("combine forest boosting --data *.parquet --method knora-eliminate --neighbours 5 --json").json
    lineup = found["lineup"]
    assert (found["name"], found["version"], found["learner"]) == ("late-ensemble", 1, "ensemble")
    assert lineup["selection_rows"] + lineup["test_rows"] == 500 and "Left out 600 rows" in found["notes"][0]
    assert [member["name"] for member in lineup["members"]] == ["forest:1", "boosting:1"]

    shown = cli("models show late-ensemble").out
    assert "carries the selection rows" in shown and lineup["verdict"] in shown and "neighbours=5" in shown
    assert cli("models show late-ensemble --json").json["lineup"] == lineup
    assert cli("evaluate late-ensemble new.parquet --json").json["metrics"]["auc"] > 0.8
    assert cli("score late-ensemble new.parquet --output scores --json").json["rows"] == 500
    assert cli("models verify").status == 0
    assert "late-ensemble:1 may have trained" in cli("combine late-ensemble forest --data new.parquet").err
    store = silvics.Store()
    assert silvics.combine([store.load("forest"), "boosting"], "*.parquet").plain.card.lineup.test_rows == 250


def test_a_combined_model_remembers_its_rows_in_the_store(cli):
    pq.write_table(HELD, "held.parquet")
    model, store = silvics.combine(members("late"), "held.parquet", "best"), silvics.Store()
    store.publish("both", model)
    for own in (model, "both"):
        with pytest.raises(InputError, match="may have trained on all"):
            silvics.combine([own, members("late")["tree"]], "held.parquet")


def test_a_searchs_trials_are_combined_on_its_test_rows(cli):
    search = "tune rows.parquet --target late --model tree --space max_depth=1,2,3,4 --method grid --pick best"
    found = cli(f"{search} --combine 3 --combine-by best --json").json
    lineup = found["ensemble"]["lineup"]
    assert found["ensemble"]["name"] == "late-ensemble" and len(lineup["members"]) == 3
    assert lineup["selection_rows"] + lineup["test_rows"] == found["test_rows"]
    tuned = silvics.tune("rows.parquet", "late", "tree", space={"max_depth": [1, 2, 3, 4]}, method="grid", pick="best")
    assert tuned.combine(3, "best").fingerprint == found["ensemble"]["fingerprint"]
    failed = cli(f"{search} --combine 3 --combine-by local-error")
    assert failed.status == 1 and "could not be combined" in failed.err and "Published late:2" in failed.out
    assert "from 2 to 63" in cli(f"{search} --combine 1").err


def test_estimators_are_combined_on_arrays_and_a_part_of_their_rows_is_noticed():
    x = np.random.default_rng(0).normal(size=(3000, 6))
    y = np.where(x[:, 0] * x[:, 1] > 0, "yes", "no")
    kinds = (silvics.RandomForestClassifier, silvics.GradientBoostingClassifier)
    models = [kind(n_estimators=10).fit(x[:1500], y[:1500]) for kind in kinds]
    model = silvics.combine(models, (x[1500:], y[1500:]), "knora-union")
    assert "Warning" not in repr(model) and np.mean(model.predict(x[1500:]) == y[1500:]) > 0.8
    with pytest.warns(UserWarning, match="repeat exact values that forest 1, boosting 2 trained on"):
        silvics.combine(models, (x[800:2200], y[800:2200]))


def test_the_files_of_the_model_that_a_member_went_on_from_are_left_out(cli):
    for name, rows in (("more", NEW), ("held", HELD)):
        pq.write_table(rows.drop_columns(["grade", "price"]), f"{name}.parquet")
    assert cli(f"train rows.parquet --target late {SMALL}").status == 0
    assert cli(f"train more.parquet --target late --start-from late {SMALL}").status == 0
    model = silvics.combine(["late:2", members("late")["tree"]], "held.parquet")
    assert model.plain.card.lineup.test_rows == 250
    with pytest.raises(InputError, match="late:2 may have trained on all"):
        silvics.combine(["late:2", members("late")["tree"]], "rows.parquet")
