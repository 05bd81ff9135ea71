"""Whole jobs, from paths to results: what the CLI, the API and the assets share."""
