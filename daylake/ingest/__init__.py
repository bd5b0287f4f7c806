"""Bringing outside data into landed tables."""
