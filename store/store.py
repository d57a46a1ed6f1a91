"""The store's verbs."""

import json
import os
import platform
from collections.abc import Mapping
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from silvics.ensembles.errors import InputError, StoreError, suggestion
from silvics.store import upkeep
from silvics.store.backends import open_backend
from silvics.store.catalog import LINEAGE_FILE, MODEL_FILE, Catalog, Entry, Version
from silvics.store.documents import plain
from silvics.store.errors import AliasHeldError, AliasMovedError, StoreUnavailableError
from silvics.store.files import read_file, write_files
from silvics.store.log import Change, Log
from silvics.store.names import Reference, check_name, is_name

if TYPE_CHECKING:  # listing and promoting do without the engine, which is slow to import
    from silvics.ensembles.model import Model

_LIBRARIES = ("silvics", "numba", "numpy", "pyarrow", "scikit-learn", "distributed", "prefect")


class Store:
    """Versioned models in a local folder or at `s3://bucket/prefix`: by default `SILVICS_STORE`, or else `./models`.

    Any number of processes may use it at once. A change that is given an `operation` id happens once, however often
    it is asked for. `who` is recorded with each change, and `storage_options` go to s3fs.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        who: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        location = os.fspath(url or os.environ.get("SILVICS_STORE") or "models")
        self._backend, self._who = open_backend(location, storage_options or {}), who
        self.url = self._backend.url

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    def check_writable(self, name: str) -> None:
        """Refuse now, and not after a long fit, a name or a store that could not take a version."""
        self.catalog(name)
        self._backend.check_writable()

    def names(self) -> list[str]:
        listed = sorted(filter(is_name, self._backend.names("")))
        return [name for name in listed if Log(self._backend, name).exists()]

    def catalog(self, name: str) -> Catalog:
        """A name's versions, aliases and history as they are now. All are empty for a name not yet published."""
        return Log(self._backend, name).read()

    def known(self, name: str) -> Catalog:
        """The catalog of a name that must have been published."""
        return self._required(self.catalog(name))

    def _required(self, catalog: Catalog) -> Catalog:
        if not catalog.published:
            raise StoreError(
                f"There is no model {catalog.name!r} in {self.url}.{suggestion(catalog.name, self.names())}"
                " Run `silvics models list`, or name another store with --store."
            )
        return catalog

    def versions(self, name: str) -> list[Version]:
        """Those that have not been pruned, oldest first."""
        return self.known(name).versions

    def history(self, name: str, alias: str | None = None) -> list[Entry]:
        """Every change to a name, or to one of its aliases, oldest first."""
        return [entry for entry in self.known(name).entries if alias in (None, entry.alias)]

    def resolve(self, reference: str | Version, *, serving: bool = False) -> Version:
        """What `name:3`, `name@alias` or `name` stands for. For `serving`, a name with an alias cannot be bare."""
        if isinstance(reference, Version):
            return reference
        parsed = Reference.parse(reference)
        return self.known(parsed.name).resolve(parsed, serving=serving)

    def read(self, reference: str | Version, file: str = MODEL_FILE) -> bytes:
        """An attachment or the saved model, once its checksum has been checked."""
        return read_file(self._backend, self.resolve(reference), file)

    def load(self, reference: str | Version) -> "Model":
        from silvics.ensembles.model import Model
        from silvics.ensembles.records import loads

        model = loads(self.read(reference))
        if not isinstance(model, Model):
            raise StoreError(f"{reference} is damaged: its file holds no model. Restore it from a backup.")
        return model

    def lineage(self, reference: str | Version) -> dict[str, Any]:
        return json.loads(self.read(reference, LINEAGE_FILE))

    def publish(
        self,
        name: str,
        model: "Model",
        *,
        lineage: Mapping[str, Any] | None = None,
        attachments: Mapping[str, bytes] | None = None,
        tags: Mapping[str, Any] | None = None,
        why: str = "",
        operation: str | None = None,
    ) -> Version:
        """Add the next version. `lineage` may be large; `tags` are a few small values that come with every listing."""
        from silvics.ensembles.records import dumps

        log, attachments = Log(self._backend, name), attachments or {}
        for file in attachments:
            if check_name(file, "an attachment").lower() in (MODEL_FILE, LINEAGE_FILE):
                raise InputError(f"{file!r} is the name of one of the store's own files. Rename the attachment.")
        if (entry := log.read().operations.get(operation or "")) is None:
            files = {MODEL_FILE: dumps(model), LINEAGE_FILE: _lineage(model, lineage or {}), **attachments}
            folder, checksums = write_files(self._backend, name, files)
            details = {
                "folder": folder,
                "checksums": checksums,
                "size_bytes": len(files[MODEL_FILE]),
                "fingerprint": model.fingerprint,
                "learner": model.card.learner,
                "rows": model.card.data.rows if model.card.data else None,
                "metrics": model.card.metrics,
                "tags": tags or {},
            }
            entry = log.commit(partial(_next_version, details, why), operation, self._who)
        if not (entry and entry.version and entry.action == "publish"):
            raise InputError(f"Operation {operation!r} has been used for another kind of change. Use a new id.")
        return log.catalog.published[entry.version]

    def _move(self, catalog: Catalog, action: str, alias: str, number: int, why: str) -> Change:
        self.read(catalog.version(number))  # a damaged model must never take an alias
        previous = catalog.aliases[alias].version if alias in catalog.aliases else None
        return {"action": action, "version": number, "alias": alias, "why": why, "details": {"previous": previous}}

    def promote(
        self,
        name: str,
        version: int | Version,
        alias: str = "production",
        *,
        expected: int | EllipsisType | None = ...,
        unless_held: bool = False,
        why: str = "",
        operation: str | None = None,
    ) -> Entry | None:
        """Point an alias at a version, and return the change, or None if it points there already.

        With `expected`, it moves only from that version, or with None only if the alias is new.
        Automatic callers pass `unless_held`. A promotion by hand passes a rollback's hold, and leaves it in place.
        """
        check_name(alias, "an alias")
        number = _number(name, version)

        def change(catalog: Catalog) -> Change | None:
            current = self._required(catalog).aliases.get(alias)
            holder = current.version if current else None
            if current and current.held and unless_held:
                raise AliasHeldError(
                    f"A rollback holds {name}@{alias} at version {holder}."
                    f" Let it move again with `silvics models release {name}@{alias}`."
                )
            if expected is not ... and holder != expected:
                raise AliasMovedError(
                    f"{name}@{alias} points to {f'version {holder}' if holder else 'nothing'}, which is not what was"
                    " expected, so it has been left alone. Compare again, then promote."
                )
            return None if holder == number else self._move(catalog, "promote", alias, number, why)

        return Log(self._backend, name).commit(change, operation, self._who)

    def rollback(
        self,
        name: str,
        alias: str = "production",
        *,
        to: int | Version | None = None,
        why: str = "",
        operation: str | None = None,
    ) -> Entry | None:
        """Move an alias one step back, or `to` a version, and hold it there against the gate until `release`."""

        def change(catalog: Catalog) -> Change:
            trail = self._required(catalog).alias(alias).trail
            if to is None and len(trail) < 2:
                raise StoreError(f"{name}@{alias} has no earlier version to go back to. Name one with --to.")
            return self._move(catalog, "rollback", alias, trail[-2] if to is None else _number(name, to), why)

        return Log(self._backend, name).commit(change, operation, self._who)

    def release(
        self, name: str, alias: str = "production", *, why: str = "", operation: str | None = None
    ) -> Entry | None:
        """End a rollback's hold, and return the change, or None if there was no hold."""

        def change(catalog: Catalog) -> Change | None:
            current = self._required(catalog).alias(alias)
            release = {"action": "release", "version": current.version, "alias": alias, "why": why}
            return release if current.held else None

        return Log(self._backend, name).commit(change, operation, self._who)

    def note(
        self, version: Version, details: Mapping[str, Any], *, why: str = "", operation: str | None = None
    ) -> Entry | None:
        """Record a few small facts about a version in its name's history, such as a gate's outcome."""
        note = {"action": "note", "version": version.version, "why": why, "details": details}
        return Log(self._backend, version.name).commit(lambda _: note, operation, self._who)

    def verify(self, reference: str | None = None) -> list[upkeep.Verification]:
        """Check the log and the files of one version, of one name, or of every name."""
        if reference is None:
            return [upkeep.verify(self._backend, name) for name in self.names()]
        name = Reference.parse(reference).name
        whole = reference == name and Log(self._backend, name).exists()
        return [upkeep.verify(self._backend, name, None if whole else self.resolve(reference).version)]

    def prune(self, name: str, keep: int = 10, *, apply: bool = False) -> upkeep.Pruning:
        """Preview, or `apply`, the removal of all but the newest versions and those that any alias has pointed to."""
        if keep < 1:
            raise InputError("Pruning always keeps the newest version. Make --keep at least 1.")
        self.known(name)
        return upkeep.prune(self._backend, name, keep, apply, self._who)


def _lineage(model: "Model", given: Mapping[str, Any]) -> bytes:
    from importlib.metadata import version

    libraries = {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
    known = {"settings": model.card.params, "data_fingerprint": model.card.data_fingerprint, "libraries": libraries}
    return json.dumps(plain({**known, **given}), indent=1).encode()


def _next_version(details: dict[str, Any], why: str, catalog: Catalog) -> Change:
    if details["folder"] in catalog.discarded:
        raise StoreUnavailableError("The publish took so long that its files were pruned. Publish again.")
    return {"action": "publish", "version": len(catalog.published) + 1, "why": why, "details": details}


def _number(name: str, version: int | Version) -> int:
    reference = Reference.parse(str(version) if isinstance(version, Version) else f"{name}:{version}")
    if reference.name != name or reference.version is None:
        raise InputError(f"{version} is not a version of {name!r}. Publish the model under that name first.")
    return reference.version
