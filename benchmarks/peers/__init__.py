"""The alternatives that daylake is timed against, each a program of its own."""
