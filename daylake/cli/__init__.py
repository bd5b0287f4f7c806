"""The `daylake` command and its output."""
