from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.keys import key_hashes
from silvics.ensembles.encoding.kinds import Kind, check_kind, kind_of
from silvics.ensembles.encoding.values import MISSING, UNSEEN
from silvics.ensembles.errors import InputError

NUMBER_TYPES = [pa.int8(), pa.uint16(), pa.int64(), pa.uint64(), pa.float16(), pa.float32(), pa.float64()]
DECIMAL_TYPES = [pa.decimal32(6, 1), pa.decimal128(9, 2), pa.decimal128(38, 18), pa.decimal256(50, 3)]
TEXT_TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()]


def layouts(array):
    """The same values plain, at an offset, and behind a dictionary that is in another order."""
    backwards = pa.array(range(len(array) - 1, -1, -1), pa.int32())
    dictionary = values.plain(array).take(backwards).cast(array.type)
    return [
        array,
        pa.concat_arrays([array[-3:], array])[-len(array) :],
        pa.DictionaryArray.from_arrays(backwards, dictionary),
    ]


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("arrow_type", NUMBER_TYPES + DECIMAL_TYPES, ids=str)
def test_numbers_mean_the_same_in_every_type(arrow_type, copies):
    cells = [3, None, 0, 12] * copies
    array = pa.array(cells, arrow_type) if arrow_type in DECIMAL_TYPES else pa.array(cells).cast(arrow_type)
    for stored in layouts(array):
        assert kind_of("x", stored.type) is Kind.NUMBER
        assert_array_equal(values.numbers(stored), [3, np.nan, 0, 12] * copies)
        assert values.canonical(stored).equals(pa.array(cells))
        assert values.distinct([stored]).equals(pa.array([0, 3, 12]))
        assert values.codes(stored, pa.array([0, 3])).tolist() == [1, MISSING, 0, UNSEEN] * copies
        assert values.codes(stored, pa.array([0.5, 3.0])).tolist() == [1, MISSING, UNSEEN, UNSEEN] * copies
        assert_array_equal(key_hashes(stored), key_hashes(pa.array(["3", None, "0", "12"] * copies)))


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("arrow_type", TEXT_TYPES, ids=str)
def test_text_means_the_same_in_every_type(arrow_type, copies):
    cells = ["é", None, "", "b"] * copies
    for stored in layouts(pa.array(cells, arrow_type)):
        assert kind_of("x", stored.type) is Kind.CATEGORY
        assert values.distinct([stored]).equals(pa.array(["", "b", "é"]))
        assert values.codes(stored, pa.array(["", "é"])).tolist() == [1, MISSING, 0, UNSEEN] * copies
        assert_array_equal(key_hashes(stored), key_hashes(pa.array(cells)))
        assert len(set(key_hashes(stored))) == 4


def test_bytes_that_are_not_text_stay_bytes():
    vocabulary = values.distinct([pa.array(["a"]), pa.array([b"\xff"], pa.binary(1))])
    assert vocabulary.to_pylist() == [b"a", b"\xff"]
    assert values.codes(pa.array(["a", "b"]), vocabulary).tolist() == [0, UNSEEN]


@pytest.mark.parametrize("first", [2**53, 2**63 - 2, 2**63, 10**30])
def test_long_ids_stay_exact(first):
    ids = pa.array([Decimal(first), Decimal(first + 1)])
    vocabulary = values.distinct([ids, pa.array([7])])
    assert vocabulary.to_pylist() == [7, first, first + 1]
    assert values.codes(ids, vocabulary).tolist() == [1, 2]
    assert_array_equal(key_hashes(ids), key_hashes(pa.array([str(first), str(first + 1)])))


def test_nan_is_null_minus_zero_is_zero_and_infinity_is_a_value():
    array = pa.array([np.nan, -0.0, np.inf, 0.0])
    assert values.canonical(array).to_pylist() == [None, 0, np.inf, 0]
    assert values.codes(array, values.distinct([array])).tolist() == [MISSING, 0, 1, 0]
    assert key_hashes(array).tolist() == key_hashes(pa.array([None, 0, np.inf, 0])).tolist()


def test_booleans_are_numbers_but_stay_booleans_as_labels():
    for flags in layouts(pa.array([True, None, False])):
        assert_array_equal(values.numbers(flags), [1, np.nan, 0])
        assert values.distinct([flags]).equals(pa.array([False, True]))
        assert values.codes(flags, pa.array([0, 1])).tolist() == [1, MISSING, 0]


@given(st.lists(st.decimals(-(10**20), 10**20, places=2) | st.decimals(-9, 9, places=2), min_size=1))
def test_a_decimal_is_its_nearest_float(cells):
    assert values.numbers(pa.array(cells, pa.decimal128(30, 2))).tolist() == [float(cell) for cell in cells]


@given(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)))
def test_a_moment_is_the_same_in_every_unit_and_zone(moment):
    moment = moment.replace(microsecond=moment.microsecond // 1000 * 1000, tzinfo=UTC)
    types = [pa.timestamp(unit, zone) for unit in ("ms", "us", "ns") for zone in (None, "UTC", "Asia/Tokyo")]
    arrays = [pa.array([moment, None], arrow_type) for arrow_type in types]
    assert len({values.numbers(array)[0] for array in arrays}) == 1
    assert values.numbers(arrays[0])[0] == pytest.approx(moment.timestamp(), abs=1e-5)
    expected = [moment.month, moment.day, moment.weekday(), moment.hour, moment.timetuple().tm_yday]
    for array in arrays:
        assert values.codes(array, values.distinct(arrays[:1])).tolist() == [0, MISSING]
        for part, value in zip(values.calendar_parts(Kind.TIMESTAMP), expected, strict=True):
            assert_array_equal(values.calendar(array, part), [value, np.nan])


@pytest.mark.parametrize(
    ("cell", "types", "kind", "seconds"),
    [
        (date(1969, 12, 30), [pa.date32(), pa.date64()], Kind.TIMESTAMP, -2 * 86400),
        (time(1, 0, 2), [pa.time32("s"), pa.time32("ms"), pa.time64("ns")], Kind.TIME, 3602),
        (timedelta(seconds=-1.5), [pa.duration("ms"), pa.duration("ns")], Kind.DURATION, -1.5),
    ],
)
def test_temporal_values_count_seconds(cell, types, kind, seconds):
    for arrow_type in types:
        assert kind_of("x", arrow_type) is kind
        assert values.numbers(pa.array([cell], arrow_type)).tolist() == [seconds]


def test_wrapped_and_empty_columns():
    assert values.numbers(pc.run_end_encode(pa.array([2, 2, 5]))).tolist() == [2, 2, 5]
    assert kind_of("id", pa.uuid()) is Kind.CATEGORY
    assert kind_of("x", pa.null()) is None
    for blank in (pa.nulls(2), pa.nulls(2, pa.dictionary(pa.int8(), pa.string())), pa.nulls(0, pa.int64())):
        assert values.codes(blank, pa.array(["a"])).tolist() == [MISSING] * len(blank)
        assert np.isnan(values.numbers(blank)).sum() == len(blank)
        assert key_hashes(blank).tolist() == [0] * len(blank)


def test_nested_and_changed_columns_are_refused_by_name():
    with pytest.raises(InputError, match=r"'tags' holds nested values \(list\).*--drop tags"):
        kind_of("tags", pa.large_list(pa.int32()))
    with pytest.raises(InputError, match="'zip' holds numbers, but it held text"):
        check_kind("zip", pa.int64(), Kind.CATEGORY, pa.array(["007"]))
    check_kind("zip", pa.float32(), Kind.CATEGORY, pa.array([7]))
    check_kind("zip", pa.null(), Kind.NUMBER, None)


def test_entries_follow_each_batch_s_own_dictionary():
    vocabulary, indices = pa.array(["a", "b"]), pa.array([0, 1, 2, None] * 20)
    for labels, expected in ("abc", [0, 1, 2, 2]), ("abc", [0, 1, 2, 2]), ("cba", [2, 1, 0, 2]):
        array = pa.DictionaryArray.from_arrays(indices, list(labels))
        assert values.entries(array, vocabulary).tolist() == expected * 20
