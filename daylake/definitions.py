"""The code location: every installed pipeline, with the settings of the current folder."""

from daylake.orchestration.location import define_location
from daylake.project import Project

defs = define_location(Project.load().pipelines.values())
