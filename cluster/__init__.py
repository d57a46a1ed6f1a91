"""All that touches Dask or data files."""
