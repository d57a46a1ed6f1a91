"""Job files, the stages of a job as plain functions, the Prefect flow around them, and schedules.

the job file              job, sections, fields, dates, secrecy
rows and their record     reading, split, seen, lineage, members
stages that the API uses  stages, tuning, combining, trials
one run, with no Prefect  pipeline, checks, candidates (models, ensembles), gate, promotion, outcome, summary, reporting
Prefect                   flow, commands, server, locks
"""

import os

# Prefect reports usage unless both are set, and reads them when it is imported and when it starts a server.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
