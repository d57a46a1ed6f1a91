"""The refusals that a caller may want to tell from damage."""

from silvics.ensembles.errors import StoreError


class StoreUnavailableError(StoreError):
    """The disk or the server failed. Trying again with the same operation id is safe, and may help."""


class AliasMovedError(StoreError):
    """The alias no longer points to the version that the caller expected."""


class AliasHeldError(StoreError):
    """A rollback holds the alias against automatic promotion."""
