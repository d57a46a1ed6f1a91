"""Whether a new version deserves the alias."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import compare
from silvics.ensembles.errors import InputError
from silvics.ensembles.metrics import higher_is_better, metric_name
from silvics.ensembles.model import Model
from silvics.flows.lineage import Trained
from silvics.flows.sections import Gate
from silvics.flows.split import Split, unseen_by
from silvics.reports.text import cell, listed

_GAP_TOLERANCE = {True: 0.05, False: 0.1}  # by whether the metric is a score, and not a loss


@dataclass
class Verdict:
    """It passes if there are no `faults`. `merit` says what it did well, and `figures` are kept with the decision."""

    faults: list[str] = field(default_factory=list)
    merit: str = "It is the first version, and meets the job's floors."
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def reason(self) -> str:
        return " ".join(self.faults) or self.merit


def judge(
    gate: Gate, tested: Model, inputs: Collection[str], holder: Trained | None, split: Split, compute: Compute
) -> Verdict:
    """`tested` has not trained on the split's test rows. `inputs` are its columns that the job does not name."""
    metric = metric_name(tested.target, gate.metric)
    verdict = Verdict(list(_below_floors(gate, tested)), figures={"metric": metric})
    if holder is None:
        return verdict
    if new := sorted(set(inputs) - set(holder.model.inputs)):
        verdict.faults.append(
            f"It uses {listed([repr(name) for name in new])}, which {holder.name} does not."
            " If that is no leak, name it in the gate's new_columns."
        )
    _judge_gap(verdict, gate, metric, tested, holder)
    _judge_pair(verdict, gate, metric, tested, holder, split, compute)
    return verdict


def _below_floors(gate: Gate, model: Model) -> Iterator[str]:
    for asked, floor in gate.floors.items():
        name = metric_name(model.target, asked)
        value = model.card.metrics["test"].get(name)
        if value is None:
            yield f"The test rows give no {name}, so its floor cannot be met."
        elif value < floor if higher_is_better(name) else value > floor:
            yield f"Its test {name} of {cell(value)} misses the floor of {floor:g}."


def _gap(metrics: Mapping[str, Mapping[str, float]], metric: str) -> float | None:
    """How much worse a model is on test rows than on training rows: in points, or as a share of the test loss."""
    train, test = (metrics.get(split, {}).get(metric) for split in ("train", "test"))
    if train is None or test is None:
        return None
    return train - test if higher_is_better(metric) else (test - train) / test if test else 0.0


def _judge_gap(verdict: Verdict, gate: Gate, metric: str, tested: Model, holder: Trained) -> None:
    ours, theirs = _gap(tested.card.metrics, metric), _gap(holder.model.card.metrics, metric)
    tolerance = _GAP_TOLERANCE[higher_is_better(metric)] if gate.gap_tolerance is None else gate.gap_tolerance
    verdict.figures |= {"gap": ours, "holder_gap": theirs}
    if ours is not None and theirs is not None and ours - max(theirs, 0) > tolerance:
        verdict.faults.append(
            f"Its training-test gap in {metric} has widened from {theirs:.3f} to {ours:.3f},"
            f" by more than the gap_tolerance of {tolerance:g}."
        )


def _judge_pair(
    verdict: Verdict, gate: Gate, metric: str, tested: Model, holder: Trained, split: Split, compute: Compute
) -> None:
    rows = unseen_by(holder, split, compute)
    if rows is None:
        verdict.faults.append(
            f"Nothing shows that {holder.name} did not train on the test rows, so the two cannot be compared."
            " Promote this version with `silvics models promote`, and later ones can be compared with it."
        )
        return
    try:
        paired = rows.rows and compare(
            tested, holder.model, rows, compute, key=split.folding.key, confidence=gate.confidence
        )
    except InputError as error:
        verdict.faults.append(f"It cannot be compared with {holder.name}: {error}")
        return
    count = verdict.figures["rows"] = paired.challenger.rows if paired else 0
    if not paired or count < gate.min_rows or metric not in paired.gains:
        verdict.faults.append(f"The {count:,} test rows that {holder.name} did not train on are too few to compare by.")
        return
    gain, ours, theirs = paired.gains[metric], paired.challenger.metrics[metric], paired.holder.metrics[metric]
    verdict.figures |= {"value": ours, "holder_value": theirs, "gain": gain.value, "interval": [gain.low, gain.high]}
    margin = gate.margin * (1 if higher_is_better(metric) else theirs)
    passes = gain.low > 0 if gate.accept == "better" else gain.high >= 0 and gain.value >= -margin
    if passes:
        standing = "better than" if gain.low > 0 else "no worse than"
    else:
        standing = "not clearly better than" if gate.accept == "better" and gain.high >= 0 else "worse than"
    finding = (
        f"It is {standing} {holder.name} on {count:,} rows that neither trained on: {metric} {cell(ours)} against"
        f" {cell(theirs)}, a gain of {gain.low:.2g} to {gain.high:.2g}."
    )
    if passes:
        verdict.merit = finding
    else:
        verdict.faults.append(finding)
