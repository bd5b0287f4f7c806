telemetry:
  enabled: false
nux:
  enabled: false

# Dagster's SQLite event log, written in batches. Without this block Dagster reads the same files.
event_log_storage:
  module: daylake.orchestration.event_log
  class: FastEventLog

# DEBUG prints two lines for every partition. The UI shows those events at any level.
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
