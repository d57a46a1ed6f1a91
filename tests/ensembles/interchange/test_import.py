"""Imported models against XGBoost itself."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

import silvics
from silvics.ensembles.interchange import ubjson

COLOURS = ["red", "blue", "green", "amber", "white", "black"]


def table(rows=800, seed=0, shops=9):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "z": random.normal(size=rows),
            "a": np.where(random.random(rows) < 0.2, np.nan, 1e6 + random.random(rows)),
            "colour": pd.Categorical.from_codes(random.integers(-1, 6, rows), COLOURS),
            "shop": pd.Categorical.from_codes(random.integers(0, shops, rows), np.arange(shops)[::-1] * 10),
        }
    )
    signal = frame.z + frame.a.fillna(1e6 + 2) % 4 + frame.colour.cat.codes % 2 + frame.shop.cat.codes % 3
    return frame, (signal + random.normal(size=rows)).clip(0.1).to_numpy()


def matrix(frame, y=None):
    return xgboost.DMatrix(frame, y, enable_categorical=True, nthread=1)


def boosted(classes=0, rounds=8, shops=9, **params):
    frame, y = table(shops=shops)
    y = pd.qcut(y, classes, labels=False) if classes else y
    return xgboost.train({"max_depth": 4, "nthread": 1} | params, matrix(frame, y), rounds)


def probes(booster, shops=9):
    """Fresh rows, of which half lie where rounding to float32 decides a split."""
    frame, nodes = table(600, 1, shops)[0], json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    for index, name in enumerate("za"):
        splits = [zip(t["split_indices"], t["split_conditions"]) for t in nodes.get("gbtree", nodes)["model"]["trees"]]
        limits = np.array([limit for tree in splits for feature, limit in tree if feature == index] + [0], np.float32)
        middles = (limits.astype(float) + np.nextafter(limits, np.float32(-np.inf))) / 2
        near = np.concatenate([limits, middles, np.nextafter(middles, np.inf), np.nextafter(middles, -np.inf)])
        frame.loc[:299, name] = np.random.default_rng(0).choice(near, 300)
    return frame


def plainly(frame):
    """As Parquet might hold it: other column order, and no pandas categories."""
    return frame.astype({"colour": object, "shop": int}).iloc[:, ::-1]


@pytest.mark.parametrize("format", ["json", "ubj"])
@pytest.mark.parametrize(
    "params",
    [
        *({"objective": name} for name in ("reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror")),
        *({"objective": name} for name in ("count:poisson", "reg:gamma", "reg:tweedie", "reg:pseudohubererror")),
        {"objective": "reg:quantileerror", "quantile_alpha": 0.3},
        {"booster": "dart", "rate_drop": 0.4},
        {"num_parallel_tree": 3, "subsample": 0.6},
        {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0, "max_cat_to_onehot": 20},
        {"gamma": 1e9},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*dart")
def test_numbers_score_as_in_xgboost(params, format):
    frame = probes(booster := boosted(**params))
    model, theirs = silvics.from_xgboost(booster.save_raw(format), target="y"), booster.predict(matrix(frame))
    np.testing.assert_allclose(model.predict(plainly(frame)), theirs, rtol=1e-5, atol=1e-5)
    alone = [model.predict(plainly(frame[row : row + 1]))[0] for row in range(5)]
    np.testing.assert_allclose(alone, theirs[:5], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "params"),
    [
        (["no", "yes"], {"objective": "binary:logistic"}),
        (["yes", "no"], {"objective": "binary:logistic", "base_score": 0.9999}),
        ([7, 3], {"objective": "multi:softprob", "num_class": 2}),
        (["c", "a", "d", "b"], {"objective": "multi:softprob", "num_class": 4, "num_parallel_tree": 2}),
    ],
)
def test_labels_are_given_in_xgboosts_order_and_come_back_out(labels, params):
    frame = probes(booster := boosted(len(labels), **params))
    model, theirs = silvics.from_xgboost(booster, target="y", classes=labels), booster.predict(matrix(frame))
    theirs = theirs if theirs.ndim == 2 else np.column_stack([1 - theirs, theirs])
    assert model.classes == sorted(labels) and model.classes[model.plain.target.positive] == labels[-1]
    np.testing.assert_allclose(ours := model.predict_proba(frame), theirs[:, np.argsort(labels)], atol=1e-5)
    again = model.to_xgboost().inplace_predict(model.encode(frame))
    np.testing.assert_allclose(again, ours if len(labels) > 2 else ours[:, 1], atol=1e-5)
    for wrong in (None, labels[1:], labels[:1] * len(labels), [None, *labels[1:]]):
        with pytest.raises(silvics.InputError, match="label"):
            silvics.from_xgboost(booster, target="y", classes=wrong)


@pytest.mark.parametrize("old", [False, True])
def test_best_iteration(old):
    (frame, y), (other, truth) = table(), table(seed=1)
    estimator = xgboost.XGBClassifier(early_stopping_rounds=4, num_parallel_tree=2, enable_categorical=True, n_jobs=1)
    estimator.fit(frame, np.digitize(y, [2, 3]), eval_set=[(other, np.digitize(truth, [2, 3]))], verbose=False)
    document = json.loads((booster := estimator.get_booster()).save_raw("json"))
    if old:
        del (forest := document["learner"]["gradient_booster"]["model"])["iteration_indptr"]
        del forest["gbtree_model_param"]["num_parallel_tree"]
        document["learner"]["attributes"]["best_ntree_limit"] = str(2 * (estimator.best_iteration + 1))
    content, names = json.dumps(document).encode() if old else estimator, {"target": "y", "classes": [0, 1, 2]}
    best, whole = silvics.from_xgboost(content, **names), silvics.from_xgboost(content, **names, all_rounds=True)
    assert best.fingerprint != whole.fingerprint
    np.testing.assert_allclose(best.predict_proba(other), estimator.predict_proba(other), atol=1e-5)
    np.testing.assert_allclose(whole.predict_proba(other), booster.predict(matrix(other)), atol=1e-5)


def test_unnamed_features_and_pruned_nodes():
    frame, y = table()
    x = frame[["z", "a"]].to_numpy()
    booster = xgboost.train({"tree_method": "exact", "gamma": 8, "nthread": 1}, matrix(x, y), 5)
    assert any(tree["tree_param"]["num_deleted"] != "0" for tree in trees_of(json.loads(booster.save_raw("json"))))
    for model, rows in (
        (silvics.from_xgboost(booster, target="y"), x),
        (silvics.from_xgboost(booster, target="y"), x.astype(np.float32)),
        (silvics.from_xgboost(booster, target="y", features=["z", "a"]), plainly(frame)),
    ):
        np.testing.assert_allclose(model.predict(rows), booster.predict(matrix(x)), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "uint32", "int64"])
def test_integer_categories_keep_their_values(dtype):
    if dtype in ("uint16", "uint32"):
        pytest.importorskip("xgboost", "3.3", "XGBoost 3.2 fails in its own training on these categories")
    ends = np.array([np.iinfo(dtype).max, 1, np.iinfo(dtype).min], dtype)
    frame = pd.DataFrame({"kind": pd.Categorical(np.tile(ends, 9))})
    booster = xgboost.train({"nthread": 1}, matrix(frame, np.arange(27) % 3), 3)
    for format in ("json", "ubj"):
        model = silvics.from_xgboost(booster.save_raw(format), target="y")
        np.testing.assert_allclose(model.predict(frame.astype(dtype)), booster.predict(matrix(frame)), atol=1e-5)


def test_more_categories_than_a_split_can_list():
    frame = probes(booster := boosted(shops=400), 400)
    model = silvics.from_xgboost(booster, target="y")
    assert "set" in {feature.role for feature in model.plain.encoder.features}
    frame.loc[::7, "shop"] = None
    np.testing.assert_allclose(model.predict(frame), booster.predict(matrix(frame)), atol=1e-5)


@pytest.mark.parametrize("why", ["codes", "accents"])
def test_categories_that_the_file_lacks_must_be_given(why):
    (frame, y), names = table(), ["é", *COLOURS[1:]]
    frame = frame.assign(colour=frame.colour.cat.rename_categories(names))[["z", "colour"]]
    codes = frame.assign(colour=frame.colour.cat.codes.replace(-1, np.nan))
    rows = (
        matrix(frame, y)
        if why == "accents"
        else xgboost.DMatrix(codes, y, feature_types=["q", "c"], enable_categorical=True)
    )
    booster = xgboost.train({"nthread": 1}, rows, 5)
    if why == "accents" and b"utf8_bytes" in booster.save_raw():  # a later XGBoost saves them properly
        ours = silvics.from_xgboost(booster, target="y").predict(frame)
        np.testing.assert_allclose(ours, booster.predict(rows), atol=1e-5)
        return
    for categories, message in (
        (None, "lacks the categories of 'colour'"),
        ({"colour": names[:2]}, "over 2 categories"),
        ({"color": names}, "Did you mean 'colour'"),
    ):
        with pytest.raises(silvics.InputError, match=message):
            silvics.from_xgboost(booster, target="y", categories=categories)
    model = silvics.from_xgboost(booster, target="y", categories={"colour": names})
    np.testing.assert_allclose(model.predict(frame), booster.predict(rows), atol=1e-5)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"booster": "gblinear"}, "no trees"),
        ({"objective": "rank:pairwise"}, "rank:pairwise"),
        ({"objective": "binary:hinge"}, "binary:hinge"),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, "several"),
        ({"objective": "multi:softprob", "num_class": 2, "multi_strategy": "multi_output_tree"}, "vectors"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*gblinear")
def test_refusals_give_the_reason(params, reason):
    frame, y = table()
    booster = xgboost.train({"nthread": 1} | params, matrix(frame[["z"]], y > 2), 1)
    with pytest.raises(silvics.InputError, match=f"cannot be imported.*{reason}"):
        silvics.from_xgboost(booster, target="y")


@cache
def saved(format):
    return bytes(boosted(3, 1, objective="multi:softprob", num_class=3, max_depth=3).save_raw(format))


def trees_of(document):
    return document["learner"]["gradient_booster"]["model"]["trees"]


def refused_or_sound(content):
    try:
        model = silvics.from_xgboost(content, target="y", classes=[0, 1, 2])
    except silvics.InputError:
        return True
    columns = model.plain.encoder.columns
    rows = {c.name: np.arange(40.0) if c.vocabulary is None else [c.vocabulary[0].as_py()] * 40 for c in columns}
    return np.allclose(model.predict_proba(pd.DataFrame(rows)).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, value) for key in ("left_children", "right_children") for value in (0, 1, -2, 10**6, 2**70, 0.5)),
        *(("split_indices", value) for value in (-1, 4, None)),
        *(("categories", value) for value in (-1, 2**40)),
        ("categories_sizes", 2**62),
        ("sum_hessian", float("nan")),
    ],
)
def test_edited_trees_are_refused(key, value):
    document = json.loads(saved("json"))
    tree = next(tree for tree in trees_of(document) if tree["categories"] and tree["left_children"][1] > 0)
    tree[key][0 if key.startswith("categories") else -1 if key == "sum_hessian" else 1] = value
    with pytest.raises(silvics.InputError):
        silvics.from_xgboost(json.dumps(document).encode(), target="y", classes=[0, 1, 2])


@settings(max_examples=300)
@given(st.sampled_from(["json", "ubj"]), st.randoms(use_true_random=True))
def test_damaged_bytes_are_refused_or_make_a_sound_model(format, random):
    content = bytearray(saved(format))
    with pytest.raises(silvics.InputError, match="damaged"):
        silvics.from_xgboost(content[: random.randrange(len(content))], target="y")
    content[random.randrange(len(content))] = random.choice([random.randrange(256), *b"0123456789-"])
    assert refused_or_sound(content)


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_any_replaced_value_is_refused_or_makes_a_sound_model(random):
    holder = document = json.loads(saved("json"))
    while True:
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.9):
            break
        holder = holder[key]
    holder[key] = random.choice([None, "", "x", "-1", "0", "1e99", "99999999999", -1, 0, 3, 1e300, [], [[1]], {}, True])
    assert refused_or_sound(json.dumps(document).encode())


def test_ubjson_comes_back_as_it_was():
    assert xgboost.Booster(model_file=bytearray(ubjson.dumps(ubjson.loads(saved("ubj"))))).save_raw("ubj") == saved(
        "ubj"
    )
