"""Turning the fields of log lines into the site's masked events."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest import LogSource, Spelling, Texts
from ikyu_etl.landed import LANDED_EVENTS, REJECTED
from ikyu_etl.logs import kinds, texts
from ikyu_etl.logs.fields import HEADINGS, find_client, keep_addresses, list_headings
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

PERSONAL = [column.name for column in LANDED_EVENTS.columns if column.personal]

Fields = dict[str, Any]


def declare_logs(options: IkyuSettings) -> LogSource:
    """Return the site's logs, with all that decides what a line becomes."""
    names = {"timezone", "kept_query_keys", "private_paths", "hotel_page", "log_format", "fields", "encoding"}
    without_secrets = options.model_copy(update=dict.fromkeys(["masking_key", "database", "warehouse"]))
    return LogSource(
        LANDED_EVENTS,
        REJECTED,
        partial(EventMaker, without_secrets),
        list_headings({str(field): own for field, own in options.fields.items()}),
        Spelling("ikyu.{}", options.encoding),
        options.log_format,
        options.timezone,
        options.start,
        settings=options.model_dump(mode="json", include=names),
        masking=texts.describe_masking(options),
        request=("visitor_key", "user_key", "page", "query", "referrer_host", "user_agent", "status"),
        event_id="event_key",
    )


def convert(values: pa.DictionaryArray, change: Callable[[pa.Array], pa.Array]) -> pa.DictionaryArray:
    """Apply `change` to a dictionary-encoded column.

    Each distinct value is changed once, and stays one entry of a dictionary until it is written.
    """
    changed = change(values.dictionary)
    return values if changed.equals(values.dictionary) else changed.dictionary_encode().take(values.indices)


class EventMaker:
    """Turns the fields of lines into masked events."""

    def __init__(self, options: IkyuSettings, key: bytes, erased: Collection[str]) -> None:
        self.masker, self.cleaner = Masker(key, erased), texts.TextMasker(options)

    def __call__(self, split: Fields, has_escapes: bool) -> tuple[Fields, Fields, set[str]]:
        """Return the events, the reasons to reject some, and the visitors who signed in as someone erased."""
        fields, masker = _complete(split, len(split["checksum"])), self.masker
        if has_escapes:
            fields |= {name: convert(fields[name], texts.unescape) for name in ("path", "user_agent")}
        users, erased = masker.hash_users(fields["user_id"].dictionary)
        event_keys = masker.hash("event", _read_ids(fields["event_id"].dictionary))
        events = {
            "visitor_key": convert(fields["visitor_id"], partial(masker.hash, "visitor")),
            "user_key": users.dictionary_encode().take(fields["user_id"].indices),
            "address_key": convert(fields["ip"], partial(masker.hash, "address")),
            "page": convert(fields["path"], self.cleaner.clean_pages),
            "query": convert(fields["path"], self.cleaner.clean_queries),
            "referrer_host": convert(fields["referrer"], texts.clean_referrers),
            "user_agent": convert(fields["user_agent"], texts.clean_agents),
            "status": convert(fields["status"], _read_statuses),
            "tiebreak": pc.bit_wise_and(split["checksum"], 2**12 - 1).cast(pa.int64()),
            "method": convert(fields["method"], _read_methods),
            "host": fields["host"],
            "event_key": event_keys.take(fields["event_id"].indices),
        }
        visitors = events["visitor_key"]
        faults = {"has no visitor_id": pc.is_null(visitors), "has no path": pc.is_null(events["page"])}
        exposed = visitors.filter(erased.take(fields["user_id"].indices)).drop_null().dictionary_decode()
        return judge(events, masker.find_erased(visitors.dictionary)), faults, set(exposed.to_pylist())


def mask_again(cleaner: texts.TextMasker, batch: pa.RecordBatch, visitors: Sequence[str]) -> pa.Table:
    """Return stored events as today's rules would have them, with those of these visitors blanked."""
    columns = {name: batch[name] for name in LANDED_EVENTS.column_names}
    columns |= {name: columns[name].dictionary_encode() for name in [*PERSONAL, "method"]}
    changes: dict[str, Callable[[Any], Any]] = {
        "page": cleaner.clean_pages,
        "query": lambda queries: cleaner.clean_queries(pc.binary_join_element_wise("", queries, "?")),
        "user_agent": texts.clean_agents,
    }
    columns |= {name: convert(columns[name], change) for name, change in changes.items()}
    erased = pc.is_in(columns["visitor_key"].dictionary, pa.array(visitors, pa.string()))
    return pa.table(judge(columns, erased))


def judge(events: Fields, erased_visitors: pa.Array) -> Fields:
    """Add `kind` and `is_bot`, and blank the requests of the visitors who were erased."""
    erased = erased_visitors.take(events["visitor_key"].indices).fill_null(True)
    if erased.true_count:
        kept = pc.if_else(erased, None, np.arange(len(erased)))
        events = events | {name: events[name].take(kept) for name in PERSONAL}
    kind = kinds.classify(events["page"], events["method"], events["status"], erased)
    return events | {"kind": kind} | kinds.find_devices(events["user_agent"])


def _complete(split: Fields, count: int) -> Fields:
    """Return every field as a dictionary-encoded column. What a log lacks is made from what it has."""
    nothing = pa.nulls(count, pa.string()).dictionary_encode()
    fields = {
        name: convert(split[name].dictionary_encode(), _present) if name in split else nothing
        for name in HEADINGS.keys() - {"time", "date"}
    }

    def fill(name: str, other: pa.DictionaryArray) -> None:
        if fields[name].null_count == count:
            fields[name] = other
        elif fields[name].null_count and other.null_count < count:
            fields[name] = pc.coalesce(
                fields[name].dictionary_decode(), other.dictionary_decode()
            ).dictionary_encode()

    def join(*parts: pa.DictionaryArray | pa.Array, mark: str) -> pa.DictionaryArray:
        return pc.binary_join_element_wise(
            *(part.cast(pa.string()) for part in parts), mark
        ).dictionary_encode()

    if "request" in split:
        for name, pattern in {"method": r"^(?P<it>[A-Z]+) ", "path": r"^[A-Z]+ (?P<it>\S+)"}.items():
            fill(name, convert(fields["request"], partial(_extract, pattern)))
        fill("path", convert(fields["request"], partial(_extract, r"^(?P<it>/\S*)$")))
    if "event" in split:
        fill("method", convert(fields["event"], _name_event_methods))
    if "query" in split:
        fields["path"] = join(fields["path"], fields["query"].cast(pa.string()).fill_null(""), mark="?")
    fields["ip"], direct = convert(fields["forwarded"], keep_addresses), fields["ip"]
    fill("ip", direct)
    fields["ip"], fields["visitor_id"] = (
        convert(fields["ip"], find_client),
        convert(fields["visitor_id"], _read_ids),
    )
    if pc.and_(fields["visitor_id"].is_null(), fields["ip"].is_valid()).true_count:
        fill(
            "visitor_id", join(fields["ip"], fields["user_agent"].cast(pa.string()).fill_null("-"), mark=" ")
        )
    fields["host"] = convert(fields["host"], texts.clean_hosts)
    fill("host", convert(fields["path"], texts.clean_referrers))
    return fields


def _extract(pattern: str, values: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(values, pattern), "it")


def _present(values: pa.Array) -> pa.Array:
    # PostgreSQL cannot store a NUL, and one such page would stop every later load of its day.
    values = pc.utf8_trim_whitespace(pc.replace_substring(values, "\0", ""))
    return pc.if_else(pc.is_in(values, pa.array(["", "-"])), pa.scalar(None, pa.string()), values)


def _read_ids(values: pa.Array) -> pa.Array:
    return Texts(values).read_ids()


def _read_statuses(values: pa.Array) -> pa.Array:
    return _extract(r"^(?P<it>\d{3})(?:\.0*)?$", pc.utf8_normalize(values, "NFKC")).cast(pa.int64())


def _read_methods(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.ascii_upper(values), r"(?s)^(.*[^A-Z].*|.{12,})$", "OTHER")


def _name_event_methods(names: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(names, kinds.VIEW_EVENTS), "GET", "EVENT")
