"""The engine that the settings name. The others are never imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from daylake.engines import Engine
from daylake.engines.embedded import open_embedded
from daylake.settings import Settings


@contextmanager
def open_engine(settings: Settings, root: Path, scratch: Path) -> Iterator[Engine]:
    if settings.engine == "spark":
        from daylake.engines.spark import Spark

        yield Spark(settings.spark)
    elif settings.engine == "databricks":
        from daylake.databricks.engine import Databricks
        from daylake.databricks.pipes import Workspace

        yield Databricks(Workspace(settings.databricks, root))
    else:
        with open_embedded(settings.memory_mb, scratch / "spill") as engine:
            yield engine
