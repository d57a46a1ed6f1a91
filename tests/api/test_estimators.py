import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import silvics
from silvics import estimators
from silvics.estimators.families import Boosted

Boosting = silvics.GradientBoostingClassifier
CLASS_WEIGHTS = "check_class_weight_classifiers"
WEIGHTS_AS_REPEATS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]


def expected_failures(estimator):
    reasons = {}
    if isinstance(estimator, silvics.AdaBoostClassifier):
        reasons[CLASS_WEIGHTS] = "Reweighting towards mistakes undoes extreme class weights."
    elif isinstance(estimator, silvics.AdaBoostRegressor):
        reasons |= dict.fromkeys(WEIGHTS_AS_REPEATS, "Sums are in fixed point, so leaves agree to 1e-7 and not 1e-9.")
    elif not isinstance(estimator, Boosted):
        reasons[CLASS_WEIGHTS] = "A pure leaf ignores weights. The check needs min_weight_fraction_leaf to avoid them."
    if getattr(estimator, "bootstrap", False):
        reasons |= dict.fromkeys(WEIGHTS_AS_REPEATS, "Repeating a row changes which rows are drawn.")
    return reasons


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 12)) * (rng.random((400, 12)) < 0.6)
    return X, np.where(X[:, 10] + X[:, 2] / 2 + rng.normal(size=400) / 5 > 0, "yes", "no")


@pytest.mark.filterwarnings("ignore:Column .* looks like a copy")
@pytest.mark.parametrize("name", estimators.__all__)
def test_scikit_learns_checks(name):
    estimator = getattr(silvics, name)(n_jobs=1)
    if "n_estimators" in estimator.get_params():
        estimator.set_params(n_estimators=10)
    if name.startswith("Gradient"):
        estimator.set_params(learning_rate=0.3)
    results = check_estimator(
        estimator, expected_failed_checks=expected_failures(estimator), on_fail=None, on_skip=None
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_an_estimator_makes_the_model_that_train_makes(frame):
    X = frame.drop(columns="late")
    fitted = Boosting(n_estimators=5, categorical_features=[1]).fit(X, frame.late)
    assert fitted.model_.fingerprint == (
        silvics.train(frame, "late", params={"n_estimators": 5}, categorical="count").fingerprint
    )
    assert list(fitted.feature_names_in_) == list(X.columns) and fitted.classes_.dtype == bool
    for same in (frame.iloc[:, ::-1], X.set_axis(range(5), axis=1), X.to_numpy()):
        np.testing.assert_array_equal(fitted.predict_proba(same), fitted.predict_proba(X))


def test_containers_give_one_model(table):
    X, y = table
    names = [f"x{position}" for position in range(12)]
    named = pd.DataFrame(X, columns=names)
    containers = [X, np.asfortranarray(X), X.tolist(), sparse.csc_matrix(X), pd.DataFrame(X), named]
    fits = [Boosting(n_estimators=5).fit(data, y) for data in [*containers, pa.table(named), pl.from_pandas(named)]]
    for fitted in fits:
        np.testing.assert_array_equal(fitted.predict_proba(X), fits[0].predict_proba(X))
        np.testing.assert_array_equal(fitted.predict_proba(named), fits[0].predict_proba(X))
        assert fitted.feature_importances_.argmax() == 10 and fitted.feature_importances_.sum() == pytest.approx(1)


def test_a_column_may_be_called_target(table):
    X, y = pd.DataFrame({"target": table[0][:, 10], "sample_weight": 1.0}), table[1]
    assert silvics.DecisionTreeClassifier(max_depth=2).fit(X, y, np.ones(400)).score(X, y) > 0.7


def test_an_eval_set_stops_training(table):
    X, y = table
    stopped = Boosting(n_estimators=500, learning_rate=0.5, n_iter_no_change=5)
    assert stopped.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])]).n_iter_ < 200


def test_rows_for_stopping_and_measuring_may_still_hold_their_target(frame):
    X = frame.drop(columns="late")
    fitted = Boosting(n_estimators=3).fit(X, frame.late, eval_set=(frame, frame.late))
    expected = fitted.staged_metrics(X, frame.late).together
    np.testing.assert_array_equal(fitted.staged_metrics(pa.table(frame), frame.late).together, expected)


def test_a_warm_start_adds_the_missing_rounds(table):
    fitted = Boosting(n_estimators=4, warm_start=True).fit(*table)
    before = fitted.predict_proba(table[0])
    assert fitted.set_params(n_estimators=7).fit(*table).fit(*table).n_estimators_ == 7
    np.testing.assert_allclose(list(fitted.staged_predict_proba(table[0]))[3], before)
    with pytest.raises(ValueError, match="at least 7"):
        fitted.set_params(n_estimators=2).fit(*table)


def test_an_offset_scales_a_rate(table):
    X, exposure = table[0], np.linspace(1, 9, 400)
    fitted = silvics.GradientBoostingRegressor(loss="poisson", n_estimators=3).fit(X, exposure, offset=np.log(exposure))
    np.testing.assert_allclose(fitted.predict(X, offset=np.log(2 * exposure)), 2 * exposure, rtol=1e-3)


@pytest.mark.parametrize("kind", [Boosting, silvics.RandomForestClassifier, silvics.AdaBoostClassifier])
def test_stages_end_at_the_whole_model(table, kind):
    (X, y), weights = table, np.arange(400.0)
    fitted = kind(n_estimators=6).fit(X, y)
    staged = list(fitted.staged_predict(X))
    assert len(staged) == fitted.n_estimators_ == 6 and (staged[-1] == fitted.predict(X)).all()
    expected = log_loss(y, fitted.predict_proba(X), sample_weight=weights)
    assert fitted.staged_metrics(X, y, weights).together[-1] == pytest.approx(expected)


def test_the_out_of_bag_score_is_there_when_asked_for(table):
    forest = silvics.RandomForestClassifier(n_estimators=30)
    assert not hasattr(forest, "oob_score_") and not hasattr(forest.fit(*table), "oob_score_")
    assert 0.7 < forest.set_params(oob_score=True).fit(*table).oob_score_ < forest.score(*table)


def test_a_wrong_parameter_is_named():
    with pytest.raises(TypeError, match="l2_regularization"):
        Boosting(reg_lambda=1)
    with pytest.raises(TypeError, match="GradientBoostingClassifier takes its parameters by name"):
        Boosting(100)
    for needless in ("tree_method", "enable_categorical", "verbose"):
        with pytest.raises(TypeError, match="Leave it out"):
            Boosting(**{needless: True})
    assert clone(Boosting(max_depth=3)).get_params()["max_depth"] == 3


def test_pipelines_and_searches(table):
    pipeline = make_pipeline(StandardScaler(), Boosting(learning_rate=0.2, max_depth=2))
    search = GridSearchCV(pipeline, {"gradientboostingclassifier__n_estimators": [1, 30]}, cv=2, scoring="neg_log_loss")
    assert list(search.fit(*table).best_params_.values()) == [30]


def test_dask_arrays_fit_and_parallel_post_fit(table, cluster):
    import dask.array as da
    from dask_ml.wrappers import ParallelPostFit

    X, y = table[0], (table[1] == "yes").astype(int)
    wrapped, lazy = ParallelPostFit(Boosting(n_estimators=5)).fit(X, y), da.from_array(X, (150, 12))
    np.testing.assert_array_equal(wrapped.predict_proba(lazy).compute(scheduler="threads"), wrapped.predict_proba(X))
    there = Boosting(n_estimators=5).fit(lazy, da.from_array(y, 90), client=cluster.client)
    assert there.model_.fingerprint == wrapped.estimator.model_.fingerprint
