import numpy as np
import pytest
from nights import BY_DATA, BY_KEY, BY_TIME, SMALL, day_of, edit_job, night, write_days, write_job

from silvics.flows import promotion
from silvics.flows.seen import declared
from silvics.flows.summary import render

WEAK = "n_estimators = 2, max_depth = 1, learning_rate = 0.1"
LENIENT = "[gate]\ngap_tolerance = 1.0\n"


def decision_of(path, number=0):
    return night(path, number).models[0].decision


def test_five_nights_on_a_sliding_window(tmp_path, store):
    window = "filter = \"day > '{date-3d}'\"\ndrop = ['day', 'customer']"
    scoring = '[scoring]\npath = "feed"\nfilter = "day == \'{date}\'"\noutput = "scores/{date}"'
    path = write_job(tmp_path, BY_TIME + LENIENT + scoring, data=window)

    def tonight(number, **options):
        write_days(tmp_path, [number], **options)
        found = night(path, number).as_json()
        return found["outcome"], found["scoring"]["version"], found["models"][0]

    write_days(tmp_path, [0], noise=0.9)
    write_days(tmp_path, [1])
    assert tonight(2)[:2] == ("promoted", "late:1")

    outcome, scorer, model = tonight(3)  # the noisy day has left the window
    assert (outcome, scorer, model["holder"], model["figures"]["rows"]) == ("promoted", "late:2", 1, 400)
    assert model["figures"]["value"] < model["figures"]["holder_value"] and model["figures"]["interval"][0] > 0

    write_days(tmp_path, [3], noise=1.0)  # a bad correction to yesterday's labels
    outcome, scorer, model = tonight(4)
    assert (outcome, scorer) == ("rejected", "late:2") and "worse than late:2" in model["reason"]

    write_days(tmp_path, [3])
    store.rollback("late", why="complaints")
    outcome, scorer, model = tonight(5)
    assert (outcome, scorer) == ("rejected", "late:1") and "A rollback holds" in model["reason"]

    store.release("late")
    assert tonight(6)[:2] == ("promoted", "late:5")
    assert night(path, 6).outcome == "unchanged"
    notes = [entry for entry in store.history("late") if entry.action == "note"]
    outcomes = ["promoted", "promoted", "rejected", "rejected", "promoted", "unchanged"]
    assert [note.details["outcome"] for note in notes] == outcomes and notes[2].details["figures"]["gain"] < 0
    assert [store.lineage(f"late:{k}")["holdout"]["cut_off"] for k in range(1, 6)] == [
        str(day_of(k)) for k in range(1, 6)
    ]


@pytest.fixture
def held(tmp_path):
    """A feed, and a weak first version that has the alias."""
    write_days(tmp_path, range(4))
    assert decision_of(write_job(tmp_path, BY_KEY + "[gate]", params=WEAK)).outcome == "promoted"
    return tmp_path


def test_the_first_version_needs_only_the_floors(tmp_path, store):
    write_days(tmp_path, range(2))
    scoring = '[scoring]\npath = "feed"\noutput = "scores"'
    outcome = night(write_job(tmp_path, BY_KEY + "[gate]\nfloors = { auc = 0.99, log_loss = 0.01 }\n" + scoring))
    assert outcome.outcome == "rejected" and outcome.models[0].decision.reason.count("misses the floor") == 2
    assert outcome.scoring is None and "passed the gate" in outcome.warnings[0]
    assert decision_of(tmp_path / "job.toml").outcome == "unchanged"
    assert decision_of(write_job(tmp_path, BY_KEY + "[gate]\nfloors = { auc = 0.8, loss = 0.6 }")).outcome == "promoted"
    assert len(store.versions("late")) == 1


def test_no_worse_accepts_an_equal_and_refuses_a_loser(held):
    assert decision_of(write_job(held, BY_KEY + LENIENT)).outcome == "promoted"
    equal = SMALL.replace("0.3", "0.3000001")
    assert "not clearly better" in decision_of(write_job(held, BY_KEY + LENIENT, params=equal)).reason
    routine = BY_KEY + LENIENT + 'accept = "no-worse"'
    assert decision_of(write_job(held, routine, params=equal)).outcome == "promoted"
    assert decision_of(write_job(held, routine, params=WEAK + ", max_bins = 9")).outcome == "rejected"


def test_a_better_model_is_refused_if_its_gap_has_widened(held):
    overfit = "n_estimators = 30, max_depth = 8, learning_rate = 0.1, min_samples_leaf = 1"
    decision = decision_of(write_job(held, BY_KEY + "[gate]", params=overfit))
    assert decision.outcome == "rejected" and "has widened" in decision.reason and decision.figures["interval"][0] > 0
    assert decision_of(write_job(held, BY_KEY + LENIENT, params=overfit)).outcome == "promoted"


def test_a_column_that_turns_up_must_be_named(held):
    write_days(held, range(4), refund=np.arange(400.0))
    decision = decision_of(write_job(held, BY_KEY + LENIENT))
    assert decision.outcome == "rejected" and "uses 'refund', which late:1 does not" in decision.reason
    assert decision_of(write_job(held, BY_KEY + LENIENT + 'new_columns = ["refund"]')).outcome == "promoted"


def test_only_rows_that_neither_trained_on_are_compared(tmp_path):
    write_days(tmp_path, range(6))
    rule = '[holdout]\nby = "time"\ncolumn = "day"\nlast = "3d"\ngap = "1d"\nrefit = true\n' + LENIENT
    night(write_job(tmp_path, rule, params=WEAK))
    path = write_job(tmp_path, rule)
    write_days(tmp_path, [6])
    assert "The 0 test rows that late:1 did not train on are too few" in decision_of(path).reason
    write_days(tmp_path, [7])
    result = night(path).as_json()["models"][0]
    assert (result["outcome"], result["test_rows"], result["figures"]["rows"]) == ("promoted", 1200, 400)


def test_a_change_of_rule_compares_on_what_both_rules_hold_out(held):
    result = night(write_job(held, BY_TIME + LENIENT, data='drop = ["customer"]')).as_json()["models"][0]
    assert result["outcome"] == "promoted" and result["test_rows"] == 400 and 50 < result["figures"]["rows"] < 110


def test_a_holder_with_no_rule_cannot_be_beaten_until_it_declares_one(held, store):
    model = store.load("late:1")
    store.promote("late", store.publish("late", model))
    assert "cannot be compared" in decision_of(write_job(held, BY_KEY + LENIENT)).reason
    store.promote("late", store.publish("late", model, lineage={"holdout": declared(key="customer")}))
    assert decision_of(held / "job.toml").outcome == "promoted"


def test_separate_data_is_fair_only_if_the_holder_did_not_train_on_it(tmp_path):
    write_days(tmp_path, range(2))
    write_days(tmp_path / "test", [5])
    write_days(tmp_path / "more", [6, 7])
    rule = BY_DATA + LENIENT
    night(write_job(tmp_path, rule, params=WEAK))
    path = write_job(tmp_path, rule)
    assert decision_of(path).outcome == "promoted"
    edit_job(edit_job(path, '"feed"', '"more/feed"'), '"test/feed"', '"feed"')
    assert "cannot be compared" in decision_of(path).reason


def test_the_alias_moves_only_from_the_version_compared(held, store, monkeypatch):
    def overtaken(*arguments):
        store.promote("late", store.publish("late", store.load("late:1"), lineage=store.lineage("late:1")))
        return judge(*arguments)

    judge = promotion.judge
    with monkeypatch.context() as patch:
        patch.setattr(promotion, "judge", overtaken)
        decision = decision_of(write_job(held, BY_KEY + LENIENT))
    assert decision.outcome == "rejected" and store.resolve("late@production").version == 3
    assert decision_of(held / "job.toml").holder == 3 and store.resolve("late@production").version == 2


def test_a_version_that_was_rolled_back_does_not_return_by_itself(held, store):
    assert decision_of(write_job(held, BY_KEY + LENIENT)).outcome == "promoted"
    store.rollback("late")
    store.release("late")
    assert decision_of(held / "job.toml").outcome == "unchanged"
    assert store.resolve("late@production").version == 1


def test_a_rejection_leads_on_to_the_rejected_version_and_its_holder(held):
    rest = BY_KEY + '[gate]\nfloors = { auc = 0.999 }\n[scoring]\npath = "feed"\noutput = "scores"'
    text = render(night(write_job(held, rest)))
    assert all(
        f"silvics {words}" in text for words in ("models show late:2", "models compare late:1 late:2", "score late:1")
    )
