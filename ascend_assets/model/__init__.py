"""Types, table declarations, settings and errors."""
