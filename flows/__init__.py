"""Job files, the stages of a job, and the Prefect flows around them."""
