"""The flow on AWS: Glue jobs and crawlers, the catalog, Redshift and AppFlow."""
