import os

from hypothesis import settings

os.environ.update(DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false", AWS_EC2_METADATA_DISABLED="true")

pytest_plugins = ["clusters", "s3"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
