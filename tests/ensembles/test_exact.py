import math

import numpy as np
import sites
from hypothesis import given
from hypothesis import strategies as st

from silvics.ensembles.exact import exact_sum, exps, logs, rounded, stream, uniforms
from silvics.ensembles.quantiles import Values, quantiles

SEEDS = st.integers(0, 2**32)


def test_exp_and_log_are_right_to_the_last_bits():
    x = np.random.default_rng(0).uniform(-600, 600, 10_000)
    np.testing.assert_allclose(exps(x), np.exp(x), rtol=1e-15)
    np.testing.assert_allclose(logs(np.exp(x)), x, rtol=1e-14, atol=1e-15)


@given(st.lists(st.floats(-1e300, 1e300), max_size=40), st.integers(0, 40))
def test_sums_are_exact_however_they_are_cut(terms, cut):
    assert rounded(exact_sum(np.array(terms[:cut])) + exact_sum(np.array(terms[cut:]))) == math.fsum(terms)


def test_streams_are_uniform_and_independent():
    one, other = (uniforms(stream(0, label), np.arange(100_000)) for label in "ab")
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.01
    assert np.ptp(np.histogram(one, 10, (0, 1))[0]) < 600


@given(SEEDS, st.floats(0.01, 0.99))
def test_quantiles_match_a_sort(seed, share):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=200) * 10.0 ** rng.integers(-5, 5, 200)).astype(np.float32)
    weights, counted, buckets = rng.integers(1, 5, 200), rng.random(200) < 0.8, rng.integers(0, 3, 200)
    found = []

    def program(site):
        own = slice(100 * site.rank, 100 * site.rank + 100)
        part = Values(values[own], counted[own], weights[own].astype(np.float32), buckets[own].astype(float))
        found.append(quantiles(site, lambda: [part], share, 4.0, 4))

    sites.run(program, [], 2)
    chosen = [counted & (buckets == bucket) for bucket in range(3)]
    expected = [np.quantile(values[c], share, weights=weights[c], method="inverted_cdf") for c in chosen]
    np.testing.assert_array_equal(found, [[*expected, 0]] * 2)
