import numpy as np
import pyarrow as pa
import pytest
import sites
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from silvics.cluster.sources import open_source
from silvics.ensembles.data import Batch
from silvics.ensembles.digests import digest
from silvics.ensembles.encoding import encoded, passes
from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.blocks import Block
from silvics.ensembles.encoding.census import MANY, Counter, Counts, Few
from silvics.ensembles.encoding.distributions import Distributions
from silvics.ensembles.encoding.ragged import Ragged
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe

SEEDS = st.integers(0, 2**32)


def slow_cuts(values, bins):
    """The value below each edge, found a distinct value at a time."""
    distinct, counts = np.unique(values, return_counts=True)
    common = counts >= len(values) / bins
    rows, open_bins, held, cuts = counts[~common].sum(), bins - common.sum(), 0, []
    for at in range(len(distinct) - 1):
        held += 0 if common[at] else counts[at]
        full = held * max(open_bins, 1) >= rows or len(distinct) - at <= bins - len(cuts)
        if (common[at] or common[at + 1] or full) and len(cuts) < bins - 1:
            cuts.append(distinct[at])
            rows, open_bins, held = rows - held, open_bins - (not common[at]), 0
    return cuts


def lumpy(rng, rows, columns):
    """Columns with ties, zeros and nulls, each in its own measure."""
    x = np.round(rng.normal(size=(rows, columns)) * 10 ** rng.uniform(0, 3, columns)) / 4
    x[rng.random(x.shape) < rng.random(columns) ** 2] = 0
    x[rng.random(x.shape) < rng.uniform(-1, 1, columns)] = np.nan
    return x


def forms(x):
    columns = np.arange(x.shape[1])
    yield Ragged.of_sparse(csr_array(x), columns).block()
    for matrix in x, x.astype(np.float32), np.asfortranarray(x), x.repeat(2, axis=1)[:, ::2], x[::-1].copy()[::-1]:
        yield Block.of_matrix(matrix, columns)


@given(SEEDS, st.integers(1, 700), st.integers(2, 255))
def test_distributions_match_a_count_of_each_value(seed, rows, bins):
    x = lumpy(np.random.default_rng(seed), rows, 3)
    found, *others = (Distributions.of(block, bins) for block in forms(x))
    for other in others:
        np.testing.assert_equal(tuple(other), tuple(found))
    for at, edges in enumerate(np.split(found.edges, found.edge_counts.cumsum()[:-1])):
        column, count = np.sort(x[~np.isnan(x[:, at]), at]), found.decile_counts[at]
        assert column[column.searchsorted(edges) - 1].tolist() == slow_cuts(column, bins)
        deciles = np.unique(column[len(column) * np.arange(1, 10) // 10]) if len(column) else []
        np.testing.assert_array_equal(found.deciles[at, :count], deciles)
        between = np.bincount(np.searchsorted(deciles, column), minlength=count + 1)
        np.testing.assert_array_equal(found.rows[at, : count + 1], between)
        assert (found.zeros[at], found.means[at]) == ((column == 0).sum(), column.sum() / max(len(column), 1))


@given(SEEDS, st.sampled_from([0, 0.001, 0.03]))
def test_a_thinned_block_describes_the_same_columns(seed, share):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random((2000, 9)) < share, lumpy(rng, 2000, 9), rng.choice([0.0, -0.0], (2000, 9)))
    whole = Block.of_columns(np.arange(9), list(x.T))
    thin = whole.thinned()
    assert thin.sizes.tolist() == (x != 0).sum(axis=0).tolist()
    np.testing.assert_equal(tuple(Distributions.of(thin, 16)), tuple(Distributions.of(whole, 16)))
    one, other = (Few.none(9).plus([block]) for block in (thin, whole))
    np.testing.assert_equal((one.nulls, one.distinct.ordered()), (other.nulls, other.distinct.ordered()))


@given(st.lists(st.floats(), min_size=1, max_size=60), st.integers(2, 255), SEEDS, st.sampled_from("fd"))
def test_codes_agree_with_raw_thresholds(special, bins, seed, dtype):
    with np.errstate(over="ignore"):
        values = np.concatenate([special, np.random.default_rng(seed).normal(size=seed % 900).round(2)]).astype(dtype)
    block = Block.of_columns(np.arange(1), [values])
    edges = Distributions.of(block, bins).edges
    layout = Layout(np.array([0, len(edges)]), edges, np.zeros(1, bool), np.zeros(1, bool))
    codes, missing = layout.coded({0: values})[0], np.isnan(values)
    np.testing.assert_array_equal(codes, np.where(missing, 0, np.searchsorted(edges, values.astype(float)) + 1))
    distinct, used = len(np.unique(values[~missing])), len(np.unique(codes[~missing]))
    assert used == distinct if distinct <= bins else bins / 2 <= used <= bins


@given(SEEDS, st.integers(1, 899))
def test_few_values_are_listed_however_the_rows_are_cut(seed, cut):
    x = lumpy(np.random.default_rng(seed), 900, 35)
    x = np.nan_to_num(x) if seed % 2 else x
    distinct = [np.unique(column[~np.isnan(column)]) for column in x.T]
    for one, other in zip(forms(x[:cut]), forms(x[cut:])):
        first, halves = Few.none(35).plus([one]), [other.take(np.arange(at, 35, 2)) for at in (1, 0)]
        for few in first.plus(halves), first.merged(Few.none(35).plus(halves)):
            assert few.counts().tolist() == [min(len(values), MANY) for values in distinct]
            assert few.nulls.tolist() == np.isnan(x).sum(axis=0).tolist()
            listed = np.concatenate([[], *(values for values in distinct if len(values) < MANY)])
            np.testing.assert_array_equal(few.distinct.ordered(), listed)


@pytest.mark.parametrize("low", [0, -3])
@pytest.mark.parametrize("dtype", ["i1", "i8", "f4"])
def test_counts_do_not_depend_on_storage(dtype, low):
    rng = np.random.default_rng(0)
    numbers, nulls = 2 * rng.integers(low, 20, 3000).astype(dtype), rng.random(3000) < 0.1
    array, (labels, counts) = pa.array(numbers, mask=nulls), np.unique(numbers[~nulls], return_counts=True)
    twice = pa.DictionaryArray.from_arrays(np.arange(3000), array)
    for stored in array, array.dictionary_encode(), array.dictionary_encode("encode"), twice:
        counter, overfull = Counter(len(labels)), Counter(5)
        for part in stored[:1500], array[1500:1510].cast(pa.float64()), stored[1510:]:
            counter.add(part), overfull.add(part)
        found = Counts.merged(counter.parts).settled(len(labels))
        assert (found.labels.to_pylist(), found.counts.tolist()) == (labels.tolist(), counts.tolist())
        assert found.nulls == nulls.sum()
        assert Counts.merged([*overfull.parts, Counts.of(stored)]) == (None, None, 2 * nulls.sum())


def test_parts_join_whatever_their_dictionaries():
    def part(first, kind):
        labels = pa.array([f"c{at}" for at in range(first, first + 100)])
        return Batch(pa.record_batch({"c": labels.cast(kind)}))

    narrow = pa.dictionary(pa.int8(), pa.string())
    for parts in [part(0, narrow), part(100, narrow)], [part(0, narrow), part(100, pa.string())]:
        assert passes.joined(parts).column("c").to_pylist() == [f"c{at}" for at in range(200)]


def test_shards_hold_the_codes_of_the_encoder_s_values_on_any_threads(monkeypatch):
    rng = np.random.default_rng(0)
    nulls = rng.random(3000) < 0.1
    columns = {
        f"{kind}{step}": pa.array(np.iinfo(kind).max - rng.integers(0, 100, 3000).astype(kind), mask=nulls)
        for kind in ("int8", "uint16", "int32", "int64")
        for step in "ab"
    }
    columns |= {kind: rng.normal(size=3000).astype(kind) for kind in ("float16", "float32", "float64")}
    columns |= {f"c{size}": pa.array(rng.integers(0, size, 3000).astype(str), mask=nulls) for size in (5, 20, 400)}
    columns |= {"listed": columns["c20"].dictionary_encode(), "when": rng.integers(0, 10**9, 3000).astype("M8[s]")}
    table = pa.record_batch(columns | {"y": rng.integers(0, 3, 3000)})
    source, found = open_source(table), []
    fit = Fit(Recipe("y", "boosting", task="classification"), source)
    sites.run(lambda site: found.append(fit.table(site)), [source])
    monkeypatch.setattr(passes, "_LEAST_CELLS", 1000)
    monkeypatch.setattr(encoded, "_SHORT_ROWS", 0)
    sites.run(lambda site: found.append(fit.table(site)), [source], threads=3)
    assert len({digest((binned.encoding, binned.summary)) for binned in found}) == 1
    for binned in found:
        encoding, (shard,) = binned.encoding, binned.shards
        numbers = encoding.encoder.ragged(Batch(table), encoding.crossed, shard.folds).dense()
        for codes, row, edges in zip(shard.codes, numbers, np.split(encoding.layout.edges, encoding.layout.starts[1:])):
            np.testing.assert_array_equal(codes, np.where(np.isnan(row), 0, edges.searchsorted(row) + 1))


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_cells_and_columns_together_hold_every_code(form, monkeypatch):
    rng = np.random.default_rng(0)
    x = lumpy(rng, 2000, 60) * (rng.random((2000, 60)) < np.linspace(0.01, 0.3, 60))
    x[:, :30] = np.nan_to_num(x[:, :30])
    source, found = open_source(form(x), beside={"y": rng.normal(size=2000)}), []
    monkeypatch.setattr(passes, "_LEAST_CELLS", 1000)
    sites.run(lambda site: found.append(Fit(Recipe("y", "boosting"), source).table(site)), [source], threads=3)
    encoding, (shard,) = found[0].encoding, found[0].shards
    layout, cells = encoding.layout, shard.cells
    codes = np.array(list(layout.coded(dict(enumerate(x.T[encoding.encoder.matrix_columns]))).values()))
    assert 0 < layout.sparse.sum() < len(layout)
    np.testing.assert_array_equal(shard.codes, codes[~layout.sparse])
    others = np.nonzero((codes != layout.zero_codes[:, None]) & layout.sparse[:, None])
    np.testing.assert_equal(tuple(cells), (*others, codes[others]))


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "f2", "f4"])
def test_a_matrix_is_read_right_whatever_its_type_and_strides(dtype):
    wide = np.random.default_rng(0).integers(0, 100, (400, 80)).astype(dtype)
    unaligned = np.frombuffer(b" " + wide.tobytes(), dtype, offset=1).reshape(wide.shape)
    for x in wide[::3, 5:9], wide.T[2:70], wide[:, ::-2], np.broadcast_to(wide[0], (9, 80)), wide[:1], unaligned:
        columns = np.arange(x.shape[1])[::-2]
        np.testing.assert_array_equal(Block.of_matrix(x, columns).gathered(float), x.T[columns].ravel())
