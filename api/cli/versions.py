"""What the verbs share about versions: the name that one is published under, and its JSON."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from silvics.store import Catalog, Store, Version

_FIELDS = ("name", "version", "fingerprint", "learner", "rows", "metrics", "size_bytes", "time", "who", "attachments")


def name_to_publish(store: "Store", given: str | None, otherwise: str) -> str:
    """It is checked before the work begins, so that a long fit is not lost to a bad name or store."""
    from silvics.store.names import name_from

    name = name_from(otherwise) if given is None else given
    store.check_writable(name)
    return name


def version_data(version: "Version", catalog: "Catalog | None" = None) -> dict[str, Any]:
    data = {field: getattr(version, field) for field in _FIELDS}
    if catalog:
        aliases = catalog.aliases_of(version.version)
        data |= {"aliases": aliases, "held": [alias for alias in aliases if catalog.aliases[alias].held]}
    return data
