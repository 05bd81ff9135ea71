"""One-off work on kernel evidence, with no Dagster and no home."""
