import numpy as np
import pandas as pd
import pytest
import sites
from fits import mixed
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

from silvics.cluster.sources import open_source
from silvics.ensembles.encoding.design import design
from silvics.ensembles.encoding.folds import HELD_BACK
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Folding, Recipe
from silvics.ensembles.tuning import program
from silvics.ensembles.tuning.agenda import Agenda
from silvics.ensembles.tuning.search import search_for
from silvics.ensembles.tuning.splits import splits_of

X, TARGETS = mixed(1500)
QUICK = {"n_estimators": 12}


def source_of(target="flag", x=X):
    return open_source(x, beside={"y": np.asarray(TARGETS[target])})


def search(source, kind="boosting", params=QUICK, *, recipe=None, layout=None, **options):
    agenda = Agenda(Recipe("y", kind, params, **(recipe or {})), search_for(options), source.rows)
    return agenda.findings(sites.run(program.Tuning(agenda, Fit(agenda.recipe, source)), [source], **(layout or {})))


def results(findings):
    return [(trial.number, trial.params, trial.steps, trial.pruned) for trial in findings.trials]


@pytest.mark.parametrize(
    ("kind", "target", "params"),
    [
        ("boosting", "flag", QUICK),
        ("boosting", "amount", {"learning_rate": 0.5, "max_leaf_nodes": 4}),  # the untuned trial counts its rounds
        ("boosting", "grade", {"n_estimators": 6}),
        ("forest", "amount", {"n_estimators": 6}),
    ],
)
def test_the_result_and_the_pruning_are_the_same_however_trials_are_spread(kind, target, params, monkeypatch):
    def run(**layout):
        return results(search(source_of(target), kind, params, trials=14, layout=layout))

    alone = run()
    assert {pruned for *_, pruned in alone} == {False, True}
    assert run(participants=3, pieces=2, threads=2) == alone
    monkeypatch.setattr(program, "SMALL_CELLS", 0)
    assert run(participants=2) == alone


@pytest.mark.parametrize(
    ("kind", "params"), [("adaboost", QUICK), ("tree", {}), ("extra-trees", QUICK), ("linear", {})]
)
def test_every_kind_is_searched_on_sparse_rows(kind, params, monkeypatch):
    source = source_of(x=csr_array(X.drop(columns=["few", "many"]).fillna(0).to_numpy()))
    found = search(source, kind, params, trials=3, layout={"participants": 2})
    assert found.top.score.train > 0.55
    monkeypatch.setattr(program, "SMALL_CELLS", 0)
    assert results(search(source, kind, params, trials=3, layout={"participants": 3})) == results(found)


@pytest.mark.parametrize("kind", ["boosting", "adaboost", "tree"])
def test_scores_are_those_of_a_model_trained_without_the_validation_rows(kind):
    x = X[["a", "b", "few"]].round(1).assign(w=1 + np.arange(len(X)) % 3)  # few values, so the bins are the same
    source, y, params = source_of(x=x), np.asarray(TARGETS["flag"]), {} if kind == "tree" else QUICK
    params = params | ({"l2_regularization": 1.0, "min_hessian_leaf": 0.001} if kind == "boosting" else {})
    found = search(source, kind, params, recipe={"weight": "w"}, space={"max_depth": [3]})
    recipe = Recipe("y", kind, found.params(found.picked), weight="w")
    (batch,) = source.batches(source.schema.names)
    folds = sites.run(Fit(recipe, source).table, [source])["encoding"].folds
    held = folds.of_rows(batch, np.arange(len(x))) == HELD_BACK
    model = sites.fit(recipe, source_of(x=x.assign(w=x.w * ~held)))
    scores = model.predict(batch)[:, 1]
    expected = [roc_auc_score(y[rows], scores[rows], sample_weight=x.w[rows]) for rows in (~held, held)]
    assert [found.picked.score.train, found.picked.score.valid] == pytest.approx(expected, abs=1e-3)
    assert 0.02 < found.picked.score.error < 0.06


def test_a_grid_of_the_learners_own_space_follows_the_untuned_trial():
    found = search(source_of(), "tree", {}, method="grid")
    assert found.trials[0].untuned
    assert len({repr(trial.params) for trial in found.trials}) == len(found.trials) == 1 + 4 * 4


def test_gaussian_processes_search_alike_however_trials_are_spread():
    pytest.importorskip("torch")
    options = {"method": "gp", "trials": 11, "space": {"max_depth": "1..8", "criterion": ["gini", "entropy"]}}
    found = search(source_of(), "tree", {}, **options)
    assert (found.method, len(found.trials)) == ("gp", 11)
    assert results(search(source_of(), "tree", {}, layout={"participants": 2}, **options)) == results(found)


def test_class_weights_steer_training_but_not_the_score():
    options = {"space": {"max_depth": [1]}, "metric": "accuracy"}
    found = search(source_of(), params=QUICK | {"class_weight": {True: 1000.0}}, **options)
    assert found.picked.score.train == pytest.approx(np.mean(TARGETS["flag"]), abs=0.02)


def test_the_rows_are_read_as_often_for_many_trials_as_for_one():
    def passes(trials):
        source, calls = source_of(), []

        class Counted:
            schema, rows, origin = source.schema, source.rows, source.origin

            def slice(self, start, stop):
                return self

            def batches(self, columns):
                calls.append(columns)
                return source.batches(columns)

        search(Counted(), trials=trials)
        return len(calls)

    assert passes(10) == passes(1) <= 3


def test_an_interrupted_search_goes_on_to_the_same_result():
    whole, journal = search(source_of(), trials=14), {}
    with pytest.raises(sites.Interrupted):
        search(source_of(), trials=14, layout={"journal": journal, "stop_at": 13})
    done = {key: value for key, value in journal.items() if key.startswith("trial")}
    assert len(done) == 10
    assert results(search(source_of(), trials=14, layout={"journal": journal, "participants": 2})) == results(whole)
    assert all(journal[key] is trial for key, trial in done.items())


@pytest.mark.parametrize("cells", [0, program.SMALL_CELLS])
def test_a_spent_budget_of_time_leaves_one_whole_trial(cells, monkeypatch):
    monkeypatch.setattr(program, "SMALL_CELLS", cells)
    found = search(source_of(), timeout=1e-9, layout={"participants": 2})
    assert (len(found.trials), found.picked.pruned) == (1, False)


def grouped(rows=1500):
    """Each group has one label, which only its own mark gives away."""
    rng = np.random.default_rng(0)
    group = np.sort(rng.integers(0, 100, rows))
    return pd.DataFrame({"group": group, "mark": rng.normal(size=100)[group], "y": rng.random(100)[group] < 0.5})


@pytest.mark.parametrize("folding", [Folding(key="group"), Folding(time="group")])
def test_validation_follows_the_key_or_time_rule(folding):
    def valid(folding):
        recipe = {"folding": folding, "features": ("mark",)}
        return search(open_source(grouped()), "tree", {}, recipe=recipe, space={"max_depth": [30]}).top.score.valid

    assert valid(Folding()) > 0.99
    assert valid(folding) < 0.8


def folds_of(folding, count=4):
    source, frame = open_source(grouped()), grouped()
    fit, found = Fit(Recipe("y", folding=folding), source), []
    sites.run(lambda site: found.append(design(site, fit.recipe, fit.plan, fit.rows)[0]), [source])
    return [(frame.iloc[a], frame.iloc[b]) for a, b in splits_of(source, fit.plan, found[0], count).pairs]


def test_k_folds_keep_classes_even_keys_whole_and_time_in_order():
    assert np.ptp([valid.y.sum() for _, valid in folds_of(Folding())]) <= 1
    by_key = folds_of(Folding(key="group"))
    assert sum(len(valid) for _, valid in by_key) == 1500
    assert not any(set(train.group) & set(valid.group) for train, valid in by_key)
    assert [valid.group.min() - train.group.max() for train, valid in folds_of(Folding(time="group", gap=3))] == [4] * 4
    with pytest.raises(InputError, match="too few rows, keys or times"):
        folds_of(Folding(time="group", gap=50))


def test_rows_that_cannot_be_measured_are_refused():
    frame = pd.DataFrame({"t": np.arange(200), "y": np.arange(200) < 20})
    with pytest.raises(InputError, match="cannot measure auc"):
        search(open_source(frame), recipe={"folding": Folding(time="t")}, trials=2)
