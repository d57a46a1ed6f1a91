"""An evaluation that shows itself."""

from dataclasses import fields

from silvics.cluster import evaluation
from silvics.reports.text import counted, intervals_text, paragraphs


class Evaluation(evaluation.Evaluation):
    """Prints as a table. `evaluation["auc"]` is short for `evaluation.metrics["auc"]`."""

    @staticmethod
    def of(plain: evaluation.Evaluation) -> "Evaluation":
        return Evaluation(**{field.name: getattr(plain, field.name) for field in fields(plain)})

    def __getitem__(self, metric: str) -> float:
        return self.metrics[metric]

    def __repr__(self) -> str:
        head = f"Measured on {counted(self.rows, 'row')}."
        if self.rows_left_out:
            head += f" Left out: {counted(self.rows_left_out, 'row')} with no target or no weight."
        if self.unseen_labels:
            head += f" Counted as mistakes: {counted(self.unseen_labels, 'row')} with a label not seen in training."
        return str(paragraphs(head, intervals_text(self.metrics, self.intervals)))
