"""Everything that reads a user's files: one module per format."""
