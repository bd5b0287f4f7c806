"""The pipeline's four sources, three extracts and the logs, and erasing a person from them."""

import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from daylake import Setup, Source
from daylake.ingest.sources import Reader
from daylake.project.pipelines import Person
from daylake.storage.locks import lock
from ikyu_etl import sample
from ikyu_etl.erasure_list import add_erased, purge
from ikyu_etl.extracts import EXTRACTS, Extract
from ikyu_etl.landed import LANDED, LANDED_BOOKINGS, LANDED_EVENTS, REJECTED
from ikyu_etl.settings import IkyuSettings, Queries

if TYPE_CHECKING:
    from ikyu_etl.masking import Masker


def declare_sources(setup: Setup, options: IkyuSettings) -> list[Source]:
    """The logs come last, being the largest."""
    sources, url = [], options.database_url
    repair = partial(purge, setup.store, memory_mb=setup.settings.memory_mb)
    is_server = bool(url and not url.startswith("sqlite"))
    for extract in EXTRACTS if url or setup.is_sample else ():
        sources.append(
            Source(
                extract.landed,
                REJECTED,
                partial(_open_extract, setup, options, extract),
                "sql",
                sets_calendar=extract.landed is LANDED_BOOKINGS,
                hides_changes=is_server,
                reads_days=is_server,
                repair=partial(repair, extract.landed),
            )
        )
    if options.log_folder or setup.is_sample:
        opener = partial(_open_logs, setup, options)
        sources.append(Source(LANDED_EVENTS, REJECTED, opener, repair=partial(repair, LANDED_EVENTS)))
    return sources


def _open_masker(setup: Setup, options: IkyuSettings) -> "Masker":
    from ikyu_etl.masking import Masker, load_key

    return Masker(load_key(setup.store, None if setup.is_sample else options.masking_key), options)


def _open_extract(setup: Setup, options: IkyuSettings, extract: Extract) -> Reader:
    from ikyu_etl.database import ExtractReader

    url, masker = options.database_url, _open_masker(setup, options)
    if url is None:
        url, options = (
            sample.locate(_generate_sample(setup.store.root))[0],
            options.model_copy(update={"queries": Queries()}),
        )
    return ExtractReader(extract, url, options, masker)


def _open_logs(setup: Setup, options: IkyuSettings) -> Reader:
    from ikyu_etl.logs.source import LogReader

    folder = options.log_folder or sample.locate(_generate_sample(setup.store.root))[1]
    return LogReader(folder, setup, options, _open_masker(setup, options))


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


def find_person(setup: Setup, options: IkyuSettings, user_id: str) -> Person:
    key = _open_masker(setup, options).digest(f"user:{user_id.strip()}".encode())

    def erase() -> None:
        add_erased(setup.store, key)
        for table in LANDED:
            purge(setup.store, table, setup.settings.memory_mb)

    remains = [
        "their bookings, as revenue with no user and no session",
        "their page views, with no user, under hashed visitor and address keys",
    ]
    return Person([key], erase, remains)


def tidy(setup: Setup) -> None:
    from ikyu_etl.logs.checksums import ChecksumFiles

    ChecksumFiles(setup.store).remove_unused(setup.settings.keep_days * 24)
