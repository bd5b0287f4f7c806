"""Proving from a query's SQL which days of its inputs one day of its result needs."""
