"""The lines that web servers and load balancers write."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import DaylakeError
from daylake.ingest.formats.headers import Synonyms
from daylake.ingest.logs.formats import Pattern
from daylake.ingest.logs.rules import Fields

_TEXT = r'(?:[^"\\]|\\.)*'
_W3C_CELL = r'"(?:[^"]|"")*"|\S+'
COMBINED = (
    rf'^[^"\[]*(?:\[[0-9a-fA-F:]+\][^"\[]*)? [^\s"\]]+ \S+ \[[^\]\[]+\] "{_TEXT}" (?:\d{{3}}|-)(?: [^" ]+)+'
    rf'(?: "{_TEXT}" "{_TEXT}"(?: +(?:[^" ]|"{_TEXT}")+)*)?$'
)
LOAD_BALANCER = Pattern(
    r"^(?:[a-z0-9]+ )?(\d{4}-\S+Z) \S+ (\S+):\d+ \S+ \S+ \S+ \S+ (\d{3}|-) \S+ \S+ \S+ "
    rf'"({_TEXT})" "({_TEXT})"',
    ("time", "ip", "status", "request", "user_agent"),
)
ERROR_LINE = r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d \[[a-z]+\] |\[[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d [^\]]+\] \["
"""How the lines of nginx's and Apache's error logs start."""

_APACHE = {
    **dict.fromkeys("ah", "ip"),
    **dict.fromkeys("vV", "host"),
    **{"u": "user_id", "t": "time", "r": "request", "s": "status", "m": "method", "U": "path", "q": "query"},
}
_VARIABLE = re.compile(r"\$\{?(?P<nginx>\w+)\}?|%[<>!\d,]*(?:\{(?P<of>[^}]*)\})?(?P<apache>[A-Za-z])")


@dataclass(frozen=True)
class Combined:
    """The common and combined formats, with a host or forwarded addresses in front, and anything behind."""

    def split(self, lines: pa.ChunkedArray) -> Fields:
        """Return the fields, with any host and forwarded addresses."""
        found = _cut_combined(lines.combine_chunks())
        front, back = found.pop("front"), found.pop("back")
        found["ip"] = front
        if pc.match_substring(front, " ").true_count:
            fronts = front.dictionary_encode()
            pattern = r"^(?P<host>[^ ,]*[g-zG-Z][^ ,]*|[^ ,]+:\d+) (?P<ip>.*)"
            hosted = pc.extract_regex(fronts.dictionary, pattern).take(fronts.indices)
            found["host"] = pc.struct_field(hosted, "host")
            found["ip"] = pc.coalesce(pc.struct_field(hosted, "ip"), front)
        # Where the agent is not in its place, neither may anything else be.
        displaced = pc.starts_with(found["referrer"], "Mozilla/")
        if pc.max(pc.binary_length(back)).as_py():
            # An unlabelled address with a port is the upstream server's.
            labelled = pc.extract_regex(back, r'(?i)(?:forwarded.for|xff)[=:]"?(?P<list>[^"]*)')
            bare = pc.extract_regex(
                back, r'^ +"?(?P<list>(?:unknown, ?)*(?:[\d.]+|[0-9a-f]*:[0-9a-f:.]+))(?:[", ]|$)'
            )
            found["forwarded"] = pc.coalesce(*(pc.struct_field(one, "list") for one in (labelled, bare)))
            displaced = pc.or_(displaced, pc.starts_with(back, ' "Mozilla/'))
        return found | {"valid": pc.and_not(found["valid"], displaced)}


def _cut(texts: pa.Array, mark: str, parts: int, from_end: bool = False) -> list[pa.Array]:
    lists = pc.split_pattern(texts, mark, max_splits=parts - 1, reverse=from_end)
    return [lists.values.take(pc.add(lists.offsets[:-1], at)) for at in range(parts)]


def _cut_combined(lines: pa.Array) -> Fields:
    """Return the fields of lines in the common or combined format.

    Matching the lines and then cutting them takes a third of the time of a pattern with groups.
    """
    valid = pc.match_substring_regex(lines, COMBINED)
    head, tail = _cut(pc.if_else(valid, lines, '- - - [] "" - -'), '] "', 2)
    who, time = _cut(head, " [", 2, from_end=True)
    front, _, user = _cut(who, " ", 3, from_end=True)
    # No line has a line break, so one can stand for an escape while the quotes are found.
    escapes = {"\\\\": "\r", '\\"': "\n"} if pc.match_substring_regex(tail, r"\\").true_count else {}
    for escape, mark in escapes.items():
        tail = pc.replace_substring(tail, escape, mark)
    # The common format has no referrer or agent.
    parts = _cut(pc.binary_join_element_wise(tail, '""""', ""), '"', 6)
    for escape, mark in escapes.items():
        parts = [pc.replace_substring(part, mark, escape) for part in parts]
    request, numbers, referrer, _, agent, back = parts
    return {
        "valid": valid,
        "front": front,
        "user_id": user,
        "time": time,
        "request": request,
        "status": _cut(numbers, " ", 3)[1],
        "referrer": referrer,
        "user_agent": agent,
        "back": pc.ascii_rtrim(back, '"'),
    }


def read_log_format(line: str, synonyms: Synonyms, setting: str) -> Pattern:
    """Return the pattern of nginx's `log_format` or Apache's `LogFormat`, with or without its directive."""
    if directive := re.fullmatch(r'\s*LogFormat\s+"(.*)"\s*\w*\s*', line, re.DOTALL):
        line = directive[1]
    elif re.match(r"\s*(log_format\s|')", line):
        line = "".join(re.findall(r"'([^']*)'", line))
    line = line.replace('\\"', '"').replace("\\t", "\t").strip()
    pattern, names, end = "^", list[str](), 0
    for variable in _VARIABLE.finditer(line):
        heading = variable["nginx"] or variable["of"] or ""
        meaning = synonyms.find(heading.removeprefix("cookie_")) if variable["apache"] != "t" else None
        field = meaning[0] if meaning else _APACHE.get(variable["apache"])
        value = _match_value(field, line[variable.end() : variable.end() + 2])
        value = f"({value})" if field and field not in names else value
        names += [field] if field and field not in names else []
        pattern += _escape(line[end : variable.start()]) + (rf"\[{value}\]" if variable[0] == "%t" else value)
        end = variable.end()
    if "time" not in names or not {"request", "path"} & set(names):
        raise DaylakeError(f"The setting {setting} needs the time, and the request or its path.")
    return Pattern(f"{pattern}{_escape(line[end:])}$", tuple(names))


def _match_value(field: str | None, following: str) -> str:
    if following.startswith('"'):
        return _TEXT
    if following == "%q":
        return r"[^?\s]*"
    has_spaces = field in ("time", "forwarded", "request", "user_agent") or not following.startswith(" ")
    return r'[^"]*?' if has_spaces else r"\S*"


def _escape(text: str) -> str:
    return re.sub(r"[^\w\s\x80-\U0010ffff]", lambda found: f"\\{found[0]}", text)


def read_w3c(directive: str, synonyms: Synonyms) -> Pattern | None:
    """Return the pattern of the `#Fields:` line of IIS or CloudFront, whose times are in UTC."""
    headings = [re.sub(r"[()]", "", name) for name in directive.split()[1:]]
    places = {columns[0]: field for field, columns in synonyms.match(headings).items()}
    if not {"date", "time", "path"} <= set(places.values()):
        return None
    cells = (f"({_W3C_CELL})" if at in places else f"(?:{_W3C_CELL})" for at in range(len(headings)))
    return Pattern(
        "^" + r"\s".join(cells) + "$", tuple(field for _, field in sorted(places.items())), is_w3c=True
    )
