"""Readers that turn users' data into a `Source`."""
