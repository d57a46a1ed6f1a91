import pytest

from silvics.ensembles.errors import InputError
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.settings import LEARNERS, settings_for
from silvics.ensembles.tuning import agenda
from silvics.ensembles.tuning.agenda import Agenda
from silvics.ensembles.tuning.proposals import propose
from silvics.ensembles.tuning.search import search_for
from silvics.ensembles.tuning.space import Range


def agenda_of(kind="boosting", params=None, rows=10_000, **options):
    return Agenda(Recipe("y", kind, params or {}), search_for(options), rows)


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("rows", [1, 5000, 50_000_000])
def test_every_learner_has_a_space_of_valid_settings(kind, rows):
    space = agenda_of(kind, rows=rows).space
    for params in propose("random", space, 0, [], 5):
        assert params.items() <= settings_for(kind, params).model_dump().items()
        assert params.keys() == space.keys() != set()


def test_a_set_parameter_leaves_the_space():
    assert "learning_rate" not in agenda_of(params={"learning_rate": 0.1}).space


def test_ranges_take_their_parameters_type_and_go_by_logarithm_when_wide():
    given = {"max_depth": "2..8", "l2_regularization": "1..100", "subsample": {"low": 0.5, "high": 1, "log": True}}
    space = agenda_of(space=given).space
    assert space == {
        "max_depth": Range(2, 8),
        "l2_regularization": Range(1.0, 100.0, True),
        "subsample": Range(0.5, 1.0, True),
    }
    assert [space[name].whole for name in given] == [True, False, False]


@pytest.mark.parametrize("method", ["grid", "tpe"])
def test_a_small_space_of_choices_is_tried_once_through(method):
    plan = agenda_of(method=method, space={"max_depth": [2, None, 2, 4], "max_features": [1, 1.0, "sqrt"]})
    first = propose(plan.method, plan.space, 0, [], 4)
    rest = propose(plan.method, plan.space, 0, [(params, 0.0) for params in first], 5)
    assert plan.count == len({repr(params) for params in first + rest}) == 9


def test_a_grid_takes_four_values_of_a_range():
    assert agenda_of(method="grid", space={"learning_rate": "0.001..1"}).space == {
        "learning_rate": [0.001, 0.01, 0.1, 1]
    }
    assert agenda_of(method="grid").count == 1 + 64  # the untuned trial comes first


@pytest.mark.parametrize(("method", "batches"), [("tpe", 6), ("gp", 3)])
def test_a_model_of_the_results_closes_in_on_what_scores_well(method, batches):
    if method == "gp":
        pytest.importorskip("torch")
    space, past = {"x": Range(0.0, 1.0)}, []
    for batch in range(batches):
        past += [(params, -abs(params["x"] - 0.8)) for params in propose(method, space, batch, past, 8)]
    assert sum(value for _, value in past[-16:]) / 16 > sum(value for _, value in past[:8]) / 8 / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trails": 5}, "Did you mean 'trials'"),
        ({"trials": 0}, "'trials' cannot be 0"),
        ({"timeout": -1}, "'timeout' cannot be -1"),
        ({"metric": "acu"}, "no metric 'acu'"),
        ({"folds": 3, "method": "tpe"}, "by grid or at random"),
        ({"space": {}}, "nothing to search"),
        ({"space": {"max_dept": [1]}}, "Did you mean 'max_depth'"),
        ({"space": {"max_depth": []}}, "no range or list"),
        ({"space": {"max_depth": 3}}, "no range or list"),
        ({"space": {"max_depth": "8..2"}}, "two rising numbers"),
        ({"space": {"max_depth": "a..b"}}, "cannot be 'a'"),
        ({"space": {"subsample": "0.5..2"}}, "cannot be 2"),
        ({"space": {"min_gain": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"space": {"max_bins": [16, 255]}}, "binned once"),
        ({"space": {"loss": ["huber", "poisson"]}}, "cannot vary"),
        ({"space": {"max_depth": [2]}, "params": {"max_depth": 3}}, "both set and searched"),
        ({"params": {"device": "cuda"}}, "native engine"),
        ({"params": {"early_stopping": True}}, "do not stop early"),
        ({"method": "grid", "space": dict.fromkeys(["max_depth", "max_cuts"], range(1, 200))}, "39,601 points"),
    ],
)
def test_a_wrong_search_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        agenda_of(**options)


def test_gaussian_processes_name_what_to_install(monkeypatch):
    monkeypatch.setattr(agenda, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install torch"):
        agenda_of(method="gp")
