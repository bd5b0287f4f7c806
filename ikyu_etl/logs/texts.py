"""A log's free text without what could name a person or open their account. Masking twice changes nothing."""

import re
import unicodedata
import zlib
from collections.abc import Callable
from importlib.metadata import version
from urllib.parse import quote, unquote, unquote_plus

import pyarrow as pa
import pyarrow.compute as pc

from ikyu_etl.logs.kinds import STATIC
from ikyu_etl.settings import IkyuSettings

MASKING = 6
"""Raise it when this module or `kinds` changes, so that the stored rows follow."""
CLICK_IDS = ("gclid", "gbraid", "wbraid", "msclkid", "yclid", "fbclid", "ttclid", "twclid")
"""That one was there is kept, and its value is not."""

_EMAIL = r"[\w.+%-]+(?:@|%40|%2540|\(at\)|\[at\])[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_PHONE = (
    r"(?<![\d.])(?!(?:19|20)\d\d-[01]\d-[0-3]\d)\+?\(?\d(?:[ ()+-]{0,2}\d){8,}|\b\d{2,4}\.\d{3,4}\.\d{4}\b"
)
_ADDRESS = (
    r"(?<![/\w.:])(?:\d{1,3}\.){3}\d{1,3}(?![\w.])|(?:[0-9a-fA-F]{1,4}:){2,7}(?::?[0-9a-fA-F]{1,4}){1,5}"
)
_SECRET = re.compile("|".join([_EMAIL, _UUID, _PHONE, _ADDRESS]))
_IDENTITY = r"[us]?id|name|e?mail|token|(?:user|login|account|member|customer|session)(?:[-_ ]?(?:id|name))?"
_LABELLED = re.compile(
    rf"(?i)(=|%3D|(?<![\w-])(?:{_IDENTITY})(?::|/(?!\d+\.\d)))(?:(?!\s+[^\s;(),\[\]]+/|\s+[(\[])[^;(),\[\]])+"
)
"""A label in a user agent and its value, which runs to the next separator or product and may have spaces."""
_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_CLOSED = re.compile(
    r"(?i)(my[-_]?)?(accounts?|bookings?|reservations?|reserve|orders?|unsubscribe|opt[-_]?out|reset|verify|"
    r"verification|activate|activation|confirm|invites?|invitations?|tokens?|magic[-_]?link)|my[-_]?page|"
    r"(reset|forgot)[-_]?password|password([-_]?resets?)?"
)
# Only what this matches is looked at in Python.
_SUSPECT = (
    r"[%@:\x80-\x{10ffff}(\[]|[A-Za-z0-9]{12}|[\w.=+-]{20}|\d([ ().+-]*\d){6}"
    rf"|\d\.\d+\.\d|/(?:{_CLOSED.pattern[4:]})/"
)


def describe_masking(options: IkyuSettings) -> str:
    """Return text that changes when stored rows must be masked and judged again."""
    settings = options.model_dump_json(include={"kept_query_keys", "private_paths", "hotel_page"})
    lists = f"{version('crawlerdetect')} {version('ua-parser-builtins')} {zlib.crc32(STATIC.encode())}"
    return f"{MASKING} {lists} {settings}"


def change_matching(values: pa.Array, pattern: str, change: Callable[[str], str | None]) -> pa.Array:
    """Apply `change` to the values that match the pattern, so that Python is called only for those few."""
    wanted = pc.match_substring_regex(values, pattern).fill_null(False)
    changed = pa.array([change(value) for value in values.filter(wanted).to_pylist()], pa.string())
    return pc.replace_with_mask(values, wanted, changed) if len(changed) else values


def unescape(texts: pa.Array) -> pa.Array:
    """Return the texts without escapes. Servers write a quote as \\" and other bytes as \\xhh."""

    def replace(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if found[1] else found[2]

    def change(text: str) -> str:
        return re.sub(rb'\\(?:x([0-9A-Fa-f]{2})|(["\\]))', replace, text.encode()).decode(errors="replace")

    return change_matching(texts, r"\\", change)


def _is_random(text: str) -> bool:
    """Return whether the text looks random, as a token does.

    Words and numbers come in long pieces, while random text changes between kinds of character all the time.
    """
    pieces = _PIECE.findall(text)
    is_hex = len(text) >= 16 and re.fullmatch(r"(?i)(?=.*\d)[0-9a-f]+", text)
    mean = sum(map(len, pieces)) / (len(pieces) or 1)
    return bool(is_hex) or (len(pieces) >= 5 and mean < 2.5) or (len(pieces) >= 6 and mean < 3.5)


def _is_secret(segment: str) -> bool:
    text = unicodedata.normalize("NFKC", unquote(unquote(unquote(segment))))
    is_mixed = (
        len(text) >= 20 and re.fullmatch(r"(?=.*[a-z][A-Z])(?=.*\d)[\w.=+-]+", text) and _is_random(text)
    )
    return bool(is_mixed or _SECRET.search(text) or any(map(_is_random, _RUN.findall(text))))


class TextMasker:
    """Masks the paths and queries of URLs, by the settings."""

    def __init__(self, options: IkyuSettings) -> None:
        self._kept_keys, self._private = (
            set(options.kept_query_keys),
            {*map(str.lower, options.private_paths)},
        )
        self._hotel = re.compile(options.hotel_pattern)
        self._suspect = f"(?i){_SUSPECT}" + "".join(f"|/{re.escape(name)}/" for name in self._private)

    def clean_pages(self, urls: pa.Array) -> pa.Array:
        """Return the paths, with `*` for what could name a person."""
        pages = pc.replace_substring_regex(urls, r"^[A-Za-z]+://[^/?#]*|(?s)(?:[?#;]|%3[Ff]).*", "")
        return change_matching(pc.if_else(pc.equal(pages, ""), "/", pages), self._suspect, self._clean_page)

    def _clean_page(self, page: str) -> str:
        # Letters beyond ASCII are decoded, so that an id in a URL is the id in the database.
        page = re.sub(r"(?:%[89A-Fa-f][0-9A-Fa-f])+", lambda found: unquote(found[0]), page[:2000])
        hotel, ending = self._hotel.match(page), found[0] if (found := re.search(STATIC, page)) else ""
        segments, start = page.split("/"), 0
        cleaned: list[str] = []
        for at, segment in enumerate(segments):
            is_hotel = (
                hotel and start <= hotel.start(1) < start + len(segment) and "@" not in unquote(segment)
            )
            start += len(segment) + 1
            before = unquote(segments[at - 1]).lower() if at else ""
            is_last, is_before_hotel = at == len(segments) - 1, hotel and start <= hotel.end(1)
            if is_hotel or is_before_hotel or not (segment or any(segments[at:])):
                cleaned.append(re.sub(_UUID, lambda found: found[0].lower(), segment))
            elif _CLOSED.fullmatch(before) or any(map(_CLOSED.fullmatch, unquote(segment).split("/")[:-1])):
                return "/".join([*cleaned, f"*{ending}"])
            elif before in self._private or _is_secret(segment):
                cleaned.append(f"*{ending}" if is_last else "*")
            else:
                cleaned.append(segment)
        return "/".join(cleaned)

    def clean_queries(self, urls: pa.Array) -> pa.Array:
        """Return the parameters that may be stored."""
        pattern = f"[?&;](?:{'|'.join(map(re.escape, [*self._kept_keys, *CLICK_IDS]))})="
        wanted = pc.if_else(pc.match_substring_regex(urls, pattern), urls, pa.scalar(None, pa.string()))
        return change_matching(wanted, "", self._keep_query)

    def _keep_query(self, url: str) -> str | None:
        kept = []
        for pair in re.split("[&;?]", url.partition("#")[0].partition("?")[2]):
            key, _, value = pair.partition("=")
            text = unquote_plus(value).replace("\0", "")
            if key in CLICK_IDS:
                kept.append(f"{key}=*")
            elif key in self._kept_keys and "@" not in unquote(text):
                kept.append(f"{key}={re.sub('[%&;?#+]', lambda found: quote(found[0]), text)}")
        return "&".join(kept) or None


def clean_hosts(hosts: pa.Array) -> pa.Array:
    """Return the hosts' names alone, with a placeholder for an IP address."""
    found = pc.extract_regex(pc.utf8_lower(hosts), r"^(?:[^/?#]*@)?(?P<host>\[[^\]/]*\]|[^/?#:\s]+)")
    return pc.replace_substring_regex(pc.struct_field(found, "host"), r"^(?:[\d.]+|\[.*)$", "ip-address")


def clean_referrers(urls: pa.Array) -> pa.Array:
    """Return only the host of each referrer, since another site's paths can hold anything."""
    return clean_hosts(
        pc.struct_field(pc.extract_regex(urls, r"(?i)^(?:[a-z][a-z+.-]*:)?//(?P<rest>.*)"), "rest")
    )


def clean_agents(agents: pa.Array) -> pa.Array:
    """Return the user agents, with `*` for what could name a person."""
    return change_matching(agents, r"[@%(\[:=/]|[A-Za-z0-9]{12}|\d([ ().+-]*\d){3}", _clean_agent)


def _clean_agent(agent: str) -> str:
    """Return one user agent with `*` for what could name a person.

    A number after a slash is a version, however much it looks like an address or a phone number.
    """

    def clean(part: re.Match[str]) -> str:
        is_version = agent[part.start() - 1 : part.start()] == "/" and re.fullmatch(r"\d+(\.\d+)+", part[0])
        return "*" if not is_version and _is_secret(part[0]) else part[0]

    agent = re.sub(rf"{_EMAIL}|(?<![/\w.])(?:{_PHONE})", "*", _LABELLED.sub(r"\1*", agent[:1000]))
    return re.sub(r"[^\s/;(),\[\]]+", clean, agent)
