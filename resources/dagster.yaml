# Dagster's instance in a home. `up` and `backfill` add the run limit and the storage to this.
telemetry:
  enabled: false
nux:
  enabled: false
# Capturing a run's output starts two more processes. The event log has all that we report.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
run_monitoring:
  enabled: true
  start_timeout_seconds: 600
  max_runtime_seconds: 21600
retention:
  sensor:
    purge_after_days: {skipped: 1, failure: 30, success: 90}
  schedule:
    purge_after_days: 365
