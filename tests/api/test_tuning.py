import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from nights import BY_KEY, night, write_days, write_job
from stored_models import sample_rows

import silvics
from silvics.cluster.compute import Compute
from silvics.cluster.sources import open_source
from silvics.cluster.tuning import searched
from silvics.ensembles.recipe import Folding, Recipe
from silvics.ensembles.tuning.search import Search
from silvics.flows.job import read_job
from silvics.flows.split import set_apart
from silvics.flows.summary import render

QUICK = {"n_estimators": 15}
FILES = {"search.json", "search-trials.svg", "search-gap.svg"}


def test_the_command_publishes_the_pick_with_its_test_figure_and_plots(cli):
    line = "tune rows.parquet --target late --name tuned --set n_estimators=15 --space max_depth=1,3,8"
    shown = cli(f"{line} --space learning_rate=0.05..0.5 --trials 10 --json").json
    search, (low, high) = shown["search"], shown["intervals"]["auc"]
    assert (search["metric"], search["method"], len(search["trials"])) == ("auc", "tpe", 10)
    assert search["picked"]["params"].items() <= shown["params"].items()
    assert low < shown["metrics"]["test"]["auc"] < high
    assert (shown["rows"], shown["test_rows"]) == pytest.approx((480, 120), abs=1)
    store = silvics.Store()
    assert set(shown["attachments"]) >= FILES
    assert json.loads(store.read("tuned:1", "search.json")) == search
    for name in FILES - {"search.json"}:
        words = set(ElementTree.fromstring(store.read("tuned:1", name)).itertext())
        assert words >= {"underfit", "sweet spot", "overfit", "picked", "top scorer"}
    text = cli(f"{line} --pick best --timeout 1h").out
    assert all(words in text for words in ("Grid search, 3 trials", "top scorer", "95% interval", "Published tuned:2"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--space max_dept=1,2", "Did you mean 'max_depth'"),
        ("--space max_depth=3-8", "such as '0.01..0.3'"),
        ("--timeout soon", "not a span of time"),
        ("--metric rmse", "no metric 'rmse'"),
        ("--test-share 1", "share of test rows"),
        ("--test rows.parquet", "in both the data and the hold-out"),
        ("--folds 100 --trials 1 --test-share 0.9", "too few"),
    ],
)
def test_the_command_refuses_a_wrong_search_and_publishes_nothing(cli, flags, message):
    ran = cli(f"tune rows.parquet --target late {flags}")
    assert (ran.status, message in ran.err, silvics.Store().names()) == (1, True, []), ran.err


def test_the_test_rows_cannot_change_the_search(frame):
    rest, test = frame[:450], frame[450:]
    honest, flipped = (
        silvics.tune(rest, "late", params=QUICK, trials=4, test=rows) for rows in (test, test.assign(late=~test.late))
    )
    assert honest.trials.equals(flipped.trials)
    assert honest.test["auc"] == honest.evaluate(test)["auc"] == pytest.approx(1 - flipped.test["auc"])
    params = honest.findings.params(honest.findings.picked)
    assert honest.fingerprint == flipped.fingerprint == silvics.train(rest, "late", params=params).fingerprint
    with pytest.raises(silvics.InputError, match="are the training rows"):
        silvics.tune(rest, "late", test=rest)


@pytest.mark.parametrize("folds", [None, 2])
def test_a_gap_that_accuracy_needs_is_allowed_unless_a_tolerance_is_stated(folds):
    """With no noise in the target, the closest fit of the training rows is also the best on new ones."""
    x = np.random.default_rng(0).random((900, 4))
    rows = pd.DataFrame(x, columns=list("abcd")).assign(y=np.sin(9 * x[:, 0] * x[:, 1]) + np.cos(9 * x[:, 2] * x[:, 3]))
    options = {"model": "tree", "trials": 8, "folds": folds}
    usual, strict = silvics.tune(rows, "y", **options), silvics.tune(rows, "y", **options, tolerance=0.02)
    untuned = usual.trials.valid[0]
    assert usual.picked["valid"] <= untuned < strict.picked["valid"]


def test_the_first_trial_is_the_untuned_model(frame):
    rest, test = frame[:450], frame[450:]
    tuned, untuned = silvics.tune(rest, "late", trials=1, test=test), silvics.train(rest, "late")
    assert (tuned.fingerprint, tuned.picked["params"]) == (untuned.fingerprint, {})
    assert "the untuned settings" in repr(tuned)
    resolved = {name: untuned.params[name] for name in ("n_estimators", "learning_rate", "subsample", "max_features")}
    stated = silvics.tune(rest, "late", params=resolved, space={"max_cuts": [untuned.params["max_cuts"]]}, test=test)
    assert tuned.picked["valid"] == stated.picked["valid"]


def test_a_tuned_model_takes_its_search_into_a_store(tmp_path):
    rows = sample_rows(600).drop_columns(["grade", "late"])
    tuned = pickle.loads(pickle.dumps(silvics.tune(rows, "price", "forest", {"n_estimators": 5}, trials=3)))
    assert (tuned.findings.rule.metric, tuned.picked, len(tuned.trials)) == ("rmse", tuned.top, 3)
    assert "never saw, rmse is" in repr(tuned)
    store = silvics.Store(tmp_path)
    version = store.publish("price", tuned, tags={"team": "a"})
    assert set(version.attachments) >= FILES
    assert (version.tags["team"], store.lineage(version)["holdout"]["by"]) == ("a", "random")


@pytest.mark.parametrize("folds", [None, 2])
def test_a_cluster_finds_what_one_process_does(frame, cluster, folds):
    options = {"params": QUICK, "trials": 2 if folds else 12, "folds": folds}
    here, there = silvics.tune(frame, "late", **options), silvics.tune(frame, "late", **options, client=cluster.client)
    assert here.trials.equals(there.trials)
    assert here.fingerprint == there.fingerprint


def test_a_fault_in_a_fold_ends_the_search(frame, cluster):
    with pytest.raises(silvics.InputError, match="max_samples"):
        silvics.tune(frame, "late", "forest", space={"max_samples": [5000]}, folds=2, client=cluster.client)


def test_k_folds_may_vary_the_bins_and_refuse_rows_that_do_not_fit(frame):
    tuned = silvics.tune(frame, "late", params=QUICK, space={"max_bins": [2, 64]}, folds=3, method="grid", pick="best")
    assert tuned.picked["params"] == {"max_bins": 64}
    source, compute = open_source(frame), Compute(None, 1, 350_000_000)
    refusal = pytest.raises(silvics.InputError, match="Search without folds")
    with refusal, searched(Recipe("late"), Search(folds=3), source, compute=compute):
        pass


def test_test_rows_follow_the_key_or_time_rule(frame):
    source = open_source(frame.assign(unit=np.arange(len(frame)) // 6))

    def sides(folding):
        split = set_apart(Recipe("late", folding=folding), source, None, 0.2, Compute())
        return [
            np.concatenate([b.column("unit") for b in rows.batches(["unit"])]) for rows in (split.train, split.test)
        ]

    train, test = sides(Folding(time="unit"))
    assert (train.max(), test.min(), len(test)) == (79, 80, 120)
    train, test = sides(Folding(key="unit"))
    assert len(test) > 30
    assert not set(train) & set(test)


def test_a_search_resumes_from_its_checkpoint(frame, caplog):
    def run(watcher=None):
        recipe, search = Recipe("late", params=QUICK), Search(trials=12)
        with searched(recipe, search, open_source(frame), compute=Compute(None, 2), watcher=watcher) as findings:
            return findings

    def interrupt(stage, done, total):
        if stage == "trials" and done >= 9:
            raise KeyboardInterrupt

    whole, heard = run(), []
    with pytest.raises(KeyboardInterrupt):
        run(interrupt)
    assert (
        run(lambda stage, done, total: heard.append(done) if stage == "trials" else None).as_json() == whole.as_json()
    )
    assert min(heard) >= 9
    assert "Resuming" in caplog.text


def test_a_job_tunes_once_for_the_same_rows(tmp_path):
    write_days(tmp_path, range(3))
    section = '[models.late.tune]\ntrials = 5\ntimeout = "1h"\nspace = { max_depth = "1..6" }\n'
    path = write_job(tmp_path, BY_KEY + section, params="n_estimators = 10")
    first, again = night(path), night(path)
    (result,), store = first.as_json()["models"], silvics.Store(tmp_path / "store")
    assert store.load("late:1").params["max_depth"] == result["search"]["picked"]["params"]["max_depth"]
    assert set(store.resolve("late:1").attachments) >= FILES
    assert "late:1: TPE search, 5 trials" in render(first)
    assert (again.outcome, again.as_json()["models"][0]["search"]) == ("unchanged", result["search"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [("trails = 5", "models.late.tune: .* Did you mean 'trials'"), ("space = { depth = [1] }", "no parameter 'depth'")],
)
def test_a_jobs_search_is_checked_when_the_file_is_read(tmp_path, keys, message):
    with pytest.raises(silvics.InputError, match=message):
        read_job(write_job(tmp_path, f"[models.late.tune]\n{keys}\n"))
