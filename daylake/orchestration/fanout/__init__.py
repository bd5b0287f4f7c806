"""A fan-out in Dagster: three jobs, since one cannot hold both daily and dynamic partitions."""
