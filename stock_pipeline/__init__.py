"""Stock prices: bronze, silver, and each month's highest open in gold."""
