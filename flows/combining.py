"""Combining models that are already trained, on rows that the caller gives."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from silvics.cluster import combining
from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation
from silvics.cluster.predicting import Labelled
from silvics.cluster.rows.overlap import shares_values
from silvics.ensembles.combining.choosing import Pool
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model
from silvics.flows import stages
from silvics.flows.lineage import Trained, files_of, files_of_all, same_rows, shared_paths
from silvics.flows.members import Halves, halve, task_of, unseen
from silvics.flows.seen import Seen, seen_by_all


class Combined(NamedTuple):
    model: Model
    test: Source
    evaluation: Evaluation
    lineage: dict[str, Any]


def combine(
    pool: Pool, members: Sequence[Trained], data: Source, test: Source | None, compute: Compute, key: str | None = None
) -> Combined:
    """Without `test`, the rows are halved: by `key`, or else by a member's own hold-out."""
    for rows in (data, test or data):
        Labelled([pool.average], key).check(rows)
    rules = [member.seen for member in members if member.seen.applies_to(data)]
    rule = min(rules, key=lambda rule: rule.share, default=Seen())
    if key is not None and (rule.by, rule.column) != ("key", key):
        rule = Seen("key", key, 1.0)
    kept = unseen(members, data, compute)
    if test is None:
        halves = halve(kept, rule, pool.target.name, task_of(pool.average), compute)
    elif shared_paths(data, test) or same_rows(data, test):
        raise InputError("The test rows are also selection rows. Give other ones, or none, and the data is halved.")
    else:
        halves = Halves(kept, unseen(members, test, compute), Seen())
    key = rule.column if rule.by == "key" else None
    model, evaluation = combining.combine(pool, halves.selection, halves.test, compute, key=key)
    left_out = data.rows - kept.rows + (0 if test is None else test.rows - halves.test.rows)
    notes = _caveats(members, halves.selection, left_out)
    lineage = {
        "members": [member.name for member in members],
        "files": files_of_all([*(member.files for member in members), files_of(data)]),
        "selection_files": files_of(data),
        "holdout": seen_by_all([halves.seen, *(member.seen for member in members)]).as_json(),
    }
    return Combined(stages.measured(model, {}, *notes), halves.test, evaluation, lineage)


def _caveats(members: Sequence[Trained], selection: Source, left_out: int) -> Iterator[str]:
    if left_out:
        yield f"Left out {left_out:,} rows that a member may have trained on."
    if unknown := [member.name for member in members if not member.files and not member.seen.applies_to(selection)]:
        yield f"No record shows which rows trained {', '.join(unknown)}. These figures assume that none is here."
    if close := [member.name for member in members if shares_values(member.model, selection)]:
        yield (
            f"Warning: the selection rows repeat exact values that {', '.join(close)} trained on. If those are its own"
            " rows, or rows about the same things, the selection favours whichever member has memorised most."
        )
