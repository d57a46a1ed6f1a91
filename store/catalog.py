"""The entries of a name's log, and the versions and aliases that they add up to."""

from dataclasses import dataclass, field
from typing import Any

from silvics.ensembles.errors import StoreError, suggestion
from silvics.store.names import Reference, check_name

MODEL_FILE = "model.silvics"
LINEAGE_FILE = "lineage.json"


@dataclass(frozen=True)
class Entry:
    """One change. `action` is publish, promote, rollback, release, note or retire, and `time` is ISO 8601 in UTC."""

    number: int
    action: str
    operation: str
    time: str
    who: str
    why: str = ""
    version: int | None = None
    alias: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Version:
    """A published model. `checksums` has the SHA-256 of each file in `folder`, and `size_bytes` is the model's."""

    name: str
    version: int
    time: str
    who: str
    folder: str
    checksums: dict[str, str]
    size_bytes: int
    fingerprint: str
    learner: str
    rows: int | None
    metrics: dict[str, dict[str, float | None]]
    tags: dict[str, Any]

    def __post_init__(self) -> None:
        for part in (self.folder, *self.checksums):
            check_name(part, "a stored file")

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"

    @property
    def attachments(self) -> list[str]:
        return sorted(self.checksums.keys() - {MODEL_FILE, LINEAGE_FILE})


@dataclass(frozen=True)
class Alias:
    """`trail` has the versions that rollbacks would walk back through, the present one last."""

    trail: tuple[int, ...]
    held: bool = False

    @property
    def version(self) -> int:
        return self.trail[-1]


class Catalog:
    """All that is known of one name at one moment."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: list[Entry] = []
        self.operations: dict[str, Entry] = {}
        self.aliases: dict[str, Alias] = {}
        self.published: dict[int, Version] = {}
        self.retired: set[int] = set()
        self.discarded: set[str] = set()  # folders that no version uses, or ever may

    def add(self, entry: Entry) -> None:
        match entry:
            case Entry(action="publish", version=int(number)) if number == len(self.published) + 1:
                self.published[number] = Version(self.name, number, entry.time, entry.who, **entry.details)
            case Entry(action="promote", version=int(number), alias=str(alias)):
                before = self.aliases.get(alias, Alias(()))
                self.aliases[alias] = Alias((*before.trail, number), before.held)
            case Entry(action="rollback", version=int(number), alias=str(alias)):
                trail = self.aliases[alias].trail
                place = max((k for k, earlier in enumerate(trail) if earlier == number), default=len(trail) - 1)
                self.aliases[alias] = Alias((*trail[:place], number), held=True)
            case Entry(action="release", alias=str(alias)):
                self.aliases[alias] = Alias(self.aliases[alias].trail)
            case Entry(action="retire"):
                self.retired.update(entry.details["versions"])
                self.discarded.update(entry.details["folders"])
            case Entry(action=action) if action != "note":
                raise ValueError("it does not follow from the entries before it")
        self.entries.append(entry)
        self.operations[entry.operation] = entry

    @property
    def versions(self) -> list[Version]:
        """Those that have not been pruned, oldest first."""
        return [version for number, version in self.published.items() if number not in self.retired]

    def aliases_of(self, version: int) -> list[str]:
        return sorted(name for name, alias in self.aliases.items() if alias.version == version)

    def history_of(self, version: int) -> list[Entry]:
        """The entries about a version, with those that moved an alias away from it."""
        return [entry for entry in self.entries if version in (entry.version, entry.details.get("previous"))]

    def version(self, number: int) -> Version:
        if number in self.retired:
            raise StoreError(f"{self.name}:{number} has been pruned. Run `silvics models list` to see what is left.")
        if number not in self.published:
            raise StoreError(f"There is no {self.name}:{number}. Use a version from 1 to {len(self.published)}.")
        return self.published[number]

    def alias(self, alias: str) -> Alias:
        if alias not in self.aliases:
            others = f" It has {', '.join(map(repr, sorted(self.aliases)))}." if self.aliases else ""
            raise StoreError(
                f"{self.name!r} has no alias {alias!r}.{suggestion(alias, self.aliases) or others}"
                f" Set it with `silvics models promote {self.name}:VERSION --alias {alias}`."
            )
        return self.aliases[alias]

    def resolve(self, reference: Reference, *, serving: bool = False) -> Version:
        if reference.alias is not None:
            return self.version(self.alias(reference.alias).version)
        if reference.version is not None:
            return self.version(reference.version)
        if serving and self.aliases:
            choices = [*(f"{self.name}@{alias}" for alias in sorted(self.aliases)), str(self.versions[-1])]
            raise StoreError(
                f"{self.name!r} has an alias, and its newest version may not have passed the gate."
                f" Say which to use: {' or '.join(choices)}."
            )
        return self.versions[-1]
