"""The members of an ensemble: which rows none of them trained on, and how those are halved to select and to test."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from silvics.cluster.compute import Compute
from silvics.cluster.pieces import Span, by_origin
from silvics.cluster.rows import holdouts
from silvics.cluster.rows.overlap import holds_training_rows
from silvics.cluster.rows.selection import joined
from silvics.cluster.sources.subset import Subset, subset
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.model import Model
from silvics.flows.lineage import Files, Trained, files_of, paths
from silvics.flows.seen import Seen


def unseen(members: Sequence[Trained], rows: Source, compute: Compute) -> Source:
    """The rows that no member trained on, as far as its lineage and its summary tell."""
    if not members:
        return rows
    masks = [_unseen_by(member, rows, compute) for member in members]
    for member, mask in zip(members, masks):
        if not mask.true_count:
            raise InputError(
                f"{member.name} may have trained on all of these rows, and selecting on them would favour the member"
                " that has memorised most. Give rows that no member trained on, or use a job, which holds some out."
            )
    kept = reduce(pc.and_, masks)
    if not kept.true_count:
        raise InputError("The members hold out different rows, and none in common. Give rows that are new to all.")
    return subset(rows, kept)


def _unseen_by(member: Trained, rows: Source, compute: Compute) -> pa.BooleanArray:
    """By its rule if that applies. Otherwise by its files, unless its summary shows that the rest are a copy."""
    seen, model, suspects = member.seen, member.model, []
    if seen.applies_to(rows):
        return seen.held_out(rows, compute)
    base = rows.base if isinstance(rows, Subset) else rows
    if seen.by == "random":  # drawing again gives its test rows, if that leaves exactly the rows that it trained on
        held = holdouts.at_random(base, model.target.name, task_of(model), seen.share, seen.seed, compute)
        suspects.append(subset(base, pc.invert(held)))
        if suspects[0].fingerprint == model.card.data_fingerprint:
            return held.filter(rows.mask) if isinstance(rows, Subset) else held
    mask = _in_other_files(rows, member.files)
    suspects = [base, *suspects] if mask.true_count == rows.rows else [subset(rows, mask)]
    copied = any(holds_training_rows(model, suspect, compute) for suspect in suspects)
    return pa.repeat(False, rows.rows) if copied else mask


def task_of(model: Model) -> str:
    return "regression" if model.target.classes is None else "classification"


def _spans_by_file(rows: Source) -> list[Span]:
    return list(by_origin(Span(0, 0, rows.rows), rows))


def _in_other_files(rows: Source, files: Files) -> pa.BooleanArray:
    """A file is known by its path, even if it has been rewritten, or if it has been moved, by its size and mark."""
    marks = {(file["size"], file["mark"]) for file in files}
    known = paths(files) | paths(file for file in files_of(rows) if (file["size"], file["mark"]) in marks)
    return joined([pa.repeat(rows.origin(span.start) not in known, span.rows) for span in _spans_by_file(rows)])


class Halves(NamedTuple):
    """`seen` is the hold-out of a model that has also learnt from the selection rows."""

    selection: Source
    test: Source
    seen: Seen


def halve(rows: Source, rule: Seen, target: str, task: str | None, compute: Compute, gap: float = 0.0) -> Halves:
    """Divide rows that were held out by this rule in the same way: by key, by time with a gap, or at random."""
    seen, selection = Seen(), None
    if rule.by == "key":
        seen = replace(rule, share=rule.share / 2)
        test = seen.held_out(rows, compute)
    elif rule.by == "time":
        middle = holdouts.time_at(rows, rule.column, target, 0.5, compute)
        seen = replace(rule, through=max(rule.through, middle - gap / 2))
        selection = holdouts.by_time(rows, rule.column, -math.inf, middle - gap / 2, compute)
        test = holdouts.by_time(rows, rule.column, middle + gap / 2, math.inf, compute)
    elif rule.by == "data":  # by place within the file, so that a row keeps its side as files are added
        places = (uniforms(stream(0, "halves"), np.arange(span.rows)) for span in _spans_by_file(rows))
        seen, test = rule, joined([pa.array(draws < 0.5) for draws in places])
    else:
        test = holdouts.at_random(rows, target, task, 0.5, rule.seed + 1, compute)
    halves = Halves(subset(rows, pc.invert(test) if selection is None else selection), subset(rows, test), seen)
    if not halves.selection.rows or not halves.test.rows:
        by = f" by {rule.column!r}" if rule.column else ""
        raise InputError(
            f"The {rows.rows:,} held-out rows cannot be halved{by}, to select members on one half and test on the"
            " other. Hold out more."
        )
    return halves
