"""Ensembles in jobs, and of the versions that jobs publish."""

import pytest
from nights import (
    BY_DATA,
    BY_KEY,
    BY_TIME,
    SMALL,
    day_of,
    edit_job,
    night,
    run_on,
    split_of,
    values_in,
    write_days,
    write_job,
)

import silvics
from silvics.cluster.compute import Compute
from silvics.ensembles.errors import InputError
from silvics.flows.candidates import Context
from silvics.flows.ensembles import candidates_of
from silvics.flows.job import read_job
from silvics.flows.summary import render

FOREST = '[models.forest]\nkind = "forest"\nparams = { n_estimators = 10, min_samples_leaf = 10 }\n'
BOTH = FOREST + '[ensembles.both]\nmethod = "best"\n'
FOUR_DAYS = BY_TIME.replace("1d", "4d")
RULES = {
    "random": "",
    "key": BY_KEY,
    "time": FOUR_DAYS + 'gap = "1d"\n',
    "data": BY_DATA,
}


def ensemble_of(path):
    job = read_job(path)
    return candidates_of(split_of(path), Context(job, run_on(0), job.open_store(), Compute(threads=1), print, print))[
        -1
    ]


@pytest.mark.parametrize("rule", RULES)
def test_selection_rows_are_apart_from_training_and_test_rows_by_the_jobs_rule(tmp_path, rule):
    write_days(tmp_path, range(8))
    write_days(tmp_path / "test", [20])
    ensemble = ensemble_of(write_job(tmp_path, BOTH + RULES[rule]))
    sides = (ensemble.split.train, ensemble.selection, ensemble.split.test)
    train, selection, test = (values_in(side, {"key": "customer", "time": "day"}.get(rule, "a")) for side in sides)
    assert selection and test and not (train & selection or train & test or selection & test)
    if rule == "time":
        assert [sorted(map(str, days))[-1] for days in (train, selection, test)] == [str(day_of(k)) for k in (2, 4, 7)]
        assert min(map(str, test)) == str(day_of(6))
    if rule == "data":
        write_days(tmp_path / "test", [19])
        assert selection < values_in(ensemble_of(tmp_path / "job.toml").selection, "a")


def test_a_job_publishes_scores_and_keeps_its_ensemble(tmp_path, store):
    write_days(tmp_path, range(5))
    scoring = '[scoring]\nmodel = "both"\npath = "feed"\noutput = "scores"\n'
    job = write_job(tmp_path, BOTH + scoring)
    outcome = night(job)
    late, forest, both = outcome.as_json()["models"]
    assert [member["test"] for member in both["lineup"]["members"]] == [m["metrics"]["test"] for m in (late, forest)]
    assert both["lineup"]["verdict"] in render(outcome) and outcome.scoring["version"] == "both:1"
    again = night(job).as_json()
    assert again["outcome"] == "unchanged" and again["models"][2]["lineup"] == both["lineup"]


@pytest.mark.parametrize("rule", ["key", "time", "data"])
def test_an_ensemble_goes_through_the_gate(tmp_path, store, rule):
    write_days(tmp_path, range(8))
    write_days(tmp_path / "test", [20])
    job = write_job(tmp_path, BOTH + RULES[rule] + '[gate]\naccept = "no-worse"\nmargin = 0.2\n')
    assert night(job).models[-1].decision.outcome == "promoted"
    write_days(tmp_path, [8])
    result = night(job, 1).models[-1]
    assert result.decision.figures["rows"] == result.version.tags["test"]["test_rows"]
    assert "both:1 on" in result.decision.reason


def test_a_refit_replaces_the_members_and_keeps_the_selection(tmp_path, store):
    write_days(tmp_path, range(8))
    night(write_job(tmp_path, BOTH.replace("best", "knora-union") + FOUR_DAYS + "refit = true\n"))
    members = store.load("both").predictor.members
    assert [member.fingerprint for member in members] == [store.resolve(n).fingerprint for n in ("late", "forest")]
    assert members[0].card.data.rows == 3200 and store.lineage("both")["holdout"]["cut_off"] == str(day_of(7))


@pytest.mark.parametrize("rule", ["random", "key", "time"])
def test_stored_versions_are_combined_on_the_rows_that_their_job_held_out(tmp_path, store, rule):
    write_days(tmp_path, range(8))
    holdout = FOUR_DAYS if rule == "time" else RULES[rule]
    held = night(write_job(tmp_path, FOREST + holdout)).models[0].version.tags["test"]["test_rows"]
    lineup = silvics.combine(["late", "forest"], tmp_path / "feed", store=store.url).plain.card.lineup
    assert lineup.selection_rows + lineup.test_rows == held

    job = write_job(tmp_path, '[ensembles.old]\nmembers = ["late:1", "forest:1"]\n' + holdout)
    edit_job(job, f"[models.late]\nparams = {{ {SMALL} }}\n", "")
    (result,) = night(job).models
    assert result.card.lineup.selection_rows + result.card.lineup.test_rows == held


def test_a_stored_member_that_may_know_the_held_out_rows_is_refused(tmp_path, store):
    write_days(tmp_path, range(4))
    night(write_job(tmp_path))
    write_days(tmp_path, [4])  # a random hold-out now falls on other rows
    with pytest.raises(InputError, match="late:1 may have trained on all of these rows"):
        silvics.combine(["late:1", store.load("late:1")], tmp_path / "feed" / f"day={day_of(1)}", store=store.url)
    outcome = night(write_job(tmp_path, '[ensembles.both]\nmembers = ["late", "late:1"]\n'))
    assert outcome.models[1].card.lineup.test_rows < outcome.models[0].version.tags["test"]["test_rows"] / 3


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("[ensembles.both]\n", "2 to 64 different models, not 1"),
        (FOREST + "[ensembles.late]\n", "both called 'late'"),
        (BOTH + '[ensembles.more]\nmembers = ["both", "late"]\n', "List its members"),
        (BOTH + "neighbours = 3\n", "ensembles.both: neighbours does not apply"),
        (BOTH + "member = []\n", "Did you mean 'members'"),
        (BOTH + "trials = 3\n", "No member of 'both' has trials"),
        (BOTH + BY_TIME, "cannot be halved by 'day'"),
        (BOTH.replace("best", "local-error"), "predict classes"),
    ],
)
def test_a_faulty_section_publishes_nothing(tmp_path, store, rest, message):
    write_days(tmp_path, range(3))
    with pytest.raises(InputError, match=message):
        night(write_job(tmp_path, rest))
    assert not store.names()


def test_a_tuned_member_brings_its_best_trials_even_from_the_store(tmp_path, store):
    write_days(tmp_path, range(4))
    tuned = '[models.tree]\nkind = "tree"\ntune = { method = "grid", pick = "best", space.max_depth = [1, 2, 3, 9] }\n'
    for method, count in (("best", 3), ("knora-union", 2)):
        section = f'[ensembles.top]\nmembers = ["tree"]\ntrials = {count}\nmethod = "{method}"\n'
        _, tree, top = night(write_job(tmp_path, tuned + section)).models
        first, *others = [member.name for member in top.card.lineup.members]
        assert (tree.version.version, first, len(others)) == (1, "tree", count - 1)
        assert len({member.card.params["max_depth"] for member in store.load("top").predictor.members}) == count
