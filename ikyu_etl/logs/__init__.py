"""Reading access logs: which lines are new, what they say, and landing them masked."""
