"""Checking a name's files, and removing those that nobody needs."""

from dataclasses import dataclass
from datetime import timedelta

from silvics.ensembles.errors import StoreError
from silvics.store.backends import Backend
from silvics.store.catalog import MODEL_FILE, Catalog
from silvics.store.errors import StoreUnavailableError
from silvics.store.files import folders, is_older, read_file
from silvics.store.log import Change, Log

ABANDONED_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class Verification:
    """`versions` were checked. No `problems` means that all is well."""

    name: str
    versions: tuple[int, ...]
    problems: tuple[str, ...]


@dataclass(frozen=True)
class Pruning:
    """What goes, or would go: `versions`, and the `leftovers` of publishes and prunes that never finished."""

    name: str
    versions: tuple[int, ...]
    leftovers: tuple[str, ...]
    size_bytes: int
    applied: bool


def _fault(error: StoreError) -> str:
    if isinstance(error, StoreUnavailableError):
        raise error
    return str(error)


def verify(backend: Backend, name: str, only: int | None = None) -> Verification:
    """Read every entry and its copy, check every file's checksum, and open every model."""
    from silvics.ensembles.records import loads

    log, problems = Log(backend, name), []
    try:
        copies = Log(backend, name).read().entries
    except StoreError as error:
        copies, problems = [], [_fault(error)]
    try:
        if log.read(use_copies=False).entries[: len(copies)] != copies:
            problems.append(f"The .jsonl copies in {backend.url}/{name}/log differ from the entries. Delete them.")
    except StoreError as error:
        problems.append(_fault(error))
    versions = [version for version in log.catalog.versions if only in (None, version.version)]
    for version in versions:
        for file in version.checksums:
            try:
                data = read_file(backend, version, file)
                if file == MODEL_FILE:
                    loads(data)
            except StoreError as error:
                problems.append(_fault(error))
    return Verification(name, tuple(version.version for version in versions), tuple(dict.fromkeys(problems)))


def _plan(catalog: Catalog, present: set[str], keep: int, applied: bool) -> Pruning:
    served = {entry.version for entry in catalog.entries if entry.alias}
    old = [version for version in catalog.versions[:-keep] if version.version not in served]
    unused = present - {version.folder for version in catalog.versions}
    leftovers = [folder for folder in unused if folder in catalog.discarded or is_older(folder, ABANDONED_AFTER)]
    numbers, size_bytes = tuple(version.version for version in old), sum(version.size_bytes for version in old)
    return Pruning(catalog.name, numbers, tuple(sorted(leftovers)), size_bytes, applied)


def prune(backend: Backend, name: str, keep: int, apply: bool, who: str | None) -> Pruning:
    """Retire in the log first, so that a racing promotion or publish either protects its files or is refused."""
    log, present = Log(backend, name), folders(backend, name)
    plan = _plan(log.read(), present, keep, apply)

    def retire(catalog: Catalog) -> Change | None:
        nonlocal plan
        plan = _plan(catalog, present, keep, apply)  # again, since the log may have grown
        doomed = {*plan.leftovers, *(catalog.published[number].folder for number in plan.versions)} - catalog.discarded
        details = {"versions": plan.versions, "folders": sorted(doomed)}
        return {"action": "retire", "details": details} if doomed else None

    if apply:
        log.commit(retire, None, who)
        for folder in folders(backend, name) & log.catalog.discarded:
            backend.remove(f"{name}/files/{folder}")
    return plan
