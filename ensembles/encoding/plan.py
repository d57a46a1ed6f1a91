"""Which columns a fit reads and in what role, decided from the schema before any row is read."""

import re
from dataclasses import dataclass

import pyarrow as pa

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding import expressions
from silvics.ensembles.encoding.encoder import Column, require_column
from silvics.ensembles.encoding.kinds import Kind, kind_of, number_columns
from silvics.ensembles.encoding.target import require_numbers
from silvics.ensembles.errors import InputError
from silvics.ensembles.recipe import Recipe

MOST_COLUMNS = 100_000
_DIGITS = re.compile(r"([0-9]{1,18})")


@dataclass(frozen=True)
class Plan:
    """`candidates` may become features, and come in natural order of name. `reads` are the raw columns needed."""

    candidates: tuple[Column, ...]
    order: tuple[str, ...]
    reads: tuple[str, ...]
    derived: dict[str, str]
    left_out: dict[str, str]

    @property
    def as_stored(self) -> bool:
        """Whether every feature is a column as it stands, so that a sparse matrix need not be made dense."""
        return not self.derived and all(column.kind == Kind.NUMBER for column in self.candidates)

    def extended(self, batch: Batch) -> Batch:
        return expressions.extended(batch, self.derived)

    def reads_for(self, *wanted: str | None) -> list[str]:
        """The raw columns to read for these, which may be derived."""
        names = set(wanted)
        return [name for name in self.reads if self.derived or name in names]


def _natural(name: str) -> tuple[list[str | int], str]:
    return [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(name))], name


def _with_derived(schema: pa.Schema, derived: dict[str, str], target: str) -> pa.Schema:
    for name, expression in derived.items():
        if name in schema.names:
            raise InputError(f"Derived feature {name!r} has the name of a column. Give it another name.")
        sources = expressions.columns_of(expression)
        if target in sources:
            raise InputError(f"Derived feature {name!r} uses the target {target!r}, which scoring lacks. Remove it.")
        fields = [require_column(schema, source, f"Correct the expression of {name!r}.") for source in sources]
        expressions.evaluate(expression, Batch(pa.RecordBatch.from_pylist([], pa.schema(fields))))
        schema = schema.append(pa.field(name, pa.float64()))
    return schema


def needed(derived: dict[str, str], names: set[str]) -> dict[str, str]:
    """The derived columns among these names, and those that they are made from."""
    names = set(names)
    for name in reversed(derived):
        if name in names:
            names.update(expressions.columns_of(derived[name]))
    return {name: expression for name, expression in derived.items() if name in names}


def plan(recipe: Recipe, schema: pa.Schema) -> Plan:
    """Check a recipe against the columns that there are."""
    start, folding = recipe.start_from, recipe.folding
    if start is not None:
        start.check(schema, labelled=True)
    derived = {**(start.encoder.derived if start else {}), **recipe.derived}
    target = require_column(schema, recipe.target, "Name the column to predict with --target.")
    kind_of(target.name, target.type)
    raw, schema = schema.names, _with_derived(schema, derived, recipe.target)
    roles = {recipe.target: "the target"}
    for role, name in (("weight", recipe.weight), ("offset", recipe.offset), ("time", folding.time)):
        if name is not None:
            require_numbers(require_column(schema, name, f"Correct the name of the {role} column."), role)
            roles |= {} if role == "time" else {name: f"the {role}"}
    if folding.key is not None:
        roles[require_column(schema, folding.key, "Correct the name of the key column.").name] = "the key"
    known = set(schema.names)
    for flag, names in (("feature", recipe.features or ()), ("drop", recipe.drop), ("categorical", recipe.categorical)):
        for name in set(names) - known:
            require_column(schema, name, f"Repeat --{flag} for each column." if "," in name else f"Correct --{flag}.")
    if recipe.target in (recipe.features or ()):
        raise InputError(f"The target {recipe.target!r} cannot also be a feature. Take it out of --feature.")

    wanted = known - roles.keys() if recipe.features is None else {*recipe.features, *recipe.derived} - {recipe.offset}
    wanted = wanted - set(recipe.drop) if start is None else {column.name for column in start.encoder.columns}
    if not 0 < len(wanted) <= MOST_COLUMNS:
        raise InputError(
            f"There are {len(wanted):,} columns to learn from, and Silvics takes 1 to {MOST_COLUMNS:,}. "
            "Change --feature or --drop."
        )
    declared, numbers = set(recipe.categorical), number_columns(schema)
    candidates = tuple(
        Column(name, Kind.NUMBER) if name in numbers and name not in declared else _column(schema, name, declared)
        for name in sorted(wanted, key=_natural)
    )
    used = {*wanted, *roles, *filter(None, [folding.time])}
    derived = needed(derived, used)
    used.update(source for expression in derived.values() for source in expressions.columns_of(expression))
    inputs = wanted.union(*map(expressions.columns_of, needed(derived, wanted).values()))
    unused = "not chosen" if start is None else "not in the model that this continues"
    return Plan(
        candidates if start is None else start.encoder.columns,
        order=tuple(name for name in raw if name in inputs),
        reads=tuple(name for name in raw if name in used),
        derived=derived,
        left_out={
            name: roles.get(name, unused)
            for name in (*raw, *(recipe.derived if start else ()))
            if name not in inputs and name != recipe.target
        },
    )


def _column(schema: pa.Schema, name: str, declared: set[str]) -> Column:
    kind = kind_of(name, require_column(schema, name, "").type) or Kind.NUMBER
    return Column(name, Kind.CATEGORY if name in declared else kind)
