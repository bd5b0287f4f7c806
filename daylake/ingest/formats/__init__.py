"""File formats: from bytes to rows of cells, and from cells to values."""
