"""The Dagster layer. No other part imports Dagster."""

import warnings

# Checks per partition are a preview feature. A test holds them to what we need.
warnings.filterwarnings("ignore", message=".*partitions_def on an AssetCheckSpec.*")
