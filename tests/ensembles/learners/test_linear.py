from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sites import fit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from silvics.cluster.sources import open_source
from silvics.ensembles import records
from silvics.ensembles.learners import linear
from silvics.ensembles.recipe import Recipe


def trained(frame, participants=1, params=None, **options):
    return fit(Recipe("y", "linear", params or {}, **options), open_source(frame), participants)


def predict(model, data):
    return np.concatenate([model.predict(batch) for batch in open_source(data, like=model).batches(model.inputs)])


def numbers(rows=500):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    return pd.DataFrame(x * [1, 1e-6, 1e3] + [0, 0, 1.7e9], columns=list("abc")), x @ [1, -2, 0.5] + rng.normal(
        size=rows
    )


def test_regression_is_ridge_on_standardised_columns():
    x, y = numbers()
    weights = np.arange(500) % 3 + 1
    model = records.loads(
        records.dumps(trained(x.assign(y=y, w=weights), params={"l2_regularization": 30}, weight="w"))
    )
    scaled = StandardScaler().fit(x, sample_weight=weights).transform(x)
    assert predict(model, x) == pytest.approx(Ridge(30).fit(scaled, y, weights).predict(scaled), abs=1e-6)


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_classes_are_logistic_regression(cuts):
    x, margin = numbers()
    y, scaled = np.digitize(margin, cuts), StandardScaler().fit_transform(x)
    expected = LogisticRegression(tol=1e-8).fit(scaled, y).predict_proba(scaled)
    assert predict(trained(x.assign(y=y), task="classification"), x) == pytest.approx(expected, abs=1e-3)


def test_categories_nulls_and_infinities():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.choice([0, 1, 2, np.nan], 900), "c": rng.choice(["a", "b", "c"], 900)})
    y = frame.x.fillna(10) + frame.c.map({"a": 0, "b": 5, "c": 1})
    model = trained(frame.assign(y=y), params={"l2_regularization": 1e-6}, task="regression")
    assert predict(model, frame) == pytest.approx(y, abs=1e-4)
    odd = pd.DataFrame({"x": [np.inf, -np.inf, 4, 0, 0], "c": ["a", "a", "a", "new", None]})
    assert predict(model, odd) == pytest.approx([2, 0, 4, 2, 2], abs=1e-3)


def test_a_first_null_counts_as_the_mean():
    x = np.arange(100.0)
    assert predict(trained(pd.DataFrame({"x": x, "y": 2 * x})), pd.DataFrame({"x": [np.nan]})) == pytest.approx(99)


def test_sparse_and_dense_input_agree():
    x = sparse.random_array((300, 20), density=0.1, format="csr", rng=0)
    y = x @ np.arange(20.0)
    models = [fit(Recipe("y", "linear"), open_source(form, beside={"y": y})) for form in (x, x.toarray())]
    assert predict(models[0], x) == pytest.approx(predict(models[1], x.toarray()), abs=1e-9)
    assert predict(models[0], x) == pytest.approx(y, abs=0.7)


def test_the_sample_is_bounded_keeps_a_rare_class_and_is_the_same_anywhere(monkeypatch):
    monkeypatch.setattr(linear, "MOST_ROWS", 400)
    x, margin = numbers(5000)
    frame = x.assign(y=margin > 5)
    model = trained(frame)
    assert "Fitted on a sample" in model.card.notes[0] and 340 < int(model.card.notes[0].split()[5]) < 460
    assert predict(model, x)[:, 1].mean() == pytest.approx(frame.y.mean(), rel=0.25)
    assert trained(frame, participants=3).fingerprint == model.fingerprint


def test_coefficients_of_another_shape_are_refused():
    x, y = numbers()
    model = trained(x.assign(y=y))
    with pytest.raises(ValueError, match="do not suit"):
        replace(model, predictor=replace(model.predictor, coefficients=model.predictor.coefficients[:-1]))
