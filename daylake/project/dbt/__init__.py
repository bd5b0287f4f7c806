"""A dbt project as declarations. The `dbt` program parses and compiles it, and daylake builds it."""
