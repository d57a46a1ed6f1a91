"""Why a model predicts what it does, in the terms of the user's own columns."""
