"""Databricks: starting jobs by id, running orders there, and keeping Unity Catalog's copies."""
