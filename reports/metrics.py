"""How metrics, and the rows that they were measured on, are named and laid out."""

from collections.abc import Mapping

from silvics.reports.text import interval_text, table

ROWS = {  # the most trustworthy first
    "given": "given rows",
    "test": "test rows",
    "valid": "validation rows",
    "out_of_bag": "out-of-bag rows",
    "stopping": "stopping rows",
    "train": "training rows",
}
HEADLINE_METRICS = ("auc", "log_loss", "accuracy", "rmse", "mae", "r2")
_TITLES = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "f1": "F1", "brier": "Brier score"}


def metric_title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def most_trusted(by_split: Mapping[str, Mapping[str, float | None]]) -> str | None:
    """The split to quote, of those that were measured."""
    return next((split for split in ROWS if by_split.get(split)), None)


def metrics_text(by_split: Mapping[str, Mapping[str, float | None]]) -> str:
    names = dict.fromkeys(name for metrics in by_split.values() for name in metrics)
    return table(["metric", *by_split], [[name, *(found.get(name) for found in by_split.values())] for name in names])


def intervals_text(metrics: Mapping[str, float], intervals: Mapping[str, tuple[float, float]]) -> str:
    rows = [[name, value, interval_text(intervals.get(name))] for name, value in metrics.items()]
    return table(["metric", "value", "95% interval"], rows)
