"""The code location: the project that the settings describe, or the samples if they set no source."""

from daylake.orchestration.definitions import load_code_location

defs = load_code_location()
