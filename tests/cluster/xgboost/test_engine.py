"""The XGBoost engine, in this process and on workers."""

import os
import shutil
import subprocess
import sys

import fits
import numpy as np
import pandas as pd
import psutil
import pytest
import recipes
import xgboost
from faults import Strike

import silvics
from silvics.cluster.fits import checkpoints
from silvics.cluster.xgboost.fit import _has_gpu
from silvics.ensembles.recipe import Recipe

ENGINE = {"engine": "xgboost", "n_estimators": 12}
RECIPE = Recipe("y", params=ENGINE | {"n_estimators": 30, "max_depth": 4, "learning_rate": 0.3}, weight="w")


def train(x, y, *, columns=None, options=None, **params):
    return silvics.train(x.assign(y=y, **(columns or {})), target="y", params=ENGINE | params, **(options or {}))


def probabilities(plain):
    return silvics.Model(plain).predict_proba(recipes.table())


@pytest.mark.parametrize("target", ["amount", "flag"])
def test_it_is_xgboost_on_the_raw_values_where_bins_are_exact(target):
    frame, targets = fits.mixed(1500)
    x, y = frame.drop(columns="many").round(1), np.asarray(targets[target])
    x.loc[(y > 0) & (x.c > 0), "d"] = np.nan  # so that some splits part the missing from all numbers
    weights, offset = np.random.default_rng(0).integers(1, 4, len(x)), x.b / 3
    model = train(
        x,
        y,
        columns={"w": weights, "o": offset},
        options={"weight": "w", "offset": "o"},
        **fits.EXACT,
        max_depth=3,
        min_hessian_leaf=20,
        l1_regularization=0.5,
        min_gain=0.1,
    )
    margin, named = model.plain.predictor.base[0] + offset, model.encode(x.assign(o=offset)).drop(columns="o")
    kinds = ["c" if name == "few" else "float" for name in named]
    rows = xgboost.DMatrix(named, y, weight=weights, base_margin=margin, feature_types=kinds, enable_categorical=True)
    theirs = {"eta": 0.3, "max_depth": 3, "min_child_weight": 20, "alpha": 0.5, "gamma": 0.1, "nthread": 1}
    theirs |= {"objective": "binary:logistic", "max_delta_step": 10} if target == "flag" else {}
    ours = model.predict_proba(x.assign(o=offset))[:, 1] if model.classes else model.predict(x.assign(o=offset))
    np.testing.assert_allclose(ours, xgboost.train(theirs, rows, 12).predict(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("grade", {"class_weight": "balanced", "max_features": 0.5, "subsample": 0.8}),
        ("count", {"loss": "poisson"}),
        ("count", {"loss": "tweedie", "tweedie_power": 1.2}),
        ("amount", {"loss": "absolute_error", "learning_rate": 0.3}),
        ("amount", {"loss": "quantile", "quantile": 0.8, "learning_rate": 0.5, "max_features_per_tree": 0.8}),
    ],
)
def test_it_learns_as_well_as_the_native_engine(target, params):
    frame, targets = fits.mixed(3000)
    x, y, params = frame[:2000], np.asarray(targets[target]), {"n_estimators": 40, "max_depth": 4} | params
    models = [
        train(x, y[:2000], options={"task": None if target == "grade" else "regression"}, engine=engine, **params)
        for engine in ("xgboost", "native")
    ]
    theirs, ours = (model.stages(frame.assign(y=y)[2000:]).together for model in models)
    assert theirs[-1] < theirs[0] and theirs[-1] < 1.1 * ours[-1]


def test_it_stops_on_our_metric_and_can_be_continued():
    frame, targets = fits.mixed(2000)
    x, y, valid = frame[:1500], targets["flag"][:1500], frame.assign(y=targets["flag"])[1500:]
    stopping = {"n_estimators": 300, "learning_rate": 0.5, "scoring": "auc", "n_iter_no_change": 5}
    model = train(x, y, options={"valid": valid}, **stopping)
    assert model.params["n_estimators"] < 100 and model.params["engine"] == "xgboost"
    assert model.evaluate(valid).metrics["auc"] == pytest.approx(model.curves["auc"].max(), abs=1e-4)
    for engine in ("xgboost", "native"):
        longer = train(x, y, options={"start_from": model}, engine=engine)
        assert len(longer.plain.predictor.trees) == len(model.plain.predictor.trees) + 12
        assert longer.evaluate(x.assign(y=y)).metrics["log_loss"] < model.evaluate(x.assign(y=y)).metrics["log_loss"]


def test_constraints_hold_and_a_large_mean_keeps_its_digits():
    x = pd.DataFrame({"a": np.linspace(0, 6, 500)})
    model = train(x, 1e9 + x.a + np.sin(5 * x.a), monotonic_cst={"a": 1}, learning_rate=0.5)
    predictions = model.predict(x)
    assert (np.diff(predictions) >= 0).all()
    np.testing.assert_allclose(predictions - 1e9, x.a, atol=1.1)


@pytest.mark.parametrize(("scale", "weight"), [(1e-8, 1), (1e20, 1), (1, 1e-9)])
def test_units_do_not_matter(scale, weight):
    frame, targets = fits.mixed(500)
    plain = train(frame, targets["amount"], max_depth=2)
    scaled = train(frame, targets["amount"] * scale, columns={"w": weight}, options={"weight": "w"}, max_depth=2)
    np.testing.assert_allclose(scaled.predict(frame) / scale, plain.predict(frame), atol=1e-3)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"min_samples_leaf": 5}, "cannot honour min_samples_leaf"),
        ({"sampling": "goss"}, "cannot honour sampling"),
        ({"loss": "huber"}, "cannot honour loss"),
        ({"loss": "quantile", "monotonic_cst": {"a": 1}}, "cannot honour monotonic_cst"),
        ({"engine": "native", "device": "cuda"}, "CPUs alone"),
        *([] if _has_gpu() else [({"engine": None, "device": "cuda"}, "needs an NVIDIA GPU")]),
    ],
)
def test_what_it_cannot_honour_is_refused(params, message):
    with pytest.raises(silvics.InputError, match=message):
        train(pd.DataFrame({"a": np.arange(50) / 7}), np.arange(50) / 3, **params)


def test_a_local_cluster_opens_no_port_and_goes_on_after_a_lost_worker(cluster, tmp_path):
    cluster.client.wait_for_workers(2, timeout=120)
    workers, addresses, rounds = list(cluster.client.run(os.getpid).values()), set(), []

    def watch(stage, done, total):
        if stage == "boosting":
            rounds.append(done)
            for process in (psutil.Process(pid) for pid in workers if done == 0 and len(rounds) == 1):
                addresses.update(link.laddr.ip for link in process.net_connections() if link.status == "LISTEN")

    strike = Strike(tmp_path / "struck", "boosting", 20, after=1)
    model = recipes.fit(RECIPE, recipes.table(), cluster, strike, watcher=watch)
    assert strike.marker.exists() and addresses == {"127.0.0.1"}
    np.testing.assert_allclose(probabilities(model), probabilities(recipes.fit(RECIPE, recipes.table())), atol=1e-5)


def test_an_interrupted_fit_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    def interrupt(stage, done, total):
        if (stage, done) == ("boosting", 20):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "LONG_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_TIME_SHARE", 1e6)
    whole, update, grown = recipes.fit(RECIPE, recipes.table()), xgboost.Booster.update, []
    with pytest.raises(KeyboardInterrupt):
        recipes.fit(RECIPE, recipes.table(), watcher=interrupt, checkpoints=tmp_path)
    monkeypatch.setattr(xgboost.Booster, "update", lambda *given: (grown.append(given[2]), update(*given)))
    resumed = recipes.fit(RECIPE, recipes.table(), checkpoints=tmp_path)
    assert grown == list(range(20, 30))
    np.testing.assert_allclose(probabilities(resumed), probabilities(whole), atol=1e-5)


RING = """
import pathlib, sys, distributed, recipes, silvics, xgboost
from faults import Strike
from silvics.cluster.compute import Compute
from silvics.ensembles.recipe import Recipe

class InRing(Strike):
    def __call__(self, rank, stage, done):
        assert stage not in ("stopping", "boosting") or self.marker.exists() or xgboost.collective.get_world_size() == 2
        Strike.__call__(self, rank, stage, done)

if __name__ == "__main__":
    params = {"engine": "xgboost", "n_estimators": 30, "max_depth": 4, "learning_rate": 0.3, "early_stopping": True}
    recipe, rows = Recipe("y", params=params, weight="w"), recipes.table()
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="192.0.2.1", dashboard_address=None) as group:
        with distributed.Client(group, set_as_default=False) as client:
            models = [recipes.fit(recipe, rows)]
            for rank in map(int, sys.argv[2:]):
                client.wait_for_workers(2, timeout=120)
                strike = InRing(pathlib.Path(sys.argv[1]) / str(rank), "stopping", 9, rank)
                models.append(recipes.fit(recipe, rows, Compute(client), strike))
    print(*(silvics.Model(model).evaluate(recipes.table(seed=1)).metrics["log_loss"] for model in models))
"""


def test_workers_on_a_network_form_a_ring_that_outlives_one_of_them(tmp_path):
    """The network is a namespace with no way out."""
    inside = ["unshare", "--map-root-user", "--net", "sh", "-c"]
    network = "ip link set lo up && ip address add 192.0.2.1/32 dev lo"
    if not shutil.which("unshare") or subprocess.run([*inside, network], capture_output=True).returncode:
        pytest.skip("needs network namespaces and iproute2")
    (tmp_path / "ring.py").write_text(RING)
    command = [*inside, f"{network} && exec {sys.executable} {tmp_path}/ring.py {tmp_path} 0"]
    settings = os.environ | {"PYTHONPATH": os.path.dirname(recipes.__file__)}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0 and (tmp_path / "0").exists(), done.stderr
    alone, together = map(float, done.stdout.splitlines()[-1].split())
    assert together == pytest.approx(alone, rel=0.02)
