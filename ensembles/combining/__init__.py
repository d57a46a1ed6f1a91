"""Ensembles of strong models: choosing among trained models, for all rows at once or row by row."""
