"""Databricks: starting jobs by id, staging tables there, and keeping Unity Catalog's copies."""
