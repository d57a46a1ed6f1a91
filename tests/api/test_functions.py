import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import silvics


@pytest.fixture
def model(frame):
    return silvics.train(frame, target="late", params={"n_estimators": 20})


def test_every_public_name_resolves():
    assert all(getattr(silvics, name).__name__ == name for name in silvics.__all__)
    assert not hasattr(silvics, "absent")


def test_predictions_do_not_depend_on_the_container(model, frame, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    expected = model.predict_proba(frame)
    unnamed = frame.drop(columns="late").to_numpy()
    for data in (frame.iloc[:, ::-1], pa.table(frame), pl.from_pandas(frame), tmp_path / "rows.parquet", unnamed):
        np.testing.assert_array_equal(model.predict_proba(data), expected)
    for row in (frame.iloc[[7]], frame.iloc[7]):
        np.testing.assert_array_equal(model.predict_proba(row), expected[[7]])
    np.testing.assert_array_equal(model.predict(frame), np.array(model.classes)[expected.argmax(axis=1)])
    assert model.predict_proba(frame[:0]).shape == (0, 2) and model.predict(frame[:0]).shape == (0,)


def test_a_model_describes_measures_and_encodes(model, frame):
    assert model.fingerprint in repr(model.describe()) and "train" not in model.metrics
    evaluation = model.evaluate(frame)
    assert evaluation["accuracy"] == pytest.approx((model.predict(frame) == frame.late).mean())
    assert "95% interval" in repr(evaluation) and "The positive class is True." in repr(evaluation)
    assert model.stages(frame).together[-1] == pytest.approx(evaluation["log_loss"])
    pd.testing.assert_series_equal(model.encode(frame[5:])["size"], frame["size"][5:])


def test_an_evaluation_takes_a_metric_as_everything_else_names_one(model, frame):
    evaluation = model.evaluate(frame[frame.late])
    assert evaluation["loss"] == evaluation.metrics["log_loss"]
    with pytest.raises(silvics.InputError, match="Did you mean 'log_loss'"):
        evaluation["logloss"]
    with pytest.raises(silvics.InputError, match="too alike, to measure auc"):
        evaluation["auc"]


def test_a_model_survives_the_store_and_pickle(model, frame, tmp_path):
    store = silvics.Store(tmp_path)
    store.promote("late", store.publish("late", model))
    for copy in (store.load("late@production"), pickle.loads(pickle.dumps(model))):
        assert copy.fingerprint == model.fingerprint
        np.testing.assert_array_equal(copy.predict_proba(frame), model.predict_proba(frame))
    scored = silvics.score("late@production", frame, tmp_path / "scores", keep="shop", store=store)
    assert (scored.version, scored.rows) == ("late:1", 600)
    assert pd.read_parquet(tmp_path / "scores").prediction.tolist() == model.predict(frame).tolist()


def test_a_copy_of_the_target_gets_a_warning(frame):
    with pytest.warns(UserWarning, match="'was late' looks like a copy"):
        silvics.train(frame.assign(**{"was late": frame.late * 2}), "late", params={"n_estimators": 2})


def test_a_copy_of_the_target_gets_a_warning_from_an_estimator(frame):
    with pytest.warns(UserWarning, match="looks like a copy.*pass X without 'late'") as caught:
        silvics.GradientBoostingClassifier(n_estimators=2).fit(frame, frame.late)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("kind", "params"), [("forest", {}), ("boosting", {"early_stopping": False})])
def test_validation_rows_that_stop_nothing_are_measured(frame, kind, params):
    known, new, params = frame[:400], frame[400:], {"n_estimators": 3, **params}
    model = silvics.train(known, "late", kind, params, valid=new)
    assert model.fingerprint == silvics.train(known, "late", kind, params).fingerprint
    assert model.metrics["valid"] == model.evaluate(new).metrics


def test_mistakes_are_named(model, frame, tmp_path):
    for attempt, message in [
        (lambda: model.predict(frame.drop(columns="size")), "'size'"),
        (lambda: silvics.train(frame, frame.late), "estimators"),
        (lambda: silvics.train(frame, "late", task="classify"), "no task"),
        (lambda: silvics.train(frame, "late", drop=[0]), "named by text"),
        (lambda: silvics.train(frame, "late", drop=0), "named by text"),
        (lambda: silvics.train(frame, "late", drop="size,count"), "Give `drop` a list"),
        (lambda: silvics.train(frame, "late", weight=frame["count"]), "`weight` is the name of one column"),
        (lambda: silvics.train(frame, "late", key=["shop"]), "`key` is the name of one column"),
        (lambda: silvics.train(frame, "late", silvics.BaggingClassifier()), "name of a kind"),
        (lambda: silvics.train(frame, "late", params="max_depth=3"), "`params` is a dict"),
        (lambda: silvics.train(frame, "late", derived={"a": abs}), "expressions as text"),
        (lambda: silvics.train(frame, "late", reading={"separator": ";"}), "`reading` is a silvics.Reading"),
        (lambda: silvics.train(frame, "late", valid=(frame, frame.late)), "Give one table"),
        (lambda: silvics.train(frame, "colour", positive="red"), "one of two, but 'colour' has 4"),
        (lambda: silvics.train(frame.assign(w=frame.late * 1.0), "late", weight="w"), "with a weight above zero"),
        (lambda: silvics.BaggingRegressor().fit(frame[["size"]], frame.colour), "use a classifier"),
        (lambda: model.dependence(frame, ["size", "count"]), "`column` is text"),
        (lambda: silvics.train(frame, "size", "tree").predict_proba(frame), "no probabilities"),
        (lambda: silvics.Store(tmp_path).publish("late", silvics.BaggingRegressor()), "not a trained"),
    ]:
        with pytest.raises(silvics.InputError, match=message):
            attempt()
