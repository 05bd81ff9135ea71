"""Making a registered run's outputs into the store."""
