import numpy as np
import pandas as pd
import pytest

import silvics

FEW = {"n_estimators": 6, "learning_rate": 0.3, "max_depth": 3}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    a, b, base = rng.normal(size=(3, 400))
    amount = np.exp(np.sin(3 * a) + b / 2 + rng.normal(size=400) / 3)
    return pd.DataFrame({"a": a, "b": b.round(), "base": base / 5, "w": rng.uniform(0.1, 3, 400), "y": amount})


@pytest.mark.parametrize(
    ("params", "options"),
    [
        ({"loss": "quantile", "quantile": 0.2}, {}),
        ({"loss": "huber", "quantile": 0.5}, {}),
        ({"loss": "tweedie", "tweedie_power": 1.1}, {"offset": "base"}),
        ({"monotonic_cst": {"a": 1}}, {"weight": "w", "derived": {"c": "a * b"}}),
        ({"class_weight": {False: 5}}, {"positive": False}),
    ],
)
def test_what_is_left_unsaid_comes_from_the_first_model(rows, params, options):
    rows = rows.assign(y=rows.y > 1) if "positive" in options else rows
    first = silvics.train(rows, "y", params=FEW | params, **options)
    said = silvics.train(rows, "y", params=FEW | params, start_from=first, **options)
    assert silvics.train(rows, "y", params=FEW, start_from=first).fingerprint == said.fingerprint


@pytest.fixture(scope="module")
def first(rows):
    params = FEW | {"loss": "quantile", "quantile": 0.2}
    return silvics.train(rows, "y", params=params, weight="w", derived={"c": "a * b"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "w"}, "predicts 'y'"),
        ({"params": {"loss": "huber"}}, "has loss 'quantile'"),
        ({"params": {"quantile": 0.9}}, "has quantile 0.2"),
        ({"offset": "w"}, "has offset None"),
        ({"derived": {"c": "a + b"}}, r"derives 'c' as 'a \* b'"),
        ({"drop": "a"}, "reads 'a'"),
        ({"features": ["a", "base"]}, "reads 'b'"),
        ({"categorical": "b"}, "reads 'b' by value"),
    ],
)
def test_what_contradicts_the_first_model_is_refused(rows, first, options, message):
    with pytest.raises(silvics.InputError, match=message):
        silvics.train(rows, **{"target": "y"} | options, start_from=first)


def test_new_rows_may_lack_weights_and_their_new_columns_are_named(rows, first):
    later = rows.drop(columns="w").assign(new=rows.a)
    more = silvics.train(later, "y", params=FEW, derived={"d": "a + 1"}, start_from=first).plain
    assert more.target.weight is None
    assert more.card.data.left_out == dict.fromkeys(["new", "d"], "not in the model that this continues")
