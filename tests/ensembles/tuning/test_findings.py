import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from silvics.ensembles.tuning.findings import Findings, Rule, Score, Trial
from silvics.reports.search import search_text
from silvics.reports.search_plots import zone_bounds

AUC = Rule("auc", 0.02)


def findings_of(*pairs, rule=AUC, error=0.005, pruned=()):
    trials = [Trial(n, {"max_depth": n + 1}, (Score(*pair, error),), n in pruned) for n, pair in enumerate(pairs)]
    return Findings("tpe", None, {"subsample": 0.5}, rule, tuple(trials))


def zones(findings):
    return [findings.zone(trial) for trial in findings.trials]


def test_an_honest_score_is_preferred_to_a_higher_one_that_overfits():
    found = findings_of((0.66, 0.65), (0.75, 0.75), (0.81, 0.76), (0.755, 0.745))
    assert (found.picked.number, found.top.number, found.difference) == (1, 2, pytest.approx(0.01))
    assert zones(found) == ["underfit", "sweet spot", "overfit", "sweet spot"]
    assert "The top scorer, trial 2, validates 0.0100 better" in search_text(found)
    assert found.params(found.picked) == {"subsample": 0.5, "max_depth": 2}


def test_one_setting_picks_the_top_scorer():
    found = findings_of((0.75, 0.75), (0.81, 0.76), rule=Rule("auc", 0.02, pick="best"))
    assert found.picked.number == 1
    assert zones(found) == ["sweet spot", "overfit"]
    assert "although it overfits" in search_text(found)


def test_a_gap_that_noise_explains_is_allowed():
    assert findings_of((0.75, 0.75), (0.81, 0.76), error=0.03).picked.number == 1


def test_a_loss_runs_the_other_way():
    found = findings_of((9.0, 9.1), (5.0, 5.1), (2.0, 4.8), rule=Rule("rmse", 0.2), error=0.05)
    assert (found.picked.number, found.top.number) == (1, 2)
    assert zones(found) == ["underfit", "sweet spot", "overfit"]


def test_it_is_said_when_no_trial_qualifies():
    found = findings_of((0.99, 0.78), (0.82, 0.76), (0.74, 0.69))
    assert (found.sweet_spot, found.picked.number, found.as_json()["qualified"]) == (None, 1, False)
    assert set(zones(found)) == {"overfit"}
    assert "No trial qualifies" in search_text(found)


def test_a_forest_is_judged_by_its_validation_score_alone():
    found = findings_of((0.75, 0.74), (0.95, 0.80), (1.0, 0.77), (1.0, 0.795), rule=Rule("auc", 0.02, averaged=True))
    assert found.picked is found.top is found.trials[1]
    assert zones(found) == ["underfit", "sweet spot", "overfit", "sweet spot"]


def after_untuned(*pairs):
    """The first pair is the untuned trial's."""
    found = findings_of(*pairs)
    trials = (replace(found.trials[0], params={}), *found.trials[1:])
    return replace(found, rule=found.rule.widened(trials), trials=trials)


@pytest.mark.parametrize(
    ("pairs", "picked", "untuned_gap"),
    [
        ([(0.85, 0.74), (0.75, 0.75), (0.81, 0.76)], 1, None),  # the honest score is no loss against not tuning
        ([(0.90, 0.80), (0.75, 0.75), (0.88, 0.81), (0.99, 0.82)], 2, 0.1),
        ([(0.90, 0.80), (0.75, 0.75), (0.88, 0.801)], 0, 0.1),  # a lead that chance explains
        ([(0.90, 0.80), (0.75, 0.75)], 0, 0.1),
    ],
)
def test_the_pick_never_validates_worse_than_the_untuned_settings(pairs, picked, untuned_gap):
    found = after_untuned(*pairs)
    assert (found.picked.number, found.rule.untuned_gap) == (picked, pytest.approx(untuned_gap))
    assert found.zone(found.picked) == "sweet spot"
    assert ("their gap of 0.1000 is allowed" in search_text(found)) == (untuned_gap is not None)
    assert Findings.from_json(json.loads(json.dumps(found.as_json()))) == found


def test_a_pruned_trial_is_never_picked():
    found = findings_of((0.7, 0.7), (0.8, 0.8), (0.75, 0.75), pruned=[1])
    assert [number for number, _ in found.best(5)] == [2, 0]
    assert found.picked.number == 2


scores = st.floats(0.5, 1)


@given(st.lists(st.tuples(scores, scores), min_size=1, max_size=12), st.booleans())
def test_the_pick_is_the_best_within_tolerance_and_survives_json(pairs, averaged):
    found = findings_of(*pairs, rule=Rule("auc", 0.02, averaged))
    allowed = [valid for train, valid in pairs if averaged or train - valid <= 0.02 + 1.645 * 0.005]
    if allowed:
        assert (found.picked.score.valid, found.zone(found.picked)) == (max(allowed), "sweet spot")
    assert Findings.from_json(json.loads(json.dumps(found.as_json()))) == found


def test_the_shaded_runs_follow_most_trials_and_hold_the_pick():
    u, s, o = "underfit", "sweet spot", "overfit"
    assert zone_bounds([u, u, o, u, s, s, o, s, s, o, o], 5) == [0, 4, 9, 11]
    assert zone_bounds([o, o, s, o, o], 2)[2] == 3
    assert zone_bounds([u, o, o], None) == [0, 1, 1, 3]
