import math
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.expressions import MAX_LENGTH, columns_of, evaluate
from silvics.ensembles.errors import InputError

NAN = np.nan
ROWS = Batch(
    pa.record_batch(
        {
            "a": [6, 0, None],
            "b": pa.array([3, 0, 1], pa.float32()),
            "body `mass`": [1, 2, 3],
            "class": pa.array(["x", "y", None]).dictionary_encode(),
            "seen": [date(2024, 2, 29), date(2023, 1, 1), None],
            "nothing": pa.nulls(3),
        }
    )
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a / b", [2, NAN, NAN]),
        ("1 / b + 1 % b + 1 // b", [1 / 3 + 1, NAN, 2]),
        ("-b ** 2 + 2 ** 3 ** 2", [503, 512, 511]),
        ("b ** -1", [1 / 3, NAN, 1]),
        ("10 - b - 1", [6, 9, 8]),
        ("2 * (b + .5e1)", [16, 10, 12]),
        ("a > b", [1, 0, NAN]),
        ("a > 1 or b == 1", [1, 0, 1]),
        ("a > 1 and not b == 1", [1, 0, 0]),
        ("(a > 1) == true", [1, 0, NAN]),
        ("class == 'x'", [1, 0, NAN]),
        ("is_missing(class) + is_missing(nothing)", [1, 1, 2]),
        ("coalesce(nothing, a, 7)", [6, 0, 7]),
        ("where(b > 0, `body ``mass```, -1)", [1, -1, 3]),
        ("max(a, b, 1) - min(b, 2)", [4, 1, NAN]),
        ("log(b - 2) + sqrt(a - 2)", [2, NAN, NAN]),
        ("year(seen) + month(seen)", [2026, 2024, NAN]),
        ("seen >= '2024-02-29'", [1, 0, NAN]),
        ("a in (0, 1) and class in ['y']", [0, 1, NAN]),
        ("b not  in (3, 0)", [0, 0, 1]),
        ("4", [4, 4, 4]),
        ("b" + "+b" * 1999, [6000, 0, 2000]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values(text, expected):
    assert_array_equal(evaluate(text, ROWS), expected)
    assert_array_equal(evaluate(text, Batch(ROWS.table.slice(1, 1))), expected[1:2])


@given(st.floats(1e-310, 1e300), st.floats(-1, 1))
def test_powers_and_logarithms_match_the_library(x, y):
    batch = Batch(pa.record_batch({"x": [x], "y": [y]}))
    assert_allclose(evaluate("log(x)", batch), math.log(x), rtol=1e-14, atol=1e-15)
    assert_allclose(evaluate("exp(y * 705)", batch), math.exp(y * 705), rtol=1e-14)
    assert_allclose(evaluate("x ** (y * 0.9)", batch), x ** (y * 0.9), rtol=1e-12)


def test_columns_are_listed_once_in_order():
    assert columns_of("log(größe) / `a b` + größe * day") == ("größe", "a b", "day")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends too soon"),
        ("(a + ", "ends too soon"),
        ("a ^ 2", r"power as \*\*"),
        ("body mass", "backticks"),
        ('"body mass" / 2', "backticks"),
        ("0 < a < 1", "chained"),
        ("lgo(a)", "Did you mean 'log'"),
        ("log(a, b)", "Give it 1"),
        ("__import__('os').system('true')", "no function"),
        ("open('notes.txt')", "no function"),
        ("a.__class__", "out of place"),
        ("[a for a in b]", "out of place"),
        ("(" * 500 + "a" + ")" * 500, "nests"),
        ("-" * 3000 + "a", "nests"),
        ("a" * (MAX_LENGTH + 1), "longer than"),
        ("class + 1", "'class' holds text"),
        ("class == 1", "'class' holds text"),
        ("seen > 'May'", "2024-01-31"),
        ("month(a)", "column of dates"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        evaluate(text, ROWS)


ATOMS = st.sampled_from(["a", "b", "class", "seen", "nothing", "0", "1e999", "0.5", "9", "'x'", "'2024-01-01'", "true"])
SIGNS = st.sampled_from(["+", "-", "*", "/", "//", "%", "**", "==", "<", "and", "or", "in", ","])
CALLS = st.sampled_from(["", "-", "not ", "log", "exp", "min", "where", "is_missing", "hour", "coalesce"])
WELL_FORMED = st.recursive(
    ATOMS, lambda inner: st.tuples(inner, SIGNS, inner).map(" ".join) | st.builds("{}({})".format, CALLS, inner)
)


@settings(max_examples=400)
@given(WELL_FORMED | st.builds("{}{}{}".format, WELL_FORMED, st.text(max_size=3), WELL_FORMED) | st.text())
def test_any_text_gives_a_number_a_row_or_a_refusal(text):
    try:
        columns = columns_of(text)
        result = evaluate(
            text,
            Batch(
                pa.record_batch(
                    {name: ROWS.column(name if name in ROWS.table.schema.names else "a") for name in (*columns, "b")}
                )
            ),
        )
    except InputError as error:
        assert str(error).startswith("In the expression")
    else:
        assert result.shape == (3,)
        assert result.dtype == np.float64
