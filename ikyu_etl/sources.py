"""The pipeline's four sources: three extracts and the logs."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from daylake.home import lock
from daylake.settings import Settings
from daylake.sources import Source
from daylake.store import Store
from ikyu_etl import sample
from ikyu_etl.database import DatabaseSource
from ikyu_etl.extracts import EXTRACTS
from ikyu_etl.logs.source import LogSource
from ikyu_etl.masking import Masker, load_key
from ikyu_etl.settings import IkyuSettings


def open_sources(
    store: Store, settings: Settings, options: IkyuSettings, is_sample: bool
) -> Sequence[Source]:
    url, logs = options.database_url, options.log_folder
    if is_sample:
        url, folder = sample.locate(_generate_sample(store.root))
        logs = str(folder)
    masker = Masker(load_key(store, options), options)
    extracts = [
        DatabaseSource(extract, url, store, options, masker, settings.memory_mb) for extract in EXTRACTS
    ]
    return [*extracts, LogSource(logs, store, settings, options, masker)]


def _generate_sample(root: Path) -> Path:
    folder, unfinished = root / "sources" / "ikyu", root / "staging" / "ikyu.sample"
    with lock(root, "ikyu.sample"):
        if not folder.exists():
            from ikyu_etl.generator import Site

            shutil.rmtree(unfinished, ignore_errors=True)
            Site().write(unfinished)
            folder.parent.mkdir(exist_ok=True)
            unfinished.rename(folder)
    return folder
