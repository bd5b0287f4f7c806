import gzip
import itertools
import random

import pytest
from pyarrow.parquet import ParquetFile

from daylake.ingest import ingestion, tracker
from ikyu_etl.logs import events, lines
from tests.support.site import KEY, Event, at, key
from tests.support.workspace import PATIENCE

A, B, C, D, E = (
    Event(at(f"03-0{n + 1} 10:00"), "v", path=f"/{name}").line() for n, name in enumerate("abcde")
)


@pytest.fixture
def logs(lake):
    """Write the files (None deletes one), land the folder, and give the landed pages."""
    lake.set(ikyu__database="none", ikyu__logs="logs", ikyu__masking_key=KEY, ikyu__encoding="cp932")

    def land(columns="page", **files):
        for name, content in files.items():
            path = lake.write(f"logs/{name}", content or "")
            if content is None:
                path.unlink()
        lake.problems, rows = lake.land("ikyu.landed_events", columns)
        return "".join(page[1:] for (page,) in rows) if columns == "page" else rows

    return land


TIME, EPOCH = "2021-03-01T01:00:00Z", 1614560400
TABLE = 'time,visitor_id,path,user_agent\n2021-03-01 10:00:00,007,/a,"x, ""y"" 月"\n'


@pytest.mark.parametrize(
    "content",
    [
        *(
            f'{{"time": {time}, "visitor_id": "007", "path": "/a", "user_id": "-", "user_agent": "x, \\"y\\" 月"}}\n'
            for time in (
                f'"{TIME}"',
                '"2021-03-01 10:00:00"',
                '"2021/03/01 10:00"',
                '"01.03.2021 10:00:00"',
                '"2021-02-28T20:00:00.000-05:00"',
                EPOCH,
                EPOCH * 1000,
            )
        ),
        TABLE,
        TABLE.strip(),
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r"),
        TABLE.replace("time,visitor_id,path,user_agent", "日時,Visitor ID,URL,User-Agent").encode("cp932"),
        TABLE.encode("utf-16"),
        "Access log\n\n" + TABLE,
        gzip.compress(TABLE.encode()),
        'path\tvisitor_id\ttime\tuser_agent\n/a\t007\t2021-03-01T10:00:00+09:00\tx, "y" 月\n',
    ],
    ids=range(16),
)
def test_every_format_gives_the_same_event(logs, content):
    found = logs("day, time, visitor_key, user_key, page, user_agent", log=content)
    assert [(str(day), time.timestamp(), *rest) for day, time, *rest in found] == [
        ("2021-03-01", EPOCH, key("visitor", "007"), None, "/a", 'x, "y" 月')
    ]


def test_common_and_combined_lines_take_address_and_agent_as_the_visitor(logs):
    start = '[01/Mar/2021:10:00:00 +0900] "GET'
    found = logs(
        "page, visitor_key, user_key, referrer_host, status",
        combined=f'2001:db8::1 - u1 {start} /a?x=1 HTTP/1.1" 200 5 "https://t.co/x" "say \\"hi\\""\n',
        common=f'192.0.2.1 - - {start} /b HTTP/1.0" 404 -\n',
    )
    assert found == [
        ("/a", key("visitor", '2001:db8::1 say \\"hi\\"'), key("user", "u1"), "t.co", 200),
        ("/b", key("visitor", "192.0.2.1 -"), None, None, 404),
    ]


def test_broken_lines_are_rejected_by_place_and_reason(lake, logs):
    broken = [
        A[:30] + "\n",
        "[1]\n",
        A.replace("2021", "1999"),
        A.replace("2021", "2999"),
        A.replace('"v"', "null"),
        A.replace("-03-", "-13-"),
    ]
    assert logs(log=(A * 7 + "\n" + "".join(broken)).encode() + b"\xff\xfe\n" + B.encode()) == "aaaaaaab"
    assert [
        reason.split()[-1] for (reason,) in lake.rows("select reason from ikyu.rejected order by line")
    ] == [*["format", "format", "2000", "future", "visitor_id", "read", "format"]]
    assert lake.rows("select min(file), min(line), max(line) from ikyu.rejected") == [("log", 9, 15)]


def test_a_quote_left_open_in_a_table_costs_one_line(lake, logs):
    assert logs(log=TABLE + '2021-03-01 11:00:00,v,/x,"cut\n2021-03-01 12:00:00,v,/b,ok\n') == "ab"
    assert lake.rows("select line from ikyu.rejected") == [(3,)]


def test_rotation_copying_and_compression_count_each_line_once(lake, logs):
    assert logs(log=A + A) == "aa"
    assert logs(log=A + A + B) == "aab"
    assert logs(log=D, log1=A + A + B + C) == "aabcd"
    assert logs(log1=None, log2=gzip.compress((A + A + B + C).encode()), old_copy=A + A) == "aabcd"
    assert "2 duplicates" in lake.ok("status", "ikyu").out
    assert logs(log="") == logs(log=None, log2=None, old_copy=None) == "aabcd"
    assert logs(log=E) == "aabcde"


def test_an_edit_replaces_its_log_but_a_truncation_loses_nothing(logs):
    assert logs(log=A + B + C) == "abc"
    assert logs(log=A + C) == "ac"
    assert logs(log=A + D + E) == "ade"
    assert logs(log=A + D) == logs(log=(A + D)[:-20]) == "ade"
    assert logs(other=A + B) == "abde"


def test_an_unedited_copy_keeps_its_rows_when_the_original_is_edited(logs):
    assert logs(log=A + B, copy=A + B) == "ab"
    assert logs(log=A + C) == "abc"


@pytest.mark.parametrize("before", ["", A])
def test_a_line_still_being_written_counts_once_it_is_whole(lake, logs, before):
    for cut in (20, 40, -1):
        logs(log=before + B[:cut])
    assert logs(log=before + B + C) == ("abc" if before else "bc")
    assert lake.rows("from ikyu.rejected") == []


def test_only_new_lines_are_parsed_and_unchanged_files_are_not_opened(logs, monkeypatch):
    logs(old=A + B, log=C)
    opened, parsed, parse, open_bytes = [], [], events.parse, lines.open_bytes
    monkeypatch.setattr(lines, "open_bytes", lambda path: opened.append(path.name) or open_bytes(path))
    monkeypatch.setattr(
        events, "parse", lambda c, found, *a, **k: parsed.append(len(found)) or parse(c, found, *a, **k)
    )
    assert logs(log=C + D) == "abcd"
    assert (set(opened), parsed) == ({"log"}, [1])


def test_checksums_do_not_depend_on_block_size(logs, monkeypatch):
    assert logs(log=A + B + C) == "abc"
    monkeypatch.setattr(lines, "BLOCK_BYTES", 37)
    assert logs(copy=(A + B + C + D).replace("\n", "\r\n")) == "abcd"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (A + "{}\n" * 3, "3 of its 4 lines are bad"),
        (gzip.compress((A + C).encode())[:-9], "packed data is cut off"),
        ("Dear diary\n", "not JSON Lines"),
        ("time,path\n", "no visitor_id column"),
        ("x" * 3_000_000, "longer than the limit"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_refused_and_the_others_land(lake, logs, content, cause):
    logs(log=A + B)
    assert logs(log=content, other=D) == "abd"
    assert (
        len(lake.problems) == 1
        and lake.problems[0].startswith("log was refused")
        and cause in lake.problems[0]
    )


def test_a_crash_before_the_commit_doubles_no_rejected_line(lake, logs, monkeypatch):
    logs(log=A + "{}\n" + B)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        keep = ingestion.replace_rejects

        def crash(*arguments):
            keep(*arguments)
            raise KeyboardInterrupt

        patch.setattr(ingestion, "replace_rejects", crash)
        logs(log=A + "{}\n" + B + "{}\n" + C)
    assert logs() == "abc"
    assert lake.rows("select line from ikyu.rejected order by 1") == [(2,), (4,)]


def test_another_time_zone_moves_events_even_of_files_that_have_gone(lake, logs):
    logs(gone=A, here=TABLE)
    lake.set(ikyu__timezone="America/Los_Angeles")
    assert [(str(day), time.hour) for day, time in logs("day, time", gone=None)] == [
        ("2021-02-28", 1),
        ("2021-03-01", 18),
    ]


def test_a_landed_file_holds_no_key_that_its_rows_lack(lake, logs):
    """Erasing rewrites only the days on which a person has rows."""
    logs(a="".join(Event(at(f"03-0{n} 10:00"), f"v{n}").line() for n in (1, 2, 3)))
    files = list(lake.home.glob("tables/ikyu/landed_events/period=*/*.parquet"))
    for path in files:
        stored = ParquetFile(path, read_dictionary=["visitor_key"]).read()["visitor_key"].chunk(0)
        assert stored.dictionary.to_pylist() == stored.to_pylist()
    assert len(files) == 3


def test_logs_that_were_read_together_grow_apart(lake, logs):
    assert logs(a=A, b=B + C) == "abc"
    assert logs(b=B + C + D) == "abcd"
    assert logs(a=A + E, copy=B + C) == "abcde"
    lake.set(ikyu__kept_query_keys="q")
    assert logs() == "abcde"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_long_log_is_read_from_where_it_ended_and_verified_later(lake, logs, monkeypatch, ending):
    def count(text):
        return logs("page, count(*) over (partition by page)", log=text.replace("\n", ending))

    monkeypatch.setattr(tracker, "TRUSTED_BYTES", 200_000)
    text, read, cut = A * 3000, [], lines._cut_blocks
    count(text)

    def spy(*arguments):
        for data, beyond in cut(*arguments):
            read.append(len(data))
            yield data, beyond

    with monkeypatch.context() as patch:
        patch.setattr(lines, "_cut_blocks", spy)
        for more in (B[:20], B[20:] + C, *("{}" + " " * n + "\n" for n in range(8))):
            found = count(text := text + more)
    assert dict(found) == {"/a": 3000, "/b": 1, "/c": 1} and max(read) < 9000
    # The checksums are those of one pass, or the copy would be a log of its own.
    logs(copy=text)
    assert lake.one("select count(*) from ikyu.rejected") == 8
    logs(copy=None)

    text = text[: len(A) * 1500] + D + text[len(A) * 1501 :] + E
    assert "/d" not in dict(count(text))
    monkeypatch.setattr(tracker.time, "time", lambda now=tracker.time.time: now() + 86_401)
    assert dict(logs("page, 1")).keys() == {"/a", "/b", "/c", "/d", "/e"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_mishaps_the_requests_are_what_the_logs_last_said(lake, seed, monkeypatch):
    """Each request has a page of its own. `said` has each log's pages, and `files` the log of each file."""
    lake.set(ikyu__database="none", ikyu__logs="logs", ikyu__masking_key=KEY)
    chance, said, files, numbers = random.Random(seed), {}, {}, itertools.count(1)

    def write(name):
        text = "".join(
            Event(at(f"03-0{n % 3 + 1} 10:{n % 60:02}"), "v", path=f"/p{n}").line() for n in said[files[name]]
        )
        lake.write(f"logs/{name}", gzip.compress(text.encode()) if name.endswith("gz") else text)

    def drop(name):
        (lake.folder / "logs" / name).unlink()
        return files.pop(name)

    actions = ["new", "grow", "edit", "rotate", "copy", "delete", "empty", "forget", "set", "kill", "clock"]
    for step, action in enumerate(["new", *chance.sample(actions, len(actions))]):
        name = chance.choice(sorted(files)) if files else None
        log, pages = files.get(name), [next(numbers) for _ in range(3)]
        twins = [other for other in files if files[other] == log]
        if action == "new" or not name:
            said[step], files[f"{step}.log"] = pages, step
            write(f"{step}.log")
        elif action in ("grow", "edit", "kill", "clock"):
            said[log] = said[log][: 1 if action == "edit" else None] + pages
            for other in twins:
                write(other) if other == name else drop(other)
            if action == "kill":
                killed = lake.spawn(
                    "python", "-m", "tests.support.crashing", chance.randrange(1, 9), "run", "ikyu"
                )
                assert killed.wait(PATIENCE) == -9
                lake.ok("upkeep")
            elif action == "clock":
                with monkeypatch.context() as patch:
                    patch.setattr(events, "find_latest_time", lambda: at("03-03 00:00"))
                    lake.ok("run", "ikyu")
        elif action in ("rotate", "copy"):
            files[f"{step}.gz"] = drop(name) if action == "rotate" else log
            write(f"{step}.gz")
        elif action == "set":
            lake.set(ikyu__timezone="UTC")
        elif action == "forget":
            lake.ok("forget", "ikyu", "--file", name)
            del said[log]
            for other in twins:
                drop(other)
        else:
            drop(name)
            if action == "empty":
                lake.write(f"logs/{name}", "")
        lake.ok("run", "ikyu")
        expected = sorted((f"/p{n}",) for pages in said.values() for n in pages)
        assert sorted(lake.rows("select page from ikyu.access_log")) == expected, action
        assert lake.one("select coalesce(sum(page_views), 0) from ikyu.dwh") == len(expected)
