import numpy as np
import pytest
from scipy.special import softmax

from silvics.ensembles import losses


@pytest.mark.parametrize("classes", [2, 5])
def test_a_sweep_steps_the_margins_and_gives_the_gradients_of_the_log_loss(classes):
    rng, rows, outputs = np.random.default_rng(0), 1300, classes if classes > 2 else 1
    margins, steps = rng.normal(size=(2, outputs, rows)) * rng.choice([0.1, 3, 500], rows)
    y, weights = rng.integers(0, classes, rows).astype(float), rng.uniform(0, 2, rows).astype(np.float32)
    truths, largest = (
        losses.Truths(margins.copy(), y, weights, steps.copy().view(np.float32)),
        np.zeros((outputs, 2), "i4"),
    )
    for start, stop in (0, 77), (77, rows):
        (losses._softmax if classes > 2 else losses._logistic)(truths, 0.0, True, largest, start, stop)
    np.testing.assert_array_equal(truths.margins, margins + steps)
    shares = softmax(np.vstack([np.zeros((classes - outputs, rows)), margins + steps]), axis=0)
    gradients, hessians = shares - (y == np.arange(classes)[:, None]), shares * (1 - shares)
    expected = np.stack([gradients, hessians * (classes / (classes - 1) if classes > 2 else 1)], axis=2)[-outputs:]
    pairs = truths.pairs.reshape(outputs, rows, 2)
    np.testing.assert_allclose(pairs, expected * weights[:, None], rtol=1e-5, atol=5e-7 if classes > 2 else 1e-15)
    np.testing.assert_array_equal(largest.view(np.float32), np.abs(pairs).max(axis=1))
