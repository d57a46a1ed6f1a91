"""Views of models and results."""
