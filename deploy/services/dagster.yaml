# Dagster's instance for the three services. DAGSTER_HOME is this file's folder.
telemetry:
  enabled: false
nux:
  enabled: false

storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL

# What each step prints. Without this block it stays on the host that ran the step.
compute_logs:
  module: dagster_aws.s3.compute_log_manager
  class: S3ComputeLogManager
  config:
    bucket:
      env: DAGSTER_LOGS_BUCKET
    prefix: dagster-logs
    skip_empty_files: true
    # A step that is killed leaves what it had printed by the last upload.
    upload_interval: 30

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
