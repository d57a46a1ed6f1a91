import logging

from silvics.reports.metrics import metrics_text
from silvics.reports.progress import progress
from silvics.reports.text import safe, table


def test_tables_align_numbers_and_wide_characters_and_drop_empty_columns():
    text = table(["name", "none", "rows"], [["東京", None, 1200], ["a\nb", None, 0.5]])
    assert text.splitlines() == ["name    rows", "東京   1,200", "a\\nb  0.5000"]


def test_control_characters_are_spelt_out():
    assert safe("é\x1b]0;x\x07\u202e") == "é\\x1b]0;x\\x07\\u202e"


def test_a_split_may_lack_a_metric():
    text = metrics_text({"train": {"auc": 0.9, "f1": 0.0}, "test": {"auc": 1e-5}})
    assert text.splitlines() == ["metric   train      test", "auc     0.9000  1.00e-05", "f1      0.0000"]


def test_progress_in_a_log_is_a_few_lines_with_the_notices(capsys):
    with progress() as watcher:
        for done in range(1000):
            watcher("boosting", done, 1000)
        logging.getLogger("silvics").warning("A worker was lost.")
    out, err = capsys.readouterr()
    assert not out and err.startswith("Boosting\n") and err.endswith("A worker was lost.\n")
    assert err.count("\n") < 10


def test_progress_names_stages_in_plain_words(capsys):
    with progress() as watcher:
        for stage in ("bin", "trees (bin)", "starting Prefect"):
            watcher(stage, 0, 1)
    assert capsys.readouterr().err.splitlines() == ["Binning", "Growing trees (bin)", "Starting Prefect"]
