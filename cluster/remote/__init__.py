"""Running programs and maps on the workers of a Dask cluster, through lost workers and links."""
