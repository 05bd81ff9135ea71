"""The Dagster layer. No other part imports Dagster."""
