"""An evaluation that shows itself."""

from dataclasses import dataclass, fields

from silvics.cluster import evaluation
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.errors import InputError
from silvics.ensembles.metrics import metric_name
from silvics.reports.metrics import intervals_text
from silvics.reports.text import counted, paragraphs


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(evaluation.Evaluation):
    """Prints as a table, with plots in a notebook. `evaluation["auc"]` is one metric, and `"loss"` the model's."""

    target: Target

    @staticmethod
    def of(plain: evaluation.Evaluation, target: Target) -> "Evaluation":
        return Evaluation(**{field.name: getattr(plain, field.name) for field in fields(plain)}, target=target)

    def __getitem__(self, metric: str) -> float:
        if (name := metric_name(self.target, metric)) not in self.metrics:
            raise InputError(f"These rows are too few, or too alike, to measure {name}. Give others.")
        return self.metrics[name]

    def __repr__(self) -> str:
        return str(paragraphs(self._heading, intervals_text(self.metrics, self.intervals)))

    def _repr_html_(self) -> str:
        from silvics.reports import page

        return page.evaluation(self, self._heading, self.target)

    @property
    def _heading(self) -> str:
        head = f"Measured on {counted(self.rows, 'row')}."
        if (classes := self.target.classes) is not None and len(classes) == 2:
            head += f" The positive class is {classes[self.target.positive].as_py()!r}."
        if self.rows_left_out:
            head += f" Left out: {counted(self.rows_left_out, 'row')} with no target or no weight."
        if self.unseen_labels:
            head += f" Counted as mistakes: {counted(self.unseen_labels, 'row')} with a label not seen in training."
        return head
