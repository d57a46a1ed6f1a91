import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.special import huber as huber_terms
from sklearn import metrics as sk

from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.metrics import Tally, higher_is_better
from silvics.ensembles.uncertainty import Influence


def classes(count, positive=None):
    return Target("y", pa.array(range(count)), count - 1 if positive is None else positive, loss="log_loss")


def tally(target, y, predictions, weights=None, names=None, **options):
    y, predictions = np.asarray(y, float), np.asarray(predictions, float)
    if target.classes is not None and predictions.ndim == 1:
        predictions = np.stack([1 - predictions, predictions], axis=1)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    return Tally.of(target, Truth(y, weights), predictions, names, **options)


def sample(count, rows=400, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, count, rows)
    probabilities = softmax(rng.normal(size=(rows, count)).round(1) + np.eye(count)[y], axis=1)
    return y, probabilities, rng.exponential(size=rows) * (rng.random(rows) > 0.1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes_match_scikit_learn(weighted, positive):
    y, p, w = sample(2)
    w = w if weighted else None
    hit, score = y == positive, p[:, positive]
    assert tally(classes(2, positive), y, p, w).metrics() == pytest.approx(
        {
            "auc": sk.roc_auc_score(hit, score, sample_weight=w),
            "average_precision": sk.average_precision_score(hit, score, sample_weight=w),
            "log_loss": sk.log_loss(y, p, sample_weight=w),
            "brier": sk.brier_score_loss(hit, score, sample_weight=w),
            "accuracy": sk.accuracy_score(y, p.argmax(1), sample_weight=w),
            "f1": sk.f1_score(y, p.argmax(1), pos_label=positive, sample_weight=w),
        },
        rel=1e-9,
    )


def test_many_classes_match_scikit_learn():
    y, p, w = sample(4)
    assert tally(classes(4), y, p, w).metrics() == pytest.approx(
        {
            "auc": sk.roc_auc_score(y, p, multi_class="ovr", sample_weight=w),
            "average_precision": sk.average_precision_score(np.eye(4)[y], p, sample_weight=w),
            "log_loss": sk.log_loss(y, p, sample_weight=w),
            "brier": np.average(np.square(p - np.eye(4)[y]).sum(1), weights=w),
            "accuracy": sk.accuracy_score(y, p.argmax(1), sample_weight=w),
            "f1": sk.f1_score(y, p.argmax(1), average="macro", sample_weight=w),
        },
        rel=1e-9,
    )


@pytest.mark.parametrize(
    ("loss", "parameter", "oracle"),
    [
        ("squared_error", 0, sk.root_mean_squared_error),
        ("absolute_error", 0, sk.mean_absolute_error),
        ("huber", 0.7, lambda y, p, sample_weight: np.average(huber_terms(0.7, y - p), weights=sample_weight)),
        ("quantile", 0.9, lambda *pair, **w: sk.mean_pinball_loss(*pair, alpha=0.9, **w)),
        ("poisson", 0, sk.mean_poisson_deviance),
        ("gamma", 0, sk.mean_gamma_deviance),
        ("tweedie", 1.3, lambda *pair, **w: sk.mean_tweedie_deviance(*pair, power=1.3, **w)),
    ],
)
def test_each_loss_has_its_own_metric(loss, parameter, oracle):
    y, p, w = np.random.default_rng(0).exponential(size=(3, 200))
    y[:50] *= loss == "gamma"
    found = tally(Target("y", loss=loss, loss_parameter=parameter), y, p, w, ["loss", "r2"]).metrics()
    assert found == pytest.approx({"loss": oracle(y, p, sample_weight=w), "r2": sk.r2_score(y, p, sample_weight=w)})


def test_auc_is_global_and_not_a_mean_of_parts():
    parts = [tally(classes(2), [0, 1], [0.1, 0.2]), tally(classes(2), [0, 1], [0.8, 0.9]), tally(classes(2), [], [])]
    assert Tally.merged(parts).metrics()["auc"] == 0.75


@given(st.integers(0, 99), st.sampled_from([0, 2, 3]), st.lists(st.integers(0, 3000), max_size=5))
def test_any_cut_and_order_gives_the_same_bits(seed, count, cuts):
    rng = np.random.default_rng(seed)
    target = classes(count) if count else Target("y")
    y = rng.integers(0, count, 3000) if count else rng.normal(size=3000)
    p = softmax(rng.normal(size=(3000, count)) * 5, axis=1) if count else rng.normal(size=3000)
    w = np.concatenate([np.ones(1000), np.sort(10.0 ** rng.uniform(-20, 20 * (seed % 2), 2000))])
    parts = [tally(target, y[at], p[at], w[at], among=10**6) for at in np.split(np.arange(3000), sorted(cuts))]
    rng.shuffle(parts)
    assert sum(parts[1:], parts[0]).metrics() == tally(target, y, p, w, among=10**6).metrics()


@pytest.mark.parametrize(
    "squeeze",
    [
        expit,
        lambda margin: expit(margin * 3 - 40),
        lambda margin: expit(margin * 2 + 20),
        lambda margin: 0.3 + margin * 1e-9,
        lambda margin: np.where(np.arange(len(margin)) % 100, 0.7 + margin * 1e-9, expit(margin * 5)),
    ],
)
def test_auc_holds_where_scores_crowd(squeeze):
    rng = np.random.default_rng(0)
    y = rng.random(300_000) < 0.3
    scores = squeeze(rng.normal(size=len(y)) + y)
    found = tally(classes(2), y, scores, names=["auc"])
    assert max(len(spread.keys) for spread in found.spreads.values()) <= 2**16
    assert found.metrics()["auc"] == pytest.approx(sk.roc_auc_score(y, scores), abs=1e-6)


def test_a_weight_of_two_is_a_repeated_row():
    y, p, _ = sample(3)
    twice = np.arange(400) % 3 == 0
    repeated = tally(classes(3), np.append(y, y[twice]), np.vstack([p, p[twice]]))
    assert tally(classes(3), y, p, 1.0 + twice).metrics() == repeated.metrics()


def test_r2_survives_a_target_far_from_zero():
    y, noise, w = np.random.default_rng(0).random((3, 500))
    found = tally(Target("y"), y + 1e11, y + noise / 4 + 1e11, w).metrics()["r2"]
    assert found == pytest.approx(sk.r2_score(y, y + noise / 4, sample_weight=w), rel=1e-4)


def test_undefined_metrics_are_left_out():
    assert tally(classes(2), [0, 0], [0.1, 0.2]).metrics().keys() == {"log_loss", "brier", "accuracy"}
    assert tally(Target("y"), [0.1] * 3, [1, 2, 3], [0.3, 0.7, 1.1]).metrics().keys() == {"rmse", "mae"}
    assert "gamma_deviance" not in tally(Target("y", loss="gamma"), [0, 1], [1, 1]).metrics()
    assert tally(classes(2), [0, 1], [0.1, 0.2], [0, 0]).metrics() == {}


def test_an_unseen_label_is_a_mistake():
    found = tally(classes(2), [0, 1, -1], [0.0, 1.0, 0.0]).metrics()
    assert (found["accuracy"], found["log_loss"]) == pytest.approx((2 / 3, 52 * np.log(2) / 3))


def test_names():
    assert higher_is_better("auc") and not higher_is_better("loss")
    with pytest.raises(InputError, match="Did you mean 'rmse'"):
        tally(Target("y"), [1], [1], names=["rsme"])


@pytest.mark.parametrize("count", [0, 2, 3])
def test_influence_is_the_slope_in_a_rows_weight(count):
    y, p, w = sample(count or 2, rows=60)
    target, p = (classes(count), p) if count else (Target("y"), p[:, 1])
    y[:2] = -1
    whole = tally(target, y, p, w)
    influences = Influence(target, whole).of(Truth(y * 1.0, w), p)
    for row in range(0, 60, 7):
        nudged = tally(target, y, p, w * (1 + 1e-5 * (np.arange(60) == row))).metrics()
        slopes = {name: (nudged[name] - value) / 1e-5 for name, value in whole.metrics().items()}
        assert {name: values[row] for name, values in influences.items()} == pytest.approx(slopes, abs=1e-6)
