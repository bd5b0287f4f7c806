"""The fields of a request, under the names that logs give them."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

HEADINGS = {
    "time": "time timestamp ts datetime event_time time_iso8601 time_local 日時 start_utc event_timestamp "
    "collector_tstamp msec",
    "date": "date",
    "visitor_id": "visitor_id visitor anonymous_id cookie_id client_id user_pseudo_id domain_userid",
    "user_id": "user_id user member_id remote_user client_username cs_username",
    "path": "path url request_uri uri page request_path cs_uri_stem page_location page_url request_url",
    "query": "cs_uri_query query_string args",
    "request": "request request_line",
    "method": "method request_method cs_method http_method",
    "event": "event_name",
    "event_id": "event_id",
    "status": "status status_code sc_status downstream_status response_code",
    "referrer": "referrer referer http_referer http_referrer csreferer request_referer page_referrer",
    "user_agent": "user_agent http_user_agent ua agent csuseragent request_user_agent",
    "ip": "ip client_ip remote_addr remote_ip ip_address c_ip client_host client_addr user_ipaddress",
    "forwarded": "x_forwarded_for http_x_forwarded_for xff csxforwardedfor request_x_forwarded_for",
    "host": "x_host_header host http_host cs_host request_host vhost server_name",
}
_ADDRESS = r"(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)"


def list_headings(own: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Return the names of the fields, with the user's own ones first."""
    return {**own} | {field: [*own.get(field, ()), *names.split()] for field, names in HEADINGS.items()}


def find_client(addresses: pa.Array) -> pa.Array:
    """Return the first address of each list, without its port. A name stays as it is."""
    found = pc.extract_regex(addresses, rf"^(?:unknown, ?)*\[?(?:::ffff:)?(?P<ip>{_ADDRESS})")
    return pc.coalesce(pc.struct_field(found, "ip"), addresses)


def keep_addresses(texts: pa.Array) -> pa.Array:
    """Return the texts that start with an IP address, and null for the others."""
    is_address = pc.match_substring_regex(texts, rf"^(?:unknown, ?)*\[?{_ADDRESS}(?:$|[\]:, ])")
    return pc.if_else(is_address, texts, pa.scalar(None, pa.string()))
