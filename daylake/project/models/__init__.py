"""A user's own tables: finding their files, and turning each into a declaration."""
