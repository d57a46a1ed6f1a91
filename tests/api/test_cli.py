import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import silvics
from silvics.cli.training import KINDS, typed
from silvics.ensembles.settings import LEARNERS
from silvics.reports.subjects import Subject
from silvics.reports.verdict import Verdict

TRAIN = "train rows.parquet --target late --set n_estimators=5"


def test_train_score_and_evaluate(cli, frame):
    ran = cli(f"{TRAIN} --json")
    model = silvics.Store().load("late:1")
    assert (ran.json["name"], ran.json["version"], ran.json["rows"]) == ("late", 1, 600)
    assert ran.json["fingerprint"] == silvics.train(frame, "late", params={"n_estimators": 5}).fingerprint
    assert "Classification of 'late' on 600 rows" in ran.err
    assert cli("evaluate late rows.parquet --json").json["metrics"] == ran.json["metrics"]["train"]
    assert len(cli("evaluate late rows.parquet --stages auc --json").json["stages"]["alone"]) == 5
    assert "95% interval" in cli("evaluate late rows.parquet --stages").out
    assert "Scored 600 rows with late:1" in cli("score late rows.parquet --output out --keep shop").out
    scores = pd.read_parquet("out")
    assert list(scores.columns[:2]) == ["shop", "prediction"]
    np.testing.assert_array_equal(scores.iloc[:, 2:], model.predict_proba(frame))


def test_flags_reach_the_recipe(cli, frame):
    frame.assign(w=2.0, base=0.1).to_csv("rows.csv", sep="|", index=False)
    flags = "--feature count --feature size --feature each --categorical count --weight w --offset base --name it"
    options = "--positive false --separator | --valid rows.csv --set n_estimators=3 --json"
    ran = cli(f"train rows.csv --target late {flags} {options}", "--derive", "each = size / count")
    assert {"train", "valid"} <= ran.json["metrics"].keys()
    plain = silvics.Store().load("it").plain
    assert (plain.target.positive, plain.target.weight, plain.target.offset) == (0, "w", "base")
    assert {c.name: c.kind for c in plain.encoder.columns} == {"count": "category", "each": "number", "size": "number"}


@pytest.mark.parametrize(("kind", "hopeful"), [("boosting", True), ("forest", False)])
def test_a_report_says_whether_validation_rows_stopped_training(cli, kind, hopeful):
    cli(f"{TRAIN} --model {kind} --valid rows.parquet")
    verdict = Verdict.of(Subject.stored(store := silvics.Store(), store.resolve("late")))
    assert verdict.split == "valid" and ("chose when to stop" in verdict.caution) == hopeful


def test_training_goes_on_from_a_stored_model(cli):
    first, second = cli(f"{TRAIN} --json").json, cli(f"{TRAIN} --start-from late:1 --json").json
    assert len(silvics.Store().load("late:2").plain.predictor.trees) == 10
    assert second["metrics"]["train"]["log_loss"] < first["metrics"]["train"]["log_loss"]


def test_a_cluster_gives_the_same_model(cli, cluster):
    there = cli(f"{TRAIN} --json --scheduler {cluster.client.scheduler.address}").json
    assert there["fingerprint"] == cli(f"{TRAIN} --json --threads 1").json["fingerprint"]


def test_the_life_of_an_alias(cli, monkeypatch):
    monkeypatch.setenv("SILVICS_STORE", "kept")
    for rounds in (1, 2, 30):
        cli(f"{TRAIN} --set n_estimators={rounds}")
    cli("models promote late:2 --why first")
    assert cli("models promote late:3 --expect 1").status == 1
    assert cli("models promote late:3 --expect 2 --json").json["previous"] == 2
    assert "late@production or late:3" in cli("score late rows.parquet --output out").err
    assert cli("models rollback late --json").json.items() >= {"version": 2, "held": True}.items()
    assert "production (held)" in cli("models list").out
    assert not cli("models release late@production --json").json["held"]
    assert [entry["version"] for entry in cli("models history late@production --json").json] == [2, 3, 2, 2]
    shown = cli("models show late@production --json").json
    assert shown["lineage"]["files"][0]["path"].endswith("rows.parquet") and shown["classes"] == [False, True]
    assert "first" in cli("models show late:2").out
    assert "train auc" in cli("models compare late:1 late:3").out
    assert "better" in cli("models compare late:1 late:3 --data rows.parquet").out
    assert "preview" in cli("models prune --keep 1").out and len(cli("models list --json").json) == 3
    cli("models prune late --keep 1 --apply")
    assert [(row["version"], row["aliases"]) for row in cli("models list --json").json] == [
        (2, ["production"]),
        (3, []),
    ]
    assert cli("models verify --json").json["ok"]
    next(Path("kept").glob("late/files/*/model.silvics")).write_bytes(b"other")
    ran = cli("models verify")
    assert ran.status == 1 and "checksum" in ran.err


def test_a_history_tells_a_gates_promotion_once(cli):
    cli(TRAIN), cli("models promote late:1 --why better")
    store = silvics.Store()
    for outcome, why in {"promoted": "better", "unchanged": "the same rows"}.items():
        store.note(store.resolve("late:1"), {"outcome": outcome}, why=why)
    told = cli("models history late").out
    assert (told.count("better"), told.count("the same rows")) == (1, 1)
    assert len(cli("models history late --json").json) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.parquet --target late", "absent.parquet"),
        ("train rows.parquet --target lat", "Did you mean 'late'?"),
        ("train rows.parquet --target count", "--task"),
        ("train rows.parquet", "--target"),
        (f"{TRAIN} --name ../x", "cannot name a model"),
        (f"{TRAIN} --set eta=0.1", "learning_rate"),
        (f"{TRAIN} --set max_depth=deep", "max_depth"),
        (f"{TRAIN} --set max_depth", "'='"),
        (f"{TRAIN} --model forrest", "Did you mean 'forest'?"),
        (f"{TRAIN} --worker 2", "Did you mean '--workers'?"),
        (f"{TRAIN} --max-depth 3", "--set max_depth="),
        (f"{TRAIN} --drop size count", "A flag takes one value"),
        (f"{TRAIN} --workers 0", "--workers"),
        (f"{TRAIN} --store rows.parquet", "store"),
        ("score late rows.parquet --output out", "no model 'late'"),
        ("run absent.toml", "absent.toml"),
        ("models", "COMMAND"),
    ],
)
def test_bad_input_gets_one_error_and_nothing_is_published(cli, line, message):
    ran = cli(line)
    assert ran.status and not ran.out and ran.err.count("Error: ") == 1 and message in ran.err
    assert [path.name for path in Path().iterdir()] == ["rows.parquet"]


def test_users_text_cannot_steer_the_terminal(cli, frame):
    frame.rename(columns={"size": "\x1b[2J[red]", "late": "is late?"}).to_parquet("odd.parquet")
    ran = [cli("train odd.parquet --model tree --target", "is late?"), cli("models show is-late")]
    assert all("\\x1b[2J[red]" in out + err and "\x1b" not in out + err for _, out, err in ran)


def test_values_are_typed():
    texts = ["3", ".5", "1e-3", "None", "True", "sqrt", "[1, -1]", '{"a": 2}', "{a = 2}", "{0: 1, 1: 5}"]
    values = [3, 0.5, 0.001, None, True, "sqrt", [1, -1], {"a": 2}, {"a": 2}, "{0: 1, 1: 5}"]
    assert repr(list(map(typed, texts))) == repr(values)


def test_help_names_every_kind_and_imports_nothing_heavy():
    assert all(kind in KINDS for kind in LEARNERS)
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "silvics", "--help"], capture_output=True, text=True
    )
    assert ran.returncode == 0 and "schedule" in ran.stdout
    assert not [name for name in ("numpy", "pyarrow", "pydantic") if name in ran.stderr]


def test_local_training_imports_neither_dask_nor_prefect_and_stops_at_ctrl_c(cli):
    command = [sys.executable, "-X", "importtime", "-m", "silvics", *TRAIN.split(), "--set", "n_estimators=100000"]
    with subprocess.Popen([*command, "--set", "learning_rate=1e-5"], stderr=subprocess.PIPE, text=True) as process:
        before = "".join(iter(lambda: "" if "Classification" in (line := process.stderr.readline()) else line, ""))
        process.send_signal(signal.SIGINT)
        after = process.stderr.read()
    assert process.returncode == 130 and "Interrupted." in after and "Traceback" not in after
    assert not {line.rpartition("|")[2].strip() for line in before.splitlines()} & {"dask", "prefect", "sklearn"}
    assert not Path("models").exists()
