"""Finding, fetching and parsing source files."""
