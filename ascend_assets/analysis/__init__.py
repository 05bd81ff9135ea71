"""Pure functions from digests and tables to tables."""
