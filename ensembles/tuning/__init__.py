"""Searching for settings, and choosing among them soundly."""
