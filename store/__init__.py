"""Model files, versions and aliases, on local disk or S3."""

from silvics.store.catalog import Alias, Catalog, Entry, Version
from silvics.store.errors import AliasHeldError, AliasMovedError, StoreUnavailableError
from silvics.store.names import check_name
from silvics.store.store import Store

__all__ = [
    "Alias",
    "AliasHeldError",
    "AliasMovedError",
    "Catalog",
    "Entry",
    "Store",
    "StoreUnavailableError",
    "Version",
    "check_name",
]
