"""Which rows a version may have trained on, as its lineage records it under `holdout`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from silvics.cluster.compute import Compute
from silvics.cluster.rows import holdouts
from silvics.ensembles.data import Source
from silvics.ensembles.encoding.kinds import Kind, usable_kind
from silvics.ensembles.errors import InputError
from silvics.flows.dates import moment

_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Seen:
    """By `key`, it trained on no row whose `column` hashes into the `share`. By `time`, on none later than `through`.

    Times are in the unit of the column's numbers: seconds since 1970 if `dates`. `latest` is the last labelled time
    that its job read. By `data`, its test rows lay in other files. By `random` or `none`, any row may have been used.
    """

    by: str = "none"
    column: str = ""
    share: float = 0.0
    seed: int = 0
    through: float = 0.0
    latest: float = 0.0
    dates: bool = False

    def applies_to(self, rows: Source) -> bool:
        """Whether it is a key or time rule, and these rows have the column to be sorted by it."""
        if self.by not in ("key", "time") or self.column not in rows.schema.names:
            return False
        wanted = Kind.TIMESTAMP if self.dates else Kind.NUMBER
        return self.by == "key" or usable_kind(rows.schema.field(self.column).type) is wanted

    def held_out(self, rows: Source, compute: Compute, gap: float = 0.0) -> pa.BooleanArray:
        """The rows that a rule which applies to them kept from training. By time, they start a `gap` later."""
        if self.by == "key":
            return holdouts.by_key(rows, self.column, self.share, self.seed, compute)
        return holdouts.by_time(rows, self.column, self.through + gap, math.inf, compute)

    def shown(self, time: float) -> str:
        if not self.dates or not -1e10 < time < 1e11:
            return f"{time:.15g}"
        return datetime.fromtimestamp(time, UTC).replace(tzinfo=None).isoformat().removesuffix("T00:00:00")

    def as_json(self) -> dict[str, Any]:
        record = {name: value for name, value in asdict(self).items() if value or name == "by"}
        return record | ({"cut_off": self.shown(self.through)} if self.by == "time" else {})

    @staticmethod
    def of(lineage: dict[str, Any]) -> "Seen":
        record = lineage.get("holdout") or {}
        return Seen(**{field.name: record[field.name] for field in fields(Seen) if field.name in record})


def seen_by_all(rules: Sequence[Seen]) -> Seen:
    """One hold-out that covers all of these, which promises nothing if they differ in kind, column or seed."""
    first = rules[0]
    if any((seen.by, seen.column, seen.seed) != (first.by, first.column, first.seed) for seen in rules):
        return Seen()
    share, through = min(seen.share for seen in rules), max(seen.through for seen in rules)
    return replace(first, share=share, through=through, latest=max(seen.latest for seen in rules))


def declared(
    *,
    key: str | None = None,
    share: float = 0.2,
    seed: int = 0,
    time: str | None = None,
    through: str | float | None = None,
    separate: bool = False,
) -> dict[str, Any]:
    """The `holdout` entry of the lineage of a model that was trained elsewhere. A bare date includes its day."""
    if [key is not None, time is not None, separate].count(True) != 1 or (time is None) != (through is None):
        raise InputError("Declare one hold-out: a key column, a time column with its cut-off, or separate data.")
    if key is not None:
        if not 0 < share < 1:
            raise InputError(f"The held-out share cannot be {share}. Make it more than 0 and less than 1.")
        return Seen("key", key, share, seed).as_json()
    if time is None or through is None:
        return Seen("data").as_json()
    try:
        last, dates = float(through), False
    except ValueError:
        whole_day = len(str(through)) <= len("2024-05-31")
        last, dates = moment(str(through)).timestamp() + whole_day * (_DAY_SECONDS - 1e-6), True
    return Seen("time", time, through=last, latest=last, dates=dates).as_json()
