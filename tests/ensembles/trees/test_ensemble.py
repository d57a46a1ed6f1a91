import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite.binding import get_host_cpu_features
from scipy.sparse import csr_array

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import Column, Encoder, Feature
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.trees import scorer
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.links import linked, weighted_median
from silvics.ensembles.trees.plan import plan_for
from silvics.ensembles.trees.trees import LEAF, Trees

SPECIAL = [np.inf, -np.inf, 0.0, -0.0, 1e300, -1e300, 1e-300]
NO_COLUMNS = pa.record_batch({})


def encoder_of(numbers, vocabularies=()):
    columns = [Column(f"x{k}", Kind.NUMBER) for k in range(numbers)]
    columns += [Column(f"c{k}", Kind.CATEGORY, pa.array(range(size))) for k, size in enumerate(vocabularies)]
    roles = ["value"] * numbers + ["category"] * len(vocabularies)
    return Encoder(tuple(columns), tuple(Feature(c.name, k, role) for k, (c, role) in enumerate(zip(columns, roles))))


def random_trees(rng, encoder, splits, cuts, outputs=1, width=1, set_bytes=2):
    """Trees with these numbers of splits, from bushy to a single chain."""
    features = []
    for count in splits:
        nodes, made, chance = [], 0, rng.uniform(0.1, 1)
        for place in range(2 * count + 1):
            split = made < count and (place == 2 * made or rng.random() < chance)
            nodes.append(rng.integers(len(encoder.features)) if split else LEAF)
            made += split
        features += nodes
    features = np.array(features, np.int32)
    by_set = np.array([encoder.features[f].categorical for f in features if f != LEAF], bool)
    leaves = len(features) - len(by_set)
    certain = np.eye(width)[rng.integers(width, size=leaves)] * rng.choice([1, 2], (leaves, 1))
    return Trees(
        sizes=2 * np.array(splits, np.int32) + 1,
        outputs=rng.integers(outputs - width + 1, size=len(splits)).astype(np.int32),
        features=features,
        thresholds=np.where(by_set, np.nan, rng.choice(cuts, len(by_set))),
        missing_left=rng.random(len(by_set)) < 0.5,
        category_sets=rng.choice([0, 255, *rng.integers(256, size=6)], (by_set.sum(), set_bytes)).astype(np.uint8),
        values=np.where(rng.random((leaves, 1)) < 0.5, certain, rng.normal(size=(leaves, width))),
        covers=rng.random(leaves) if rng.random() < 0.7 else rng.integers(2, size=leaves) * 1.0,
        gains=np.zeros(len(encoder.features)),
    )


def plain_leaves(trees, x):
    """The slow twin of the scorer: each node in turn passes its rows on."""
    out, node, split, leaf, category = np.empty((len(trees), x.shape[1]), np.int32), 0, 0, 0, 0
    for tree, size in enumerate(trees.sizes):
        queue = [np.arange(x.shape[1])]
        for place in range(size):
            rows, feature, node = queue[place], trees.features[node], node + 1
            if feature == LEAF:
                out[tree, rows], leaf = leaf, leaf + 1
                continue
            values = x[feature, rows]
            left = values <= trees.thresholds[split]
            if np.isnan(trees.thresholds[split]):
                members = np.flatnonzero(np.unpackbits(trees.category_sets[category], bitorder="little"))
                left, category = np.isin(values, members), category + 1
            left[np.isnan(values)], split = trees.missing_left[split], split + 1
            queue += [rows[left], rows[~left]]
    return out


def plain_margins(ensemble, leaves, offset):
    margins, values = ensemble.base + offset[:, None], ensemble.trees.values
    for output, reached in zip(ensemble.trees.outputs, leaves):
        margins[:, output : output + values.shape[1]] += values[reached]
    return margins


@given(
    seed=st.integers(0, 1000),
    splits=st.lists(st.sampled_from([0, 1, 2, 7, 30, 254, 255, 256, 900]), max_size=4),
    rows=st.sampled_from([0, 1, 24, 25, 511, 513, 1500]),
    shape=st.sampled_from([(1, 1), (3, 1), (3, 3)]),
    vocabularies=st.sampled_from([(), (5, 40), (255,)]),
    set_bytes=st.sampled_from([0, 1, 5, 32, 40]),
    distinct=st.sampled_from([3, 20, 5000]),
)
def test_scorer_equals_a_plain_walk(seed, splits, rows, shape, vocabularies, set_bytes, distinct):
    rng, encoder = np.random.default_rng(seed), encoder_of(2, vocabularies)
    cuts = np.append(rng.normal(size=distinct), SPECIAL)
    trees = random_trees(rng, encoder, splits, cuts, *shape, set_bytes)
    ensemble = TreeEnsemble(trees, rng.normal(size=shape[0]), "softmax" if shape[0] > 1 else "identity")
    ensemble.check(encoder, Target("y", pa.array([1, 2, 3]) if shape[0] > 1 else None))
    pool = np.concatenate([cuts, np.nextafter(cuts, np.inf), np.full(len(cuts) // 3, np.nan)])
    columns = {f"x{k}": rng.choice(pool, rows) for k in range(2)}
    columns |= {f"c{k}": rng.integers(-1, size, size=rows) for k, size in enumerate(vocabularies)}
    batch, offset = Batch(pa.record_batch(columns)), rng.normal(size=rows)
    leaves = plain_leaves(trees, encoder.encode(batch))
    np.testing.assert_array_equal(ensemble.leaves(encoder, batch), leaves)
    np.testing.assert_array_equal(ensemble.margins(encoder, batch, offset), plain_margins(ensemble, leaves, offset))


@pytest.mark.parametrize("splits", [40, 600])
@pytest.mark.parametrize(
    "stored",
    [
        lambda x: x,
        lambda x: x.astype(np.float32),
        lambda x: np.asfortranarray(x, np.float32),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1, ::-1],
        lambda x: np.nan_to_num(x * 3).astype(np.int16),
        lambda x: x.astype(">f8"),
        lambda x: csr_array(np.where(x < 0, 0, x)),
        lambda x: csr_array(np.where(x > 0, 0, x), dtype=np.float32),
    ],
)
def test_any_matrix_on_any_threads_in_any_blocks(stored, splits, monkeypatch):
    rng, encoder = np.random.default_rng(0), encoder_of(6)
    x = rng.choice(np.append(rng.normal(size=300), np.nan), (5000, 6))
    trees = random_trees(rng, encoder, [splits] * 3, np.append(x[~np.isnan(x)][:600], SPECIAL))
    ensemble, matrix = TreeEnsemble(trees, np.ones(1), "identity"), stored(x)
    plain = (matrix.toarray() if isinstance(matrix, csr_array) else matrix).astype(np.float64)
    expected = plain_margins(ensemble, plain_leaves(trees, plain.T), np.zeros(len(x)))
    np.testing.assert_array_equal(ensemble.margins(encoder, Batch(NO_COLUMNS, matrix)), expected)
    np.testing.assert_array_equal(ensemble.margins(encoder, Batch(NO_COLUMNS, matrix[:5])), expected[:5])
    for name, value in {"_WORK_A_THREAD": 1, "_READ_ROWS": 1500, "_SHALLOW_EXITS": 4000, "_DEEP_EXITS": 4000}.items():
        monkeypatch.setattr(scorer, name, value)
    np.testing.assert_array_equal(ensemble.margins(encoder, Batch(NO_COLUMNS, matrix), threads=3), expected)


@pytest.mark.parametrize(("cpu", "features"), [("generic", ""), ("haswell", "+avx2")])
def test_other_processors_equal_a_plain_walk(cpu, features):
    if features and not get_host_cpu_features().get("avx2"):
        pytest.skip("This processor cannot run that code.")
    script = "from test_ensemble import test_scorer_equals_a_plain_walk as test\n"
    script += "for rows in 5, 1500: test.hypothesis.inner_test(0, [30, 900, 900], rows, (3, 1), (5, 40), 5, 5000)"
    settings = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], cwd=os.path.dirname(__file__), env=settings, check=True)


def test_the_crown_holds_the_splits_that_most_rows_pass():
    rng, encoder = np.random.default_rng(1), encoder_of(2)
    trees = random_trees(rng, encoder, [900], rng.normal(size=9))
    trees = replace(trees, covers=rng.random(901) ** 9)
    covers = TreeEnsemble(trees, np.zeros(1), "identity").nodes.covers
    plan = plan_for(trees)
    splits_below = np.isin(plan.paths.nodes, plan.exits) & (trees.features != LEAF)
    assert len(plan.exits) == 256
    assert covers[splits_below].max() == pytest.approx(np.sort(covers[trees.features != LEAF])[-256])


def test_median_is_weighted_by_say():
    values = np.array([[1.0, 9.0], [2.0, 5.0], [3.0, 7.0]])
    assert weighted_median(values, np.array([1.0, 1.0, 1.0])).tolist() == [2, 7]
    assert weighted_median(values, np.array([5.0, 1.0, 1.0])).tolist() == [1, 9]
    rng, encoder = np.random.default_rng(0), encoder_of(2)
    trees, x = random_trees(rng, encoder, [7] * 5, rng.normal(size=9)), rng.normal(size=(700, 2))
    predicted = TreeEnsemble(trees, np.zeros(1), "median", np.ones(5)).predict(encoder, Batch(NO_COLUMNS, x), None, 1)
    np.testing.assert_array_equal(predicted, np.median(trees.values[plain_leaves(trees, x.T), 0], axis=0))


def test_links():
    margins = np.array([[0.5], [-800.0], [800.0]])
    np.testing.assert_allclose(linked("logistic", margins)[:, 1], [1 / (1 + np.exp(-0.5)), 0, 1], atol=1e-15)
    np.testing.assert_allclose(linked("exp", margins[:1]), np.exp([0.5]))
    np.testing.assert_allclose(linked("softmax", np.log([[1.0, 3.0]]) + 5000), [[0.25, 0.75]])
    assert linked("shares", margins[:1], 2).tolist() == [[0.75, 0.25]]
    assert linked("mean", margins[:1], 2).tolist() == [0.25]


def test_nodes_add_up():
    rng, encoder = np.random.default_rng(0), encoder_of(2, (9,))
    trees = random_trees(rng, encoder, [0, 5, 20], rng.normal(size=9))
    nodes, last = TreeEnsemble(trees, np.zeros(1), "identity").nodes, slice(-21, None)
    root, splits = trees.starts[2], np.flatnonzero(trees.features != LEAF)
    assert nodes.covers[root] == pytest.approx(trees.covers[last].sum())
    assert nodes.means[root, 0] == pytest.approx(np.average(trees.values[last, 0], weights=trees.covers[last]))
    assert nodes.lefts[root] == root + 1
    np.testing.assert_array_equal(nodes.depths[nodes.lefts[splits] + 1], nodes.depths[splits] + 1)
    np.testing.assert_array_equal(nodes.sets[splits] >= 0, trees.features[splits] == 2)


def changed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("sizes", lambda a: a[::-1]),
        ("sizes", lambda a: a + np.array([1, -1], np.int32)),
        ("sizes", lambda a: np.array([-1, a.sum() + 1], np.int32)),
        ("sizes", lambda a: a.astype(np.int64)),
        ("outputs", lambda a: a + 1),
        ("outputs", lambda a: a - 1),
        ("outputs", lambda a: a[:1]),
        ("features", lambda a: changed(a, 0, 3)),
        ("features", lambda a: changed(a, 0, -2)),
        ("features", lambda a: changed(a, 0, LEAF)),
        ("features", lambda a: a[::-1]),
        ("features", lambda a: np.where(a == 2, 0, a)),
        ("thresholds", lambda a: a[1:]),
        ("thresholds", np.nan_to_num),
        ("missing_left", lambda a: a.astype(np.uint8)),
        ("category_sets", lambda a: a[1:]),
        ("values", lambda a: a[:, 0]),
        ("values", lambda a: np.tile(a, 2)),
        ("values", lambda a: changed(a, 0, np.nan)),
        ("covers", lambda a: -a),
        ("gains", lambda a: a[1:]),
    ],
)
def test_an_edited_tree_is_refused(name, edit):
    rng, encoder = np.random.default_rng(0), encoder_of(2, (9,))
    trees = random_trees(rng, encoder, [3, 20], rng.normal(size=9))
    edited = replace(trees, **{name: edit(getattr(trees, name))})
    with pytest.raises(ValueError, match="malformed"):
        TreeEnsemble(edited, np.zeros(1), "identity").check(encoder, Target("y"))


@pytest.mark.parametrize(
    "edit",
    [
        {"link": "logistic"},
        {"link": "cubic"},
        {"link": "median"},
        {"link": "median", "says": np.ones(3)},
        {"link": "median", "says": -np.ones(1)},
        {"base": np.zeros(2)},
        {"base": np.zeros(1, np.float32)},
        {"base": np.full(1, np.inf)},
    ],
)
def test_an_edited_ensemble_is_refused(edit):
    rng, encoder = np.random.default_rng(0), encoder_of(2)
    ensemble = TreeEnsemble(random_trees(rng, encoder, [3], [0.5]), np.zeros(1), "identity")
    with pytest.raises(ValueError, match="malformed"):
        replace(ensemble, **edit).check(encoder, Target("y"))
