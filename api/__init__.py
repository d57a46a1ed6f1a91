"""Fast, exact tree ensembles."""
