"""The installed pipelines, bound to the settings."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import TypeVar

from daylake.errors import DaylakeError
from daylake.home import check_format
from daylake.pipeline import Pipeline
from daylake.settings import Section, Settings
from daylake.settings.loading import load_settings, settings_model
from daylake.tables import Table

S = TypeVar("S", bound=Section)


def find_pipelines() -> list[type[Pipeline]]:
    kinds = {entry.load() for entry in entry_points(group="daylake.pipelines")}
    return sorted(kinds, key=lambda kind: (kind.position, kind.name))


def find_settings_model() -> type[Settings]:
    return _combine_settings(find_pipelines())


def _combine_settings(kinds: Iterable[type[Pipeline]]) -> type[Settings]:
    return settings_model({kind.name: kind.section for kind in kinds})


class Project:
    def __init__(self, settings: Settings, kinds: Iterable[type[Pipeline]]) -> None:
        check_format(settings.home)
        self.settings = settings
        self.pipelines = {kind.name: kind(self) for kind in kinds}

    @classmethod
    def load(cls) -> "Project":
        kinds = find_pipelines()
        return cls(load_settings(_combine_settings(kinds)), kinds)

    def section(self, name: str, kind: type[S]) -> S:
        section = getattr(self.settings, name)
        assert isinstance(section, kind)
        return section

    def select(self, names: Iterable[str]) -> list[Pipeline]:
        """The named pipelines in running order, or all of them."""
        wanted = set(names) or set(self.pipelines)
        if unknown := wanted - set(self.pipelines):
            raise DaylakeError(
                f"There is no pipeline {min(unknown)!r}. Choose from: {', '.join(self.pipelines)}."
            )
        return [pipeline for name, pipeline in self.pipelines.items() if name in wanted]

    def list_tables(self) -> dict[str, tuple[Pipeline, Table]]:
        return {t.name: (pipeline, t) for pipeline in self.pipelines.values() for t in pipeline.tables}
