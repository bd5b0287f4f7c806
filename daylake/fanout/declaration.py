"""What a user declares: how to list a day's ids, and the steps for each."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from daylake.code import fingerprint_functions
from daylake.errors import DaylakeError
from daylake.fanout.names import file_name

MAX_KEYS = 90_000


@dataclass(frozen=True)
class Item:
    """What a step is called with."""

    day: date
    id: str
    data: Any
    """What the step before returned. The first step gets what the listing gave for this id."""
    folder: Path
    """The day's output folder."""

    def path(self, suffix: str = "") -> Path:
        """Return a path in the day's folder that is this id's alone, whatever the id looks like."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / (file_name(self.id) + suffix)


Step = Callable[[Item], Any]


@dataclass(frozen=True)
class FanOut:
    """Steps that run for each id of a list that changes from day to day."""

    name: str
    list_ids: Callable[[date], Any]
    """Returns ids, a mapping from id to its data, or a DataFrame whose `id` column splits it."""
    steps: Sequence[Step]
    close: Callable[[date, Mapping[str, Any]], Mapping[str, Any] | None] | None = None
    """Called with each id's last result once all have succeeded. It may return metadata."""
    watch: Callable[[], Mapping[date, str]] | None = None
    """Returns a version for each day that should be listed. The sensor lists a day when it changes."""
    closing_name: str = "summary"
    version: str = ""
    """Changing it, or the file of a step or of `close`, or what that imports, makes every id stale."""
    workers: int = min(8, os.cpu_count() or 1)
    timeout_seconds: float = 300
    """For one attempt at one id's steps."""
    attempts: int = 3
    kept_keys: int = 50_000
    """How many ids stay in Dagster as partitions, and so the most that one day may list."""
    root: Path | None = None
    """Results are kept under here. The default is daylake's home."""
    storage: str | None = None
    """With `root`, a prefix in object storage that keeps the results and files. Else daylake's `storage`."""
    describe: Callable[[date, Any], Mapping[str, Any]] | None = None
    """Gives the metadata of an id's partition from its last result. Unset, that is shown as it is."""
    kept_results: int = 200_000
    """Closed days lose their stored results once this many ids, and `kept_keys`, have been listed since."""
    key_prefix: tuple[str, ...] = ()
    """Before the name in every asset key."""

    def __post_init__(self) -> None:
        names = ["ids", *self.step_names, self.closing_name]
        if (
            not self.steps
            or len(set(names)) < len(names)
            or not all(map(str.isidentifier, [self.name, *names]))
        ):
            raise DaylakeError(
                f"The fan-out {self.name} needs steps that are functions with different names."
            )
        if min(self.workers, self.attempts, self.timeout_seconds) <= 0 or not 0 < self.kept_keys <= MAX_KEYS:
            raise DaylakeError(
                f"The fan-out {self.name} needs workers, attempts and timeout_seconds above 0, "
                f"and kept_keys from 1 to {MAX_KEYS:,}."
            )

    @property
    def step_names(self) -> list[str]:
        """The names of the steps' functions, in order."""
        return [getattr(step, "__name__", "") for step in self.steps]

    @cached_property
    def code(self) -> str:
        """The fingerprint of the steps and the closing."""
        functions: list[Any] = [*self.steps, self.close]
        texts = [self.version, *self.step_names, *fingerprint_functions(functions)]
        return hashlib.sha256(repr(texts).encode()).hexdigest()[:16]

    @cached_property
    def loaded_at(self) -> int:
        """When this process first used the code, in nanoseconds."""
        return time.time_ns()

    @cached_property
    def places(self) -> tuple[Path, str | None]:
        """The local root of the results, and the URL in object storage that keeps them, if there is one."""
        from daylake.settings.loading import find_places

        return (self.root, self.storage) if self.root else find_places()

    @property
    def home(self) -> Path:
        """The folder on this host under which the results are kept."""
        return self.places[0]

    def key(self, name: str) -> list[str]:
        """Return the parts of the asset key of the listing, a step or the closing."""
        return [*self.key_prefix, self.name, name]

    def folder(self, day: date) -> Path:
        """Return the day's output folder on this host."""
        return self.home / self.name / str(day)

    def locate(self, day: date, file: str) -> Path | str:
        """Return where a file of the day's folder is kept: a path, or a URL in object storage."""
        storage = self.places[1]
        return f"{storage}/{self.name}/{day}/{file}" if storage else self.folder(day) / file

    def list_days(self) -> list[date]:
        """Return the days that have been listed."""
        return list(resolve_name("daylake.fanout.progress:read_days")(self))

    def definitions(self, days: Any) -> Any:
        """Return Dagster's `Definitions` of the fan-out: its assets, three jobs and a sensor.

        `days` is a `DailyPartitionsDefinition`.
        """
        # This public name is served by a higher layer, and like those in `daylake` it is loaded on first use.
        return resolve_name("daylake.orchestration.fanout.definitions:define_fan_out")(self, days)
