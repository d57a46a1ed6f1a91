"""Import, export and the second engine, as users reach them."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xgboost
from nights import BY_KEY, night, table_of, write_days, write_job

import silvics


def test_export(cli, frame, tmp_path):
    cli("train rows.parquet --target late --set engine=xgboost --set n_estimators=10")
    model = silvics.Store().load("late")
    columns, ours = model.encode(frame), model.predict_proba(frame)
    assert cli("models export late --output out/late.json --json").json["columns"] == list(columns)
    theirs = xgboost.Booster(model_file="out/late.json").predict(xgboost.DMatrix(columns))
    np.testing.assert_allclose(theirs, ours[:, 1], atol=1e-5)
    assert "late:1 to late.bin" in cli("models export late --output late.bin --format onnx").out
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("late.bin").run(None, {"features": columns.values})[0], ours
    )

    assert "--overwrite" in cli("models export late --output out/late.json").err
    assert cli("models export late --output out/late.json --overwrite").status == 0
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["late.json"]
    for flags in ("--output late.pkl", "--output late.json --format onnx"):
        assert "End it in" in cli(f"models export late {flags}").err
    cli("models promote late:1")
    assert "late@production" in cli("models export late --output late.ubj").err


def test_import_then_show_score_and_report(cli):
    random = np.random.default_rng(0)
    codes, size = random.integers(0, 3, 300), random.normal(size=300)
    rows = xgboost.DMatrix(np.column_stack([size, codes]), size + (codes == 1) > 0, feature_types=["q", "c"])
    (booster := xgboost.train({"objective": "binary:logistic"}, rows, 5)).save_model("old.ubj")
    late = np.where(rows.get_label(), "late", "on time")
    pd.DataFrame({"zip": np.array(["007", "12", "3"])[codes], "size": size, "late": late}).to_parquet("new.parquet")

    line = "models import old.ubj --name old --target late --feature size --feature zip"
    assert "--categories zip=" in cli(line).err
    assert "--classes" in cli(line := f"{line} --categories zip=007,12,3").err
    assert "no file" in cli(line.replace("old.ubj", "other.ubj")).err
    assert "no XGBoost model" in cli(line.replace("old.ubj", "new.parquet")).err
    assert cli(f"{line} --json --classes", "on time,late").json["version"] == 1

    assert cli("models show old --json").json["lineage"]["imported"]["file"] == "old.ubj"
    for command in ("models list", "models show old", "evaluate old new.parquet", "report old --output old.html"):
        assert (ran := cli(command)).status == 0, ran.err
    cli("score old new.parquet --output scores")
    np.testing.assert_allclose(pd.read_parquet("scores")["probability_late"], booster.predict(rows), atol=1e-5)


def test_a_job_on_the_second_engine_is_gated_against_an_imported_model(cli, tmp_path):
    write_days(tmp_path, range(3), rows=1500)
    rows = table_of(9).to_pandas()
    xgboost.XGBClassifier(n_estimators=2, max_depth=1).fit(rows[[*"abc"]], rows.late).save_model("old.json")
    line = "models import old.json --name late --target late --classes false,true --store store"
    assert "go together" in cli(f"{line} --holdout-time day").err
    assert cli(f"{line} --holdout-key customer").status == 0
    cli("models promote late:1 --store store")
    params = 'engine = "xgboost", n_estimators = 30, max_depth = 2, learning_rate = 0.3'
    job = write_job(tmp_path, BY_KEY + "[gate]\ngap_tolerance = 1.0\n", data="drop = ['day']", params=params)
    outcome = night(job).as_json()
    assert (outcome["outcome"], outcome["models"][0]["holder"]) == ("promoted", 1), outcome["models"][0]["reason"]
    assert silvics.Store("store").load("late@production").params["engine"] == "xgboost"


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("eta", "learning_rate"), ("reg_lambda", "l2_regularization"), ("gamma", "min_gain"), ("nthread", "n_jobs")],
)
def test_an_xgboost_name_gets_ours(theirs, ours, cli, tmp_path):
    message = f"XGBoost's name.*'{ours}'"
    assert f"'{ours}'" in cli(f"train rows.parquet --target late --set {theirs}=1").err
    with pytest.raises(silvics.InputError, match=message):
        night(write_job(tmp_path, params=f"{theirs} = 1"))
    with pytest.raises(TypeError, match=message):
        silvics.GradientBoostingClassifier(**{theirs: 1})
    with pytest.raises(ValueError, match=message):
        silvics.GradientBoostingRegressor().set_params(**{theirs: 1})
