"""Which rows a version may have trained on, as its lineage records it under `holdout`."""

from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from typing import Any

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
