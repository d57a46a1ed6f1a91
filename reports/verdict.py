"""What a report leads with: the most trustworthy figure, how far training flatters it, and the gate's decision."""

from dataclasses import dataclass

from silvics.ensembles.metrics import higher_is_better, metric_name
from silvics.reports.metrics import most_trusted
from silvics.reports.subjects import Subject

_CAUTIONS = {
    "given": "It is a fair test only if the model has not trained on these rows.",
    "valid": "These rows also chose when to stop, so it is slightly hopeful.",
    "out_of_bag": "No test rows were set apart. Pass --data with new rows for an interval.",
    "stopping": "No test rows were set apart, and these chose when to stop. Pass --data with new rows for a fair test.",
    "train": "The model has seen these rows, which flatters it. Pass --data with new rows for a fair test.",
}


@dataclass(frozen=True)
class Verdict:
    """`value` is the metric on the `split`, and `trained` the same on the training rows, if those are others."""

    metric: str
    split: str
    value: float
    interval: tuple[float, float] | None
    rows: int | None
    trained: float | None
    caution: str

    @staticmethod
    def of(subject: Subject) -> "Verdict | None":
        metrics = subject.metrics
        if (split := most_trusted(metrics)) is None:
            return None
        wanted = ("auc", metric_name(subject.model.target, "loss"), *metrics[split])
        metric = next(name for name in wanted if name in metrics[split])
        intervals, rows = intervals_of(subject, split)
        trained = None if split == "train" else metrics.get("train", {}).get(metric)
        caution = "" if split == "valid" and "stopping" not in metrics else _CAUTIONS.get(split, "")
        return Verdict(metric, split, metrics[split][metric], intervals.get(metric), rows, trained, caution)

    @property
    def gap(self) -> float | None:
        """How much better the model does on its training rows."""
        if self.trained is None:
            return None
        return self.trained - self.value if higher_is_better(self.metric) else self.value - self.trained


def intervals_of(subject: Subject, split: str) -> tuple[dict[str, tuple[float, float]], int | None]:
    """A split's intervals by metric, and its count of rows, as far as they are known."""
    study = subject.study
    if study and study.evaluation and study.split == split:
        return study.evaluation.intervals, study.evaluation.rows
    test = subject.version.tags.get("test", {}) if subject.version and split == "test" else {}
    return test.get("intervals", {}), test.get("test_rows")
