"""DuckDB, which splits CSV lines and parses dates. It is imported only once there are some."""

from typing import Any


def connect() -> Any:
    """A private DuckDB that downloads nothing and leaves no file."""
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    database.sql("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database
