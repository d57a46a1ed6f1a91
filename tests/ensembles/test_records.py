import json
import sys
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from silvics.ensembles import records
from silvics.ensembles.digests import digest
from silvics.ensembles.errors import InputError, StoreError
from silvics.ensembles.records import dumps, loads, record, seal, unseal


class Colour(StrEnum):
    RED = "red"


class Sized(Protocol):
    def size(self) -> int: ...


@record
@dataclass(frozen=True)
class Leaf:
    count: int
    side: Literal["left", "right"] = "left"
    note: str = field(default="", compare=False)

    def __post_init__(self):
        if self.count < 0:
            raise ValueError("a count is negative")

    def size(self):
        return self.count


@record
@dataclass(frozen=True)
class Branch:
    parts: tuple[Sized, ...]
    weights: dict[str, float] | None
    colour: Colour


BRANCH = Branch((Leaf(1), Leaf(2, "right", "x")), {"a": 0.5}, Colour.RED)
ARROWS = [
    pa.array(["a", None, "", "ü", "b"]),
    pa.array([b"\0", b"", None], pa.large_binary()),
    pa.array(["a"], pa.large_string()),
    pa.array([True, None, False]),
    pa.array([2**63, 1], pa.uint64()),
    pa.array([Decimal("1.10"), None]),
    pa.array([1, None, 2], pa.timestamp("ns", "Europe/Paris")),
    pa.array([], pa.string()),
    pa.nulls(3),
]
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars, inner), max_leaves=10
)


def edited(value, old, new):
    document, stream = unseal(dumps(value))
    assert old in document
    return seal(document.replace(old, new), stream)


@given(values)
def test_plain_values_come_back(value):
    assert repr(loads(dumps(value))) == repr(value)


def test_records_and_labels_come_back():
    value = [BRANCH, {Colour.RED: 1, date(2020, 1, 1): 2, Decimal("1.5"): datetime(2020, 1, 1, tzinfo=UTC)}]
    assert loads(dumps(value)) == value
    assert loads(dumps(BRANCH)).colour is Colour.RED
    assert loads(dumps([np.int8(3), np.float32(0.5), np.True_])) == [3, 0.5, True]


@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", "i4", "i8", "u8", "f2", "f4", "f8", "M8[s]", "U3"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    st.sampled_from([1, 300]),
)
def test_arrays_come_back_bit_for_bit(array, repeats):
    array = array.T if repeats == 1 else np.repeat(array, repeats)
    back = loads(dumps(array))
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert back.flags.writeable and back.flags.c_contiguous and back.flags.aligned
    assert digest(back) == digest(array)


@pytest.mark.parametrize("odd", [-0.0, np.nan, np.inf, 0.1, 2.0**63, 1e300, -129.0])
def test_one_odd_value_is_not_narrowed_away(odd):
    array = np.append(np.arange(1000.0) % 100, odd)
    assert loads(dumps(array)).tobytes() == array.tobytes()


@pytest.mark.parametrize("array", ARROWS, ids=lambda array: str(array.type))
def test_arrow_arrays_come_back_and_hash_by_content(array):
    assert loads(dumps([array[1:], array])) == [array[1:], array]
    shifted = pa.concat_arrays([array, array, array])[len(array) : 2 * len(array)]
    assert digest(array) == digest(shifted) == digest(pa.chunked_array([array[:1], array[1:]]))


def test_repeated_thresholds_and_whole_covers_are_small():
    rng = np.random.default_rng(0)
    assert len(dumps(rng.choice(rng.normal(size=2000), 100_000))) < 200_000
    assert len(dumps(rng.integers(1, 5, 100_000).astype(float))) < 40_000


def test_digest_ignores_what_is_not_content():
    assert digest({"a": 1, 2: 3}) == digest({2: 3, "a": 1})
    assert digest(Leaf(1, note="x")) == digest(Leaf(1))
    assert digest(np.array([np.nan])) == digest(-np.array([np.nan]))


def test_digest_tells_values_apart():
    texts = [pa.array(["ab", "c"]), pa.array(["a", "bc"]), pa.array(["a", None]), pa.array([None, "a"])]
    shapes = [np.zeros((2, 3)), np.zeros((3, 2)), np.zeros((2, 3), int)]
    others = [1, 1.0, True, "1", None, [[1], 2], [[1, 2]], {1: 2}, {2: 1}, Leaf(1), Leaf(2), *texts, *shapes]
    assert len(set(map(digest, others))) == len(others)


@pytest.mark.parametrize("value", [object(), {1}, np.array([None]), pa.array([[1]]), Leaf(1, "up")])
def test_what_could_not_be_read_back_is_not_saved(value):
    with pytest.raises(TypeError):
        dumps(value)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"count":1', b'"count":"1"'),
        (b'"count":1', b'"count":-1'),
        (b'"count":1,', b""),
        (b'"count"', b'"other"'),
        (b'"left"', b'"up"'),
        (b"0.5", b"null"),
        (b'{"tuple":[', b'{"tuple":[3,'),
        (b'"red"', b'"blue"'),
        (b":Leaf", b":edited"),
    ],
)
def test_edited_records_are_refused(old, new):
    with pytest.raises(StoreError, match="damaged"):
        loads(edited(BRANCH, old, new))


def test_a_field_added_since_takes_its_default():
    assert loads(edited(Leaf(1, "right"), b'"side":"right",', b"")) == Leaf(1)


@pytest.mark.parametrize("kind", ["record", "enum"])
@pytest.mark.parametrize("name", ["this:s", "builtins:dict", "silvics.__main__:main"])
def test_only_registered_records_are_built(kind, name):
    with pytest.raises(StoreError):
        loads(seal(json.dumps({kind: [name, {}]}).encode(), unseal(dumps(0))[1]))
    assert "this" not in sys.modules


def test_every_changed_or_missing_byte_is_noticed():
    data = dumps([BRANCH, np.arange(5), ARROWS[0]])
    for place in range(len(data)):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            with pytest.raises(StoreError):
                loads(damaged)


def test_a_damaged_arrow_stream_gives_an_error_or_sound_arrays():
    document, stream = unseal(dumps([np.arange(5), ARROWS[0]]))
    stream = stream.to_pybytes()
    for place in range(len(stream)):
        try:
            numbers, texts = loads(seal(document, stream[:place] + b"\x7f" + stream[place + 1 :]))
        except StoreError:
            continue
        assert len(numbers) == len(texts) == 5
        texts.validate(full=True)


def test_size_is_bounded(monkeypatch):
    zeros = np.zeros(100_000)
    data = dumps(zeros)
    document, stream = unseal(data)
    table = pa.ipc.open_stream(stream).read_all()
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write(table)
    with pytest.raises(StoreError, match="compressed twice"):
        loads(seal(document, sink.getvalue()))
    for limit in (50_000, 500_000):
        monkeypatch.setattr(records, "MAX_ARRAY_BYTES", limit)
        with pytest.raises(StoreError, match="size limit"):
            loads(data)
    with pytest.raises(InputError, match="too large"):
        dumps(zeros)
