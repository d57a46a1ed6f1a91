"""Every tree learner gives its one model on real workers, whatever happens to them."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import dask.config
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import recipes
from faults import KillAll, Poisoned, Slow, Spilled, Strike
from recipes import LOADING, RECIPES, Midway, Stepping, doomed_client, fit, table, undisturbed

import silvics
from silvics.cluster import scoring, training
from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import evaluate
from silvics.cluster.fits.journal import Journal
from silvics.cluster.fits.memory import Needs
from silvics.cluster.fits.runtime import run
from silvics.cluster.pieces import split
from silvics.cluster.scoring import score
from silvics.cluster.sources import open_source
from silvics.ensembles.errors import ClusterError, InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe

each_learner = pytest.mark.parametrize("learner", RECIPES)


def written(folder, rows, cuts):
    folder.mkdir(exist_ok=True)
    for number, (start, stop) in enumerate(pairwise([0, *cuts, len(rows)])):
        pq.write_table(rows[start:stop], folder / f"part-{number}.parquet", row_group_size=400)
    return folder


@pytest.fixture(scope="module")
def one_file(tmp_path_factory):
    return written(tmp_path_factory.mktemp("one"), table(), [])


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    return written(
        tmp_path_factory.mktemp("many"), table(), [1, 8, 90, 91, 400, 999, 1000, 1500, 1510, 2200, 2990, 2999]
    )


def is_undisturbed(model):
    return model.fingerprint == undisturbed(model.card.learner).fingerprint


def midway(learner):
    """How far a fit has got in its round 7. A single tree has no rounds."""
    return 0 if learner == "tree" else 7


@each_learner
@pytest.mark.parametrize("workers", [1, 2, 7, 3], scope="module")
def test_any_cluster_and_any_files_give_one_model(elastic, one_file, many_files, workers, learner):
    compute = elastic.sized(workers)
    assert is_undisturbed(fit(RECIPES[learner], one_file, compute))
    assert is_undisturbed(fit(RECIPES[learner], many_files, compute, Slow(0.003, rank=workers - 1)))


@each_learner
def test_any_kind_of_input_and_any_threads_give_one_model(elastic, learner):
    frame, compute = table().to_pandas(), elastic.sized(3)
    for data in (table(), frame, dd.from_pandas(frame, npartitions=5)):
        assert is_undisturbed(fit(RECIPES[learner], data, compute))
    assert is_undisturbed(fit(RECIPES[learner], frame, Compute(threads=3)))


@each_learner
def test_spilled_rows_in_small_pieces_give_one_model(elastic, many_files, learner):
    source = open_source(many_files)
    fitting = Fit(RECIPES[learner], source)
    for compute in (elastic.sized(3), Compute(threads=2)):
        assert is_undisturbed(fitting.assemble(run(Spilled(fitting), [source], compute, needs=Needs(piece_rows=350))))


def test_a_generic_processor_gives_one_model():
    script = "import recipes; print(*(recipes.undisturbed(learner).fingerprint for learner in recipes.RECIPES))"
    settings = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=os.path.dirname(recipes.__file__), env=settings
    )
    assert printed.decode().split() == [undisturbed(learner).fingerprint for learner in RECIPES]


@each_learner
@pytest.mark.parametrize("moment", ["profile", "bin", "loaded", "midway", "end"])
def test_a_killed_worker_changes_nothing(elastic, many_files, tmp_path, learner, moment):
    stage, done = {"loaded": ("training", 0), "midway": ("training", midway(learner))}.get(moment, (moment, 0))
    strike = Strike(tmp_path / "struck", stage, done, rank=int(moment in ("bin", "end")))
    assert is_undisturbed(fit(RECIPES[learner], many_files, elastic.sized(3), Midway(strike)))
    assert strike.marker.exists()


@each_learner
def test_a_frozen_worker_changes_nothing(elastic, impatient, many_files, tmp_path, learner):
    strike = Strike(tmp_path / "struck", "training", midway(learner), signal=signal.SIGSTOP)
    try:
        assert is_undisturbed(fit(RECIPES[learner], many_files, elastic.sized(3), Midway(strike)))
    finally:
        os.kill(int(strike.marker.read_text()), signal.SIGKILL)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dask_frame_outlives_the_worker_that_held_it(elastic, impatient, tmp_path, fault):
    strike, frame = Strike(tmp_path / "struck", "bin", signal=fault), dd.from_pandas(table().to_pandas(), npartitions=9)
    assert is_undisturbed(fit(RECIPES["boosting"], frame, elastic.sized(3), strike))
    assert strike.marker.exists()


@each_learner
def test_the_loss_of_all_workers_is_named_and_another_cluster_resumes(elastic, many_files, tmp_path, learner, caplog):
    compute = elastic.sized(3)
    kill_all = KillAll("training", midway(learner), tuple(elastic.client.run(os.getpid).values()))
    elastic.stop_replacing()
    with dask.config.set({"silvics.timeouts.replace": 0.2}), pytest.raises(ClusterError, match="All workers were lost"):
        fit(RECIPES[learner], many_files, compute, Midway(kill_all), checkpoints=tmp_path)
    elastic.sized(0)
    check_resumes(learner, many_files, elastic.sized(2), tmp_path, caplog)


@each_learner
def test_a_killed_client_resumes(elastic, many_files, tmp_path, learner, caplog):
    elastic.sized(2)
    arguments = learner, many_files, elastic.cluster.scheduler_address, tmp_path
    client = multiprocessing.get_context("forkserver").Process(target=doomed_client, args=arguments)
    client.start()
    client.join()
    assert client.exitcode == -signal.SIGKILL
    check_resumes(learner, many_files, Compute(threads=2), tmp_path, caplog)


def check_resumes(learner, data, compute, folder, caplog):
    stages, summaries = set(), []
    options = {"watcher": lambda stage, *_: stages.add(stage), "on_summary": summaries.append, "checkpoints": folder}
    model = fit(RECIPES[learner], data, compute, **options)
    assert is_undisturbed(model)
    assert (model.card.params, model.card.metrics) == (
        undisturbed(learner).card.params,
        undisturbed(learner).card.metrics,
    )
    assert "Resuming" in caplog.text and "profile" not in stages and len(summaries) == 1
    assert list(folder.iterdir()) == []


@each_learner
def test_a_replaced_file_is_used_and_its_checkpoint_is_not(elastic, tmp_path, learner, caplog):
    def interrupt(summary):
        raise KeyboardInterrupt

    compute, other = elastic.sized(2), pa.concat_tables([table()[:1000], table(2000, seed=1)])
    options = {"compute": compute, "checkpoints": tmp_path / "saved"}
    assert is_undisturbed(fit(RECIPES[learner], written(tmp_path / "data", table(), [1000]), **options))
    with pytest.raises(KeyboardInterrupt):
        fit(RECIPES[learner], tmp_path / "data", on_summary=interrupt, **options)
    pq.write_table(other[1000:], tmp_path / "data" / "part-1.parquet")
    assert fit(RECIPES[learner], tmp_path / "data", **options).fingerprint == fit(RECIPES[learner], other).fingerprint
    assert "the data has changed" in caplog.text


@each_learner
def test_a_file_that_kills_its_workers_is_named(elastic, many_files, learner):
    with pytest.raises(ClusterError, match=r"died 4 times while working on \S+/part-9.parquet\. "):
        fit(RECIPES[learner], Poisoned(open_source(many_files), "part-9.parquet"), elastic.sized(2))


def test_fits_at_once_equal_their_solo_runs_and_an_interrupted_one_leaves_nothing(elastic, many_files):
    def interrupt(stage, done, total):
        if stage not in LOADING:
            raise KeyboardInterrupt

    compute, endless = elastic.sized(2), Recipe("y", params={"n_estimators": 100_000, "learning_rate": 0.001})
    with ThreadPoolExecutor(len(RECIPES)) as pool:
        models = pool.map(lambda recipe: fit(recipe, many_files, compute), RECIPES.values())
        with pytest.raises(KeyboardInterrupt):
            fit(endless, many_files, compute, watcher=interrupt, checkpoints=False)
        assert all(map(is_undisturbed, models))
    elastic.wait_until_clean()


@each_learner
def test_a_fit_waits_for_workers_and_follows_their_number(elastic, many_files, learner):
    sizes, steps = [], [1, 4, 2]

    def scale(entry):
        if entry.key.startswith("step") and entry.value not in sizes:
            sizes.append(entry.value)
            elastic.cluster.scale(steps[min(len(sizes), len(steps) - 1)])

    source, compute = open_source(many_files), elastic.sized(0)
    fitting = Fit(RECIPES[learner], source)
    threading.Timer(0.2, elastic.cluster.scale, [1]).start()
    program = Stepping(fitting, steps, midway(learner))
    assert is_undisturbed(fitting.assemble(run(program, [source], compute, journal=Journal(scale))))
    assert sizes == steps


def test_scoring_waits_for_workers_and_follows_their_number(elastic, many_files, tmp_path, monkeypatch):
    steps = [4, 2]
    monkeypatch.setattr(scoring, "portions", lambda source, rows: split(source, 20))

    def scale(stage, done, total):
        if done and steps:
            elastic.sized(steps.pop(0))

    model, source, compute = undisturbed("boosting"), open_source(many_files), elastic.sized(0)
    threading.Timer(0.2, elastic.cluster.scale, [1]).start()
    score(model, source, str(tmp_path / "there"), compute, watcher=scale)
    score(model, source, str(tmp_path / "here"), Compute())
    assert steps == []
    assert pq.read_table(tmp_path / "there").equals(pq.read_table(tmp_path / "here"))


@each_learner
def test_empty_files_change_nothing(elastic, tmp_path, learner):
    rows, compute = table()[:201], elastic.sized(4)
    model = fit(RECIPES[learner], written(tmp_path / "some", rows, [0, 1, 1]), compute)
    assert model.fingerprint == fit(RECIPES[learner], rows).fingerprint
    with pytest.raises(InputError, match="0 rows"):
        fit(RECIPES[learner], written(tmp_path / "none", rows[:0], [0]), compute)
    score(model, open_source(tmp_path / "none"), str(tmp_path / "scores"), compute)
    scores = pq.read_table(tmp_path / "scores")
    assert (len(scores), scores.column_names[0], len(scores.column_names)) == (0, "prediction", 3)


@each_learner
def test_one_class_a_file_gives_every_class(elastic, tmp_path, learner):
    labels = np.repeat([3, 10, 42], 100)
    rows = pa.table({"x": labels + np.tile(np.linspace(0, 1, 100), 3), "y": labels})
    data, client = written(tmp_path, rows, [100, 200]), elastic.sized(4).client
    params = {} if learner == "tree" else {"n_estimators": 20}
    model = silvics.train(data, "y", learner, params, task="classification", client=client)
    probes = pa.table({"x": [3.5, 10.5, 42.5]})
    assert list(model.classes) == list(model.predict(probes)) == [3, 10, 42]
    assert np.asarray(model.predict_proba(probes)).shape == (3, 3)


@each_learner
@pytest.mark.filterwarnings("ignore:.*copy of the target")
def test_sorted_rows_are_all_learnt(elastic, tmp_path, learner):
    x = np.linspace(0, 100, 2000)
    data = written(tmp_path, pa.table({"x": x, "y": x}), [500, 1000, 1500])
    params = {"n_estimators": 100, "learning_rate": 0.1} if learner == "boosting" else {}
    model = silvics.train(data, "y", learner, params, client=elastic.sized(4).client)
    assert list(model.predict(pa.table({"x": [0.0, 100.0]}))) == pytest.approx(
        [0, 100], abs=7 if learner == "adaboost" else 2
    )


def test_stopping_and_evaluation_use_the_global_auc(elastic, tmp_path):
    """Each worker that has validation rows would find an AUC of 1 on its own."""
    x, shares = np.repeat([1.0, 2.0, 3.0, 4.0], 100), np.repeat([0.1, 0.2, 0.8, 0.9], 100)
    source = open_source(pa.table({"x": x, "y": np.tile(np.arange(100) / 100, 4) < shares}))
    valid = open_source(
        written(tmp_path, pa.table({"x": [1.0, 2.0, 3.0, 4.0], "y": [False, True, False, True]}), [2, 4])
    )
    recipe = replace(
        RECIPES["boosting"], weight=None, params={"scoring": "auc", "n_iter_no_change": 3, "max_features": 1.0}
    )
    alone = training.train(recipe, source, valid, compute=Compute())
    for workers in (3, 2):
        model = training.train(recipe, source, valid, compute=elastic.sized(workers))
        assert (model.fingerprint, model.card.metrics["stopping"]) == (alone.fingerprint, {"auc": 0.75})
        assert evaluate(model, valid, elastic.compute).metrics["auc"] == 0.75
