"""Exported models against XGBoost and onnxruntime themselves."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import silvics
from silvics.ensembles.interchange.columns import _Bins, floor32, next32
from silvics.ensembles.trees.trees import LEAF

ODD_NAME = 'größe [m] <"2">\\'


def table(rows=1500, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            ODD_NAME: random.normal(size=rows),
            "sign": random.choice([-1.0, 1.0], rows),
            "serial": 2.0**40 + random.integers(0, 9, rows),
            "vast": random.choice([-np.inf, -1e300, 0, 1e-300, 1e300, np.inf], rows),
            "gappy": np.where(random.random(rows) < 0.3, np.nan, random.random(rows)),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 10**7, rows), "s"),
            "colour": random.choice(np.array([*"abcdefg", None]), rows),
            "shop": random.integers(0, 60, rows).astype(str),
        }
    )
    signal = frame[ODD_NAME] + frame.sign + frame.serial % 2 + frame.vast.rank(method="dense") % 2 + frame.gappy.isna()
    signal += frame.colour.isin([*"adg"]) + frame.shop.astype(int) % 2 + frame.when.dt.day_of_week / 4
    return frame, signal + random.normal(size=rows) / 2


TARGETS = {
    "number": lambda signal: signal + 9,
    "two": lambda signal: np.where(signal > 3, "high", "low"),
    "three": lambda signal: np.array([*"zxy"])[np.digitize(signal, [2, 4])],
}


def trained(kind, target="number", *, offset=None, **params):
    frame, signal = table()
    params = params if kind in ("tree", "linear") else {"n_estimators": 12} | params
    return silvics.train(frame.assign(y=TARGETS[target](signal)), target="y", model=kind, params=params, offset=offset)


def probes(model):
    """Fresh rows with unseen categories and nulls, and rows on and beside each threshold."""
    frame, random = table(900, seed=1)[0], np.random.default_rng(2)
    trees = getattr(model.plain.predictor, "trees", None)
    for index, feature in enumerate(model.plain.encoder.features):
        if trees and feature.role == "value" and feature.name != "when":
            edges = np.append(trees.thresholds[trees.features[trees.features != LEAF] == index], 0)
            near = [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), [np.inf, -np.inf]]
            frame.loc[:599, feature.name] = random.choice(np.concatenate(near), 600)
    frame.loc[::9, ["colour", "shop"]] = "new"
    return frame.mask(random.random(frame.shape) < 0.05)


def scores(model, frame):
    return model.predict(frame) if model.classes is None else model.predict_proba(frame)


def assert_xgboost_agrees(model, booster, frame):
    columns, ours = model.encode(frame), scores(model, frame)
    ours = ours[:, 1] if len(model.classes or ()) == 2 else ours
    tolerance = {"rtol": 1e-5, "atol": 0} if model.classes is None else {"rtol": 0, "atol": 1e-5}
    np.testing.assert_allclose(booster.predict(xgboost.DMatrix(columns)), ours, **tolerance)
    np.testing.assert_allclose(booster.inplace_predict(columns.to_numpy()), ours, **tolerance)
    alone = [booster.inplace_predict(model.encode(frame[row : row + 1])) for row in range(12)]
    np.testing.assert_allclose(np.concatenate(alone), ours[:12], **tolerance)


def assert_onnx_agrees(model, path, frame):
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, columns = onnxruntime.InferenceSession(path, options), model.encode(frame)
    assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == list(columns)
    for rows in (slice(None), *(slice(row, row + 1) for row in range(12))):
        (theirs,) = session.run(None, {"features": columns.to_numpy()[rows]})
        np.testing.assert_allclose(theirs, scores(model, frame[rows]), rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("kind", "target", "params"),
    [
        *((kind, target, {}) for kind in ("boosting", "forest", "tree") for target in TARGETS),
        *(("boosting", "number", {"loss": loss}) for loss in ("poisson", "gamma", "tweedie", "quantile")),
        ("boosting", "two", {"min_gain": 1e9}),
        ("extra-trees", "number", {}),
        ("bagging", "three", {"voting": "hard"}),
        ("adaboost", "two", {}),
        ("adaboost", "three", {}),
    ],
)
def test_both_formats_score_as_we_do(kind, target, params, tmp_path):
    frame = probes(model := trained(kind, target, **params))
    assert_xgboost_agrees(model, model.to_xgboost(), frame)
    assert_onnx_agrees(model, tmp_path / "model.onnx", frame)


@pytest.mark.parametrize("missing_left", [(False, True), (True, False), (True, True)])
def test_a_chain_of_sets_keeps_each_side_for_missing_values(missing_left, tmp_path):
    plain = trained("tree", max_depth=1).plain
    colour = [feature.name for feature in plain.encoder.features].index("colour")
    chain = replace(
        plain.predictor.trees,
        sizes=np.array([5], np.int32),
        features=np.array([colour, LEAF, colour, LEAF, LEAF], np.int32),
        thresholds=np.full(2, np.nan),
        missing_left=np.array(missing_left),
        category_sets=np.array([[0b100], [0b11010]], np.uint8),
        values=np.array([[0.0], [0.0], [1.0]]),
        covers=np.ones(3),
    )
    model = silvics.Model(replace(plain, predictor=replace(plain.predictor, trees=chain)))
    assert_onnx_agrees(model, tmp_path / "model.onnx", probes(model))


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_xgboost_loads_the_files(name, tmp_path):
    model = trained("boosting", "three")
    model.export(tmp_path / name)
    assert_xgboost_agrees(model, xgboost.Booster(model_file=tmp_path / name), frame := probes(model))
    (estimator := xgboost.XGBClassifier()).load_model(tmp_path / name)
    np.testing.assert_allclose(estimator.predict_proba(model.encode(frame)), model.predict_proba(frame), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "target", "reason"),
    [("adaboost", "number", "median"), *(("linear", target, "sum of trees") for target in TARGETS)],
)
def test_what_only_onnx_can_express(kind, target, reason, tmp_path):
    model = trained(kind, target)
    with pytest.raises(silvics.InputError, match=f"{reason}.*ONNX"):
        model.to_xgboost()
    assert_onnx_agrees(model, tmp_path / "model.onnx", probes(model))


def test_an_offset_is_the_last_column_for_onnx(tmp_path):
    model, frame = trained("boosting", loss="poisson", offset="sign"), table(50, seed=1)[0]
    with pytest.raises(silvics.InputError, match=r"offset.*'sign'"):
        model.to_xgboost()
    assert model.encode(frame).columns[-1] == "sign"
    assert_onnx_agrees(model, tmp_path / "model.onnx", frame)


def test_thousands_of_small_steps_survive_float32_sums():
    model = trained("boosting", n_estimators=4000, learning_rate=0.003, max_depth=2)
    frame = probes(model)
    np.testing.assert_allclose(model.to_xgboost().inplace_predict(model.encode(frame)), model.predict(frame), rtol=2e-6)


def test_thousands_of_equal_votes_survive_float32_sums():
    frame = table(200)[0][["sign", "gappy"]].assign(y=lambda rows: rows.sign > 0)
    model = silvics.train(frame, target="y", model="bagging", params={"n_estimators": 3000})
    np.testing.assert_array_equal(model.to_xgboost().inplace_predict(model.encode(frame)), frame.y)


def test_columns_hold_their_values_unless_float32_merges_bins():
    frame = table()[0]
    columns = trained("forest").encode(frame)
    pd.testing.assert_series_equal(columns["gappy"], frame["gappy"])
    pd.testing.assert_series_equal(columns["serial"], frame["serial"] - 2.0**40)
    assert 'größe (m) _"2">\\' in columns


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=5), st.lists(st.floats(allow_nan=False), max_size=5))
def test_no_value_changes_sides(thresholds, values):
    thresholds = np.array(thresholds)
    with np.errstate(over="ignore"):
        values = np.concatenate([values, thresholds, *(np.nextafter(thresholds, end) for end in (np.inf, -np.inf))])
    bins, left = _Bins(thresholds), values[:, None] <= thresholds
    encoded, limits = bins.values(values)[:, None], bins.thresholds(thresholds)
    assert np.isfinite(encoded.astype(np.float32)).all()
    np.testing.assert_array_equal(encoded <= limits, left)
    np.testing.assert_array_equal(encoded.astype(np.float32) < next32(floor32(limits)), left)
