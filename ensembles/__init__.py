"""The mathematics, on arrays. Nothing here touches Dask, Prefect or files."""
