"""What a request is, and who made it. Both follow from landed text, so they can be judged again."""

import mimetypes
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FILE_TYPES = (
    *("image/", "audio/", "video/", "font/"),
    *(
        "application/vnd.apple.mpegurl",
        "application/x-pn-realaudio",
        "application/msword",
        "application/vnd.ms-",
    ),
)
_OTHER_ENDINGS = """
    css js mjs map json xml rss atom txt wasm webmanifest swf pdf docx xlsx pptx vtt srt
    woff woff2 ttf otf eot zip gz tgz tar bz2 xz 7z rar jar exe dmg deb rpm apk
    ts m2ts m4s mpd f4m f4v flv ism ismv m4a m4v mkv mka ogg oga ogv flac weba wma wmv asf asx rm jxl apng
"""
"""Those of a site's other files, and the media that only some versions of Python know."""


def _list_file_endings() -> list[str]:
    # An instance has only Python's own table. The module's functions also read the host's.
    types = {ending: kind for table in mimetypes.MimeTypes().types_map for ending, kind in table.items()}
    media = {ending[1:] for ending, kind in types.items() if kind.startswith(_FILE_TYPES)}
    return sorted(media.union(_OTHER_ENDINGS.split()))


STATIC = rf"(?i)\.({'|'.join(_list_file_endings())})$"
VIEW_EVENTS = r"(?i)^((page|screen)?[_ -]?view|page|(http[_ -])?request|access|hit|visit)$"
"""In an export of an analytics tool, the names of the events that are page views."""
KINDS = ("erased", "error", "other", "file", "page", "redirect")
_MONITORS = ("prometheus/", "blackbox", "health check", "healthcheck")
"""Those that the library lacks."""


@cache
def _load_detector() -> Any:
    from crawlerdetect import CrawlerDetect

    return CrawlerDetect()


@lru_cache(maxsize=200_000)
def name_device(agent: str) -> str:
    """Return `bot`, `tablet`, `mobile` or `desktop`."""
    import user_agents

    if _load_detector().is_crawler(agent[:500]) or any(name in agent.lower() for name in _MONITORS):
        return "bot"
    found = user_agents.parse(agent[:500])
    return "tablet" if found.is_tablet else "mobile" if found.is_mobile else "desktop"


def find_devices(agents: pa.DictionaryArray) -> dict[str, pa.Array]:
    """Return the columns `is_bot` and `device`. The libraries are asked once for each distinct agent."""
    names = [name_device(agent) if agent else "unknown" for agent in [*agents.dictionary.to_pylist(), None]]
    devices, places = pa.array(names), agents.indices.fill_null(len(names) - 1)
    return {
        "is_bot": pc.equal(devices, "bot").take(places),
        "device": devices.dictionary_encode().take(places),
    }


def classify(
    pages: pa.DictionaryArray, methods: pa.DictionaryArray, statuses: pa.Array, erased: pa.Array
) -> pa.Array:
    """Return each request's kind, which is one of `KINDS`.

    A page view is a successful GET of anything but a static file. A missing method or status does not count
    against a request.
    """
    is_got = pc.equal(methods.dictionary, "GET").take(methods.indices).fill_null(True)
    is_static = pc.match_substring_regex(pages.dictionary, STATIC).take(pages.indices).fill_null(False)
    status = statuses.cast(pa.int64()).fill_null(200).to_numpy()
    tests = [
        np.asarray(erased),
        status >= 400,
        ~np.asarray(is_got) | (status < 200),
        np.asarray(is_static),
        (status < 300) | (status == 304),
    ]
    places = np.select(tests, np.arange(len(tests), dtype=np.int32), np.int32(len(tests)))
    return pa.DictionaryArray.from_arrays(places, pa.array(KINDS), safe=False)
