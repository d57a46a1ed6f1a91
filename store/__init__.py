"""Model files, versions and aliases."""
