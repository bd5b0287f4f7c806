"""The flow on AWS: the Glue job's script, deploying it, and loading Redshift."""
