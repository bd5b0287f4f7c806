"""Outside services: AWS, Databricks, BigQuery, SQL databases, alerts, and waiting for remote jobs."""
