"""Finding captures, and what their folders and metadata say."""
