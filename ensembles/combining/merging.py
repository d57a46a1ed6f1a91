"""One target, encoder and data summary for models that were each trained on their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from silvics.ensembles.card import DataSummary
from silvics.ensembles.digests import digest
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.encoder import MOST_CODES, Column, Encoder, Feature
from silvics.ensembles.encoding.expressions import columns_of
from silvics.ensembles.encoding.kinds import Kind, trained_kind
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model
from silvics.ensembles.records import record


@record
@dataclass(frozen=True, eq=False)
class MergedEncoder(Encoder):
    """Stands for the members wherever data is read, checked or surveyed. Each still encodes rows in its own way.

    It lacks a derived column whose name they use for different things, so `reads` lists all their inputs.
    """

    reads: tuple[str, ...] = ()

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return self.reads


class _Use(NamedTuple):
    """A column as one member reads it."""

    member: str
    column: Column
    features: list[Feature]


def merged_target(members: Mapping[str, Model]) -> Target:
    """The first member's, but with squared error if they differ in loss. Each member applies its own offset."""
    (first, target), *others = ((name, member.target) for name, member in members.items())
    for name, other in others:
        if _meaning(other) != _meaning(target):
            raise InputError(
                f"{first} predicts {_meaning(target)}, but {name} {_meaning(other)}. Combine models of one target."
            )
        if digest(other.classes) != digest(target.classes):
            raise InputError(f"{first} and {name} know different classes. Train both on data that holds them all.")
    if any(other.loss != target.loss for _, other in others):
        target = replace(target, loss="squared_error", loss_parameter=0.0)
    return replace(target, offset=None)


def _meaning(target: Target) -> str:
    if target.classes is not None:
        return f"the class of {target.name!r}"
    return f"the {f'{target.loss_parameter:g} quantile' if target.loss == 'quantile' else 'value'} of {target.name!r}"


def _shared_derived(members: Sequence[Model], raw: Sequence[str]) -> dict[str, str]:
    """The derived columns whose names mean one thing to all members."""
    shared: dict[str, str] = {}
    for member in members:
        for name, expression in member.encoder.derived.items():
            agreed = all(other.encoder.derived.get(name, expression) == expression for other in members)
            sources = [source for source in columns_of(expression) if _is_derived(source, members)]
            if agreed and name not in raw and all(source in shared for source in sources):
                shared[name] = expression
    return shared


def _is_derived(name: str, members: Sequence[Model]) -> bool:
    return any(name in member.encoder.derived for member in members)


def _uses(members: Mapping[str, Model], derived: Mapping[str, str]) -> dict[str, list[_Use]]:
    uses: dict[str, list[_Use]] = {}
    for name, member in members.items():
        own = [_Use(name, column, []) for column in member.encoder.columns]
        for feature in member.encoder.features:
            own[feature.column].features.append(feature)
        if member.target.offset is not None:
            own.append(_Use(name, Column(member.target.offset, Kind.NUMBER), []))
        for use in own:
            if use.column.name in derived or use.column.name not in member.encoder.derived:
                uses.setdefault(use.column.name, []).append(use)
    return uses


def _merged_column(uses: Sequence[_Use]) -> tuple[Column, list[Feature]]:
    """By value if any member reads it so, and otherwise with the categories that any of them knows."""
    name = uses[0].column.name
    kinds = {trained_kind(use.column.kind, use.column.vocabulary): use.member for use in uses}
    if len(found := [f"{kind.plural} for {member}" for kind, member in kinds.items() if kind]) > 1:
        raise InputError(f"Column {name!r} holds {' but '.join(found)}. Train the members on one kind of value.")
    if ordered := [use for use in uses if use.column.vocabulary is None]:
        return ordered[0].column, ordered[0].features
    vocabulary = values.distinct([use.column.vocabulary for use in uses])
    features = [Feature(name, 0, "category")]
    if len(vocabulary) > MOST_CODES:
        means = [(use, feature) for use in uses for feature in use.features if feature.role == "mean"]
        features = [
            replace(feature, table=feature.table[np.append(values.codes(vocabulary, known), -1).clip(-1)])
            for use, feature in means[:1]
            if feature.table is not None and (known := use.column.vocabulary) is not None
        ]
    return Column(name, Kind.CATEGORY, vocabulary), features


def merged_encoder(members: Mapping[str, Model]) -> MergedEncoder:
    models = list(members.values())
    reads = tuple(dict.fromkeys(name for member in models for name in member.inputs))
    derived = _shared_derived(models, reads)
    merged = list(map(_merged_column, _uses(members, derived).values()))
    features = tuple(replace(feature, column=index) for index, (_, own) in enumerate(merged) for feature in own)
    orders = sorted((member.encoder.order for member in models), key=len, reverse=True)
    order = tuple(dict.fromkeys(name for own in orders for name in own))
    return MergedEncoder(tuple(column for column, _ in merged), features, derived, order, reads)


def merged_summary(members: Sequence[Model], encoder: Encoder) -> DataSummary | None:
    """The first member's training rows, and each column as the first member that reads it so found it."""
    known = [(member, member.card.data) for member in members if member.card.data]
    if not known:
        return None
    first, wanted = known[0][1], {column.name: column.vocabulary is None for column in encoder.columns}
    columns = {
        column.name: replace(column, nulls=-(-column.nulls * first.rows // max(data.rows, 1)))
        for member, data in reversed(known)
        for column in data.columns
        if wanted.get(column.name) == (column.categories is None)
        and (column.name in member.encoder.derived) == (column.name in encoder.derived)
    }
    inputs = set(encoder.inputs)
    left_out = {name: reason for name, reason in first.left_out.items() if name not in inputs}
    warnings = tuple(dict.fromkeys(warning for _, data in known for warning in data.warnings))
    ordered = tuple(columns[name] for name in wanted if name in columns)
    return replace(first, columns=ordered, left_out=left_out, warnings=warnings)
