"""Finds the settings, pipelines and models, joins them into one graph, and runs what is due."""
