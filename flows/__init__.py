"""Job files, the stages of a job as plain functions, the Prefect flow around them, and schedules."""

import os

# Prefect reports usage unless both are set, and reads them when it is imported and when it starts a server.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
