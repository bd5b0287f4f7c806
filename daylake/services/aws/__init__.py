"""AWS: Glue jobs, crawlers and catalog, AppFlow, and Redshift's Data API."""
