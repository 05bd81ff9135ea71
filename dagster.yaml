# For `dagster dev -w workspace.yaml` without DAGSTER_HOME. `ascend-assets up` writes its own.
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 2
