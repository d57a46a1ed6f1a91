"""Putting a version to the gate, moving the alias, and recording what was decided. All of it bears repeating."""

from dataclasses import fields

from silvics.ensembles.encoding.expressions import columns_of
from silvics.flows.candidates import Candidate, key_of
from silvics.flows.gate import judge
from silvics.flows.lineage import Trained
from silvics.flows.outcome import Decision
from silvics.flows.sections import Data, Gate
from silvics.store import AliasHeldError, AliasMovedError, Version
from silvics.store.documents import plain


def decide(candidate: Candidate, version: Version) -> Decision:
    """What this run makes of a version. A retry gets the answer that was recorded the first time."""
    context = candidate.context
    gate, run, store = context.job.gate, context.run, context.store
    catalog, operation = store.catalog(version.name), f"outcome-{run.id}-{version.version}"
    if entry := catalog.operations.get(operation):
        kept = {field.name: entry.details[field.name] for field in fields(Decision) if field.name in entry.details}
        return Decision(**kept, reason=entry.why)
    if gate and not run.backfill:
        decision, settled = _gated(gate, candidate, version)
    elif version.tags.get("run") == run.id:
        decision, settled = Decision("published", "A backfill never promotes." if gate else ""), None
    else:
        decision, settled = _unchanged(version), None
    if decision.reason:
        details = {name: value for name, value in plain(decision).items() if value and name != "reason"}
        store.note(version, details | {"run": run.id, "settled": settled}, why=decision.reason, operation=operation)
    return decision


def _unchanged(version: Version, since: str = "") -> Decision:
    return Decision("unchanged", f"The data and settings are those of {version}{since}.")


def _gated(gate: Gate, candidate: Candidate, version: Version) -> tuple[Decision, str | None]:
    """The decision, and what it is settled for: no later run judges the version again while that stays the same.

    A promotion is settled for the gate's settings, and a refusal for those and the holder.
    """
    context, rules = candidate.context, key_of(gate.model_dump())
    store, run, catalog = context.store, context.run, context.store.catalog(version.name)
    alias, operation = catalog.aliases.get(gate.alias), f"gate-{run.id}-{version.version}"
    if moved := catalog.operations.get(operation):
        return Decision("promoted", moved.why, gate.alias, moved.details["previous"]), rules
    if alias and alias.version == version.version:
        return _unchanged(version, f", which is {version.name}@{gate.alias}"), rules
    number = alias.version if alias else None
    against = f"{rules} against {number}"
    for entry in catalog.entries:
        if entry.version == version.version and entry.details.get("settled") in (rules, against):
            return _unchanged(version, f", which the gate has already judged: {entry.details['outcome']}"), None

    holder = Trained.stored(store, catalog.version(number)) if number else None
    inputs = {*candidate.tested.inputs, *candidate.final.inputs} - _named(gate, context.data)
    verdict = judge(gate, candidate.tested, inputs, holder, candidate.split, context.compute)
    if verdict.faults:
        return Decision("rejected", verdict.reason, gate.alias, number, verdict.figures), against
    try:
        store.promote(
            version.name,
            version,
            gate.alias,
            expected=number,
            unless_held=True,
            why=verdict.reason,
            operation=operation,
        )
    except (AliasHeldError, AliasMovedError) as refusal:
        return Decision("rejected", f"{refusal} {verdict.reason}", gate.alias, number, verdict.figures), None
    return Decision("promoted", verdict.reason, gate.alias, number, verdict.figures), rules


def _named(gate: Gate, data: Data) -> set[str]:
    """The input columns that the job asks for by name, and that so did not just turn up in the feed."""
    derived_from = [name for expression in data.derived.values() for name in columns_of(expression)]
    return {*gate.new_columns, *(data.features or ()), *data.categorical, *derived_from, data.offset or ""}
