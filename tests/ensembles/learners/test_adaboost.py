import numpy as np
import pytest
import sites
from fits import fit, mixed, predict
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

from silvics.cluster.sources import open_source
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe


@pytest.mark.parametrize(("classes", "depth"), [(2, 1), (2, 3), (4, 2)])
def test_samme_agrees_with_scikit_learn(classes, depth):
    rng = np.random.default_rng(classes)
    x, weight = rng.integers(0, 30, (1500, 4)).astype(float), rng.uniform(1, 2, 1500)
    y = (np.sin(x[:, 0] / 4) + x[:, 1] / 12 + rng.normal(size=1500) / 2).astype(int) % classes
    params = {"n_estimators": 12, "learning_rate": 0.7}
    model = fit(x, y, "adaboost", weight=weight, recipe={"task": "classification"}, max_depth=depth, **params)
    oracle = AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth), **params).fit(x, y, weight)
    np.testing.assert_allclose(model.predictor.says, oracle.estimator_weights_, atol=1e-5)
    np.testing.assert_array_equal(predict(model, x).argmax(axis=1), oracle.predict(x))


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_weights_follow_the_rule(loss):
    x, y = np.arange(10.0)[:, None], np.array([5.56, 5.7, 5.91, 6.4, 6.8, 7.05, 8.9, 8.7, 9.0, 9.05])
    weights, says, stumps = np.full(10, 0.1), [], []
    for _ in range(3):
        sides = [(slice(k), slice(k, 10)) for k in range(1, 10)]
        options = [
            np.repeat([np.average(y[s], weights=weights[s]) for s in pair], [k, 10 - k])
            for k, pair in enumerate(sides, 1)
        ]
        stump = min(options, key=lambda option: weights @ (y - option) ** 2)
        errors = abs(y - stump) / abs(y - stump).max()
        errors = {"linear": errors, "square": errors**2, "exponential": 1 - np.exp(-errors)}[loss]
        beta = weights @ errors / (1 - weights @ errors)
        if beta >= 1:
            break
        says.append(-np.log(beta))
        stumps.append(stump)
        weights = weights * beta ** (1 - errors) / (weights @ beta ** (1 - errors))
    model = fit(x, y, "adaboost", n_estimators=3, max_depth=1, loss=loss)
    np.testing.assert_allclose(model.predictor.says, says, atol=1e-5)
    for row, values in enumerate(np.transpose(stumps)):
        order = values.argsort()
        median = values[order][np.searchsorted(np.cumsum(np.array(says)[order]), sum(says) / 2)]
        assert predict(model, x)[row] == pytest.approx(median, abs=1e-5)


def test_a_perfect_tree_ends_training():
    x = np.arange(20.0)[:, None]
    model = fit(x, x[:, 0] > 6, "adaboost")
    assert len(model.predictor.trees) == 1
    np.testing.assert_array_equal(predict(model, x).argmax(axis=1), x[:, 0] > 6)


@pytest.mark.parametrize("target", ["flag", "grade", "amount"])
def test_no_layout_or_interruption_changes_the_model(target):
    x, targets = mixed(2000)
    source = open_source(x, beside={"y": np.asarray(targets[target])})
    program = Fit(Recipe("y", "adaboost", {"n_estimators": 8, "max_depth": 3, "min_samples_leaf": 4}), source)
    expected, journal = program.assemble(sites.run(program, [source], threads=2)), {}
    with pytest.raises(sites.Interrupted):
        sites.run(program, [source], 2, journal=journal, stop_at=6)
    assert program.assemble(sites.run(program, [source], 3, 2, journal=journal)).fingerprint == expected.fingerprint
