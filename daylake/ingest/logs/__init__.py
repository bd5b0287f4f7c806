"""Landing web servers' logs, which grow and get copied, rotated and edited, so that each line counts once."""
