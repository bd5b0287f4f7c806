"""Planning, building, checking and exporting the tables of one graph."""
