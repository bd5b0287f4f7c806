# Dagster's instance for the three services. DAGSTER_HOME is this file's folder.
telemetry:
  enabled: false
nux:
  enabled: false

storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL

python_logs:
  python_log_level: INFO
  managed_python_loggers: [daylake]

run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1

run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  start_timeout_seconds: 600

retention:
  sensor:
    purge_after_days:
      skipped: 7
