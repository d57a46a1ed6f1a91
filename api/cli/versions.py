"""A version as every verb's JSON shows it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from silvics.store import Catalog, Version

_FIELDS = ("name", "version", "fingerprint", "learner", "rows", "metrics", "size_bytes", "time", "who", "attachments")


def version_data(version: "Version", catalog: "Catalog | None" = None) -> dict[str, Any]:
    data = {field: getattr(version, field) for field in _FIELDS}
    if catalog:
        aliases = catalog.aliases_of(version.version)
        data |= {"aliases": aliases, "held": [alias for alias in aliases if catalog.aliases[alias].held]}
    return data
