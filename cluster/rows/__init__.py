"""Passes over a source: cutting it into portions, and choosing, sampling or recognising its rows."""
