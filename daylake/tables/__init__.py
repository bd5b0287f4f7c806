"""Declarations of tables, days and windows, and SQL text. Nothing here reads or writes anything."""
