import json

import numpy as np
import pyarrow as pa
import pytest
from probes import echo
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk
from tables import write_parquet

from silvics.cluster import predicting
from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import compare, evaluate, evaluate_all
from silvics.cluster.sources import open_source
from silvics.ensembles import records
from silvics.ensembles.errors import InputError

HERE = Compute(threads=2)


def scores(rows=2000):
    rng = np.random.default_rng(0)
    y, (first, second) = rng.integers(0, 2, rows), rng.normal(size=(2, rows))
    return {"y": y, "x": expit(first + 2 * y - 1), "worse": expit(first + second + 2 * y - 1)}


def source(columns):
    return open_source(pa.table(columns))


def placements(y, x):
    """DeLong's components: each positive's share of negatives beaten, and the reverse."""
    wins = (x[y == 1, None] > x[y == 0]) * 1.0
    return wins.mean(axis=1), wins.mean(axis=0)


def test_metrics_intervals_and_plots():
    data = scores()
    y, x = data["y"], data["x"]
    found = records.loads(records.dumps(evaluate(echo(classes=[0, 1]), source(data), HERE)))
    losses = -np.log(np.where(y, x, 1 - x))
    assert found.rows == 2000 and found.metrics["auc"] == pytest.approx(sk.roc_auc_score(y, x))
    assert found.intervals["log_loss"] == pytest.approx(stats.ttest_1samp(losses, 0).confidence_interval())
    wilson = stats.binomtest(int(((x > 0.5) == y).sum()), 2000).proportion_ci(method="wilson")
    assert found.intervals["accuracy"] == pytest.approx(tuple(wilson), abs=1e-4)
    (curves,) = found.plots.curves
    assert found.plots.confusion.tolist() == [*sk.confusion_matrix(y, x > 0.5).tolist(), [0, 0]]
    assert len(curves.recalls) <= 200
    assert np.trapezoid(curves.recalls, curves.false_positive_rates) == pytest.approx(found.metrics["auc"], abs=2e-3)
    assert curves.recalls == pytest.approx([(x[y == 1] >= cut).mean() for cut in curves.thresholds])
    assert curves.observed_rates == pytest.approx(y[np.argsort(x)].reshape(10, -1).mean(axis=1))
    assert json.loads(json.dumps(found.as_json(), allow_nan=False))["intervals"].keys() == found.metrics.keys()


def test_auc_holds_with_most_scores_in_a_sliver_and_many_far_from_it():
    data = scores(400_000)
    data["x"] = np.where(np.arange(400_000) % 5 < 3, 0.3 + data["x"] * 1e-9, data["x"])
    found, y, x = evaluate(echo(classes=[0, 1]), source(data), HERE).metrics, data["y"], data["x"]
    expected = sk.roc_auc_score(y, x), sk.average_precision_score(y, x)
    assert (found["auc"], found["average_precision"]) == pytest.approx(expected, abs=1e-5)


def test_a_perfect_score_on_few_rows_is_no_certainty():
    found = evaluate(echo(classes=[0, 1]), source({"y": [0, 1] * 10, "x": [0.1, 0.9] * 10}), HERE)
    assert found.metrics["accuracy"] == 1 and 0.75 < found.intervals["accuracy"][0] < 0.9


def test_regression_keeps_a_bounded_sample():
    x = np.arange(30_000.0)
    found = evaluate(echo(), source({"x": x, "y": x + 2}), HERE)
    assert found.metrics["rmse"] == 2 and 1800 < len(found.plots.actual) < 2200
    assert set(found.plots.actual - found.plots.predicted) == {2}


def test_a_cluster_and_any_layout_give_the_same_bits(cluster, tmp_path, monkeypatch):
    data, models = pa.table(scores(40_000)), [echo(classes=[0, 1]), echo("worse", classes=[0, 1])]
    expected = [evaluate(model, open_source(data), HERE).as_json() for model in models]
    for index, (start, rows) in enumerate([(0, 1), (1, 0), (1, 15_000), (15_001, 24_999)]):
        write_parquet(tmp_path / f"part-{index}.parquet", data.slice(start, rows), row_group_size=7000)
    monkeypatch.setattr(predicting, "_KEPT_PREDICTIONS", 0)
    assert [found.as_json() for found in evaluate_all(models, open_source(tmp_path), cluster)] == expected


def test_comparison_is_paired():
    data = scores()
    y, better, worse = data["y"], echo(classes=[0, 1]), echo("worse", classes=[0, 1])
    found = compare(better, worse, source(data), HERE, confidence=0.9)
    losses = [-np.log(np.where(y, data[name], 1 - data[name])) for name in ("worse", "x")]
    gain = found.gains["loss"]
    assert (gain.low, gain.high) == pytest.approx(stats.ttest_rel(*losses).confidence_interval(0.9)) and gain.low > 0
    parts = [ours - theirs for ours, theirs in zip(placements(y, data["x"]), placements(y, data["worse"]))]
    delong = np.sqrt(sum(part.var(ddof=1) / len(part) for part in parts))
    assert (found.gains["auc"].value, found.gains["auc"].standard_error) == pytest.approx(
        (parts[0].mean(), delong), 1e-3
    )
    assert compare(worse, better, source(data), HERE).gains["auc"].high < 0
    assert compare(better, better, source(data), HERE).gains["loss"].high == 0


def test_repeating_each_keys_rows_does_not_narrow_an_interval():
    data, models = scores(100), (echo(classes=[0, 1]), echo("worse", classes=[0, 1]))
    repeated = source({name: np.tile(values, 25) for name, values in (data | {"user": np.arange(100)}).items()})
    once, by_key = compare(*models, source(data), HERE), compare(*models, repeated, HERE, key="user")
    for name, gain in once.gains.items():
        assert by_key.gains[name].standard_error == pytest.approx(gain.standard_error, rel=0.05)
    assert compare(*models, repeated, HERE).gains["loss"].standard_error < once.gains["loss"].standard_error / 4


def test_both_models_are_measured_by_the_challengers_loss():
    data = source({"y": [0.0, 1, 5], "x": [1.0, 1, 1], "w": [1, 1, 2]})
    challenger = echo(target={"loss": "huber", "loss_parameter": 1.0, "weight": "w"})
    found = compare(challenger, echo(target={"loss": "huber", "loss_parameter": 0.1}), data, HERE)
    assert found.holder.metrics["huber"] == (0.5 + 2 * 3.5) / 4 and found.gains["loss"].value == 0


def test_null_and_unseen_labels():
    model = echo(classes=["no", "yes"])
    found = evaluate(model, source({"y": ["no", "yes", "maybe", None], "x": [0.1, 0.9, 0.9, 0.9]}), HERE)
    assert (found.rows, found.rows_left_out, found.unseen_labels, found.metrics["accuracy"]) == (3, 1, 1, 2 / 3)
    assert evaluate(echo(), source({"y": [-1.0], "x": [0.0]}), HERE).unseen_labels == 0


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": ["NO", "YES"], "x": [0.1, 0.9]}, "none of the labels"),
        ({"y": pa.nulls(1, pa.string()), "x": [0.1]}, "No row has"),
        ({"y": pa.nulls(0, pa.string()), "x": np.empty(0)}, "no rows"),
        ({"x": [0.1]}, "no column 'y'"),
    ],
)
def test_data_that_cannot_be_evaluated(columns, message):
    with pytest.raises(InputError, match=message):
        evaluate(echo(classes=["no", "yes"]), source(columns), HERE)
