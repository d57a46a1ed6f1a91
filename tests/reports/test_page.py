import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from explained import FEW, only, trips
from nights import BY_TIME, run_on, write_days, write_job
from selenium import webdriver

import silvics
from silvics.cli import main
from silvics.cluster.study import STUDY_FILE
from silvics.ensembles.records import loads
from silvics.flows.job import read_job
from silvics.flows.pipeline import run_job
from silvics.flows.reporting import reported
from silvics.store.documents import plain

SCRIPT = "</svg></td><script>document.title='run'</script>"
IMAGE, MATH, LONG = '"><img src=x onerror=alert(1)>', r"$\frac{$ {{7*7}} &amp;", "w" * 300
QUIET = ["disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run"]


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("Needs chromium and chromedriver on the PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = ["headless", "disable-gpu", "host-resolver-rules=MAP * ~NOTFOUND", *QUIET]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def opened(browser, path):
    """The page's text, once it is known to load nothing, run nothing, and fit both a desktop and a phone."""
    browser.get(path.as_uri())
    ask = browser.execute_script
    for width in (1280, 360):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        assert ask("return document.documentElement.scrollWidth") <= width
        assert all(ask("return [...document.querySelectorAll('.plot svg')].map(s => s.clientWidth > 250)"))
    assert ask("return document.querySelectorAll('script, [onerror], img:not([src^=data])').length") == 0
    assert all(ask("return [...document.images].map(image => image.naturalWidth > 0)"))
    assert ask("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == [] and browser.title.endswith("Silvics report")
    return ask("return document.body.innerText")


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def test_hostile_names_stay_text(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = only(trips(), "grade").rename(
        columns={"distance": SCRIPT, "carrier": MATH, "noise": LONG, "when": "日付\x1b"}
    )
    frame[MATH] = frame[MATH].replace({"B6": "<b>$x^$", "AA": IMAGE})
    frame[IMAGE] = frame.pop("grade").replace({"low": "_<i>low", "mid": SCRIPT, "top": LONG})
    frame.to_parquet("rows.parquet")
    assert main(["train", "rows.parquet", "--target", IMAGE, "--name", "odd", "--set", "n_estimators=10"]) == 0
    os.remove("rows.parquet")
    assert main(["report", "odd"]) == 0
    text = opened(browser, tmp_path / "odd-1.html")
    assert all(name in text for name in (SCRIPT, IMAGE, MATH, "日付\\x1b", "has seen these rows"))
    assert {"<b>$x^$", "_<i>low"} <= set(texts(browser, "svg text"))
    assert {"Learning curve", "ROC", "Precision and recall", "Calibration", "Confusion", SCRIPT} <= set(
        texts(browser, "h4")
    )

    model = silvics.Store().load("odd")
    views = model.describe()._repr_html_() + model.evaluate(frame)._repr_html_() + model.tree()._repr_svg_()
    (notebook := tmp_path / "notebook.html").write_text(
        f"<!doctype html><meta charset=utf-8><title>Silvics report</title><div style='overflow: auto'>{views}", "utf-8"
    )
    text = opened(browser, notebook)
    assert SCRIPT in text and "95% interval" in text


def test_a_jobs_page_leads_with_the_verdict(browser, tmp_path):
    write_days(tmp_path, range(3))
    rest = f'[models.line]\nkind = "linear"\n{BY_TIME}[gate]\nfloors = {{ auc = 0.999 }}\n'
    job, run = read_job(write_job(tmp_path, rest)), run_on(3)
    outcome = reported(job, run, run_job(job, run))
    assert outcome.report == str(tmp_path / "job-report.html")
    text = opened(browser, tmp_path / "job-report.html")
    version = outcome.models[0].version
    test, train = (version.metrics[split]["auc"] for split in ("test", "train"))
    assert texts(browser, ".tile strong")[:3] == [f"{test:.4f}", f"{train - test:.4f}", "Rejected"]
    assert "{:.4f} to {:.4f}".format(*version.tags["test"]["intervals"]["auc"]) in texts(browser, ".tile p")[0]
    assert all(part in text for part in ("misses the floor", "Side by side", "Importance across", "part-0.parquet"))
    assert "misses the floor" in silvics.report("late", store=tmp_path / "store")

    backfill = reported(job, run_on(2, backfill=True), replace(outcome, models=outcome.models[1:]))
    assert backfill.report == str(tmp_path / "job-report-2024-03-03.html")
    blocked = read_job(write_job(tmp_path, '[report]\noutput = "job.toml/page.html"'))
    assert (
        "The report was not written" in reported(blocked, run, replace(outcome, models=outcome.models[1:])).warnings[0]
    )


def test_a_job_that_only_scores_explains_and_reports_on_its_model(tmp_path):
    write_days(tmp_path, [0])
    silvics.Store(tmp_path / "store").publish(
        "late", silvics.train(tmp_path / "feed", "late", "tree", {"max_depth": 2})
    )
    scoring = '[store]\nurl = "store"\n[scoring]\nmodel = "late"\npath = "feed"\noutput = "scores"\nexplain = true\n'
    (tmp_path / "job.toml").write_text(f"{scoring}[cluster]\nworkers = 0\n[report]\noutput = 'pages/{{date}}.html'")
    job, run = read_job(tmp_path / "job.toml"), run_on(0)
    reported(job, run, run_job(job, run))
    assert "shap_a" in pd.read_parquet(tmp_path / "scores")
    assert "The top of its first tree" in (tmp_path / "pages" / "2024-03-01.html").read_text("utf-8")


def test_a_bare_version_is_measured_afresh_and_shows_its_search(browser, tmp_path):
    store, model = silvics.Store(tmp_path), silvics.train(only(trips(), "price"), "price", "forest", FEW)
    drawn = b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>alert(1)</script></svg>'
    store.publish("price", model, attachments={"search-trials.svg": drawn})
    assert "Not measured" in silvics.report("price", store=store)
    new = trips(seed=1)
    silvics.report("price", tmp_path / "page.html", data=new, store=store)
    assert "The search" in opened(browser, tmp_path / "page.html")
    assert texts(browser, ".tile strong")[0] == f"{model.evaluate(new)['rmse']:.4f}"
    assert {"Residuals", "distance"} <= set(texts(browser, "h4"))
    store.publish("price", model, test=new)
    assert all(part in store.load("price").report() for part in ("RMSE on test rows", "Residuals", "imitates"))


def test_a_report_never_overwrites_data(tmp_path):
    with pytest.raises(silvics.InputError, match=r"End it in \.html"):
        silvics.report("late", tmp_path / "rows.parquet")


def test_the_store_holds_no_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = only(trips(), "price")
    frame.to_parquet("rows.parquet")
    assert main(["train", "rows.parquet", "--target", "price", "--set", "n_estimators=10"]) == 0
    study = loads(silvics.Store().read("price", STUDY_FILE))
    held = str(plain(study))
    assert not any(repr(value) in held for value in frame.price)
    assert sum(repr(value) in held for value in frame.noise) <= 16  # its quantiles


X = np.arange(40.0)
AWKWARD = {
    "two rows": {"x": [0.0, 1.0], "y": [0.5, 1.5]},
    "a constant target": {"x": X, "y": 2.5},
    "extremes": {"x": np.r_[-np.inf, -1e308, X[4:], 1e308, np.inf], "z": np.r_[1, 2, X[2:] * np.nan], "y": X * 1e25},
    "one positive": {"x": X * 1e-300, "on": X % 2 == 0, "y": X == 3},
    "times": {
        "x": pd.to_timedelta(X, "h"),
        "t": pd.to_datetime(X * 1e3, unit="s").time,
        "b": [b"\xff", b"a"] * 20,
        "y": X,
    },
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_has_a_report(name):
    frame = pd.DataFrame(AWKWARD[name])
    model = silvics.train(
        frame, "y", params=FEW | {"min_samples_leaf": 1}, task=None if frame.y.dtype == bool else "regression"
    )
    assert "Which columns matter" in model.report(frame)
