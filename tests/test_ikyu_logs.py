import gzip
import itertools
import random

import pytest
from pyarrow.parquet import ParquetFile

from daylake.engines import pool
from daylake.ingest import ingestion, texts, tracker
from daylake.ingest.logs import briefs, lines, parsing
from daylake.project import landing
from tests.support.release import unpack_release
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
        TABLE.replace('""', '\\"'),
        gzip.compress(TABLE.encode()),
        'path\tvisitor_id\ttime\tuser_agent\n/a\t007\t2021-03-01T10:00:00+09:00\tx, "y" 月\n',
    ],
    ids=range(17),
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


def test_a_quoted_line_break_in_a_table_stays_in_its_row(lake, logs):
    rows = 'agent,time,ip,path\n"x\ny",2021-03-01 11:00,::1,/a\nz,2021-03-01 12:00,::1,/b\nshort,row\n'
    assert logs("line, user_agent, page", log=rows) == [(2, "x\ny", "/a"), (4, "z", "/b")]
    assert lake.rows("select line from ikyu.rejected") == [(5,)]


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
    opened, parsed, parse, open_bytes = [], [], parsing.parse, lines.open_bytes
    monkeypatch.setattr(lines, "open_bytes", lambda path: opened.append(path.name) or open_bytes(path))
    monkeypatch.setattr(parsing, "parse", lambda *given: parsed.append(len(given[2])) or parse(*given))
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
    files = list(lake.home.glob("tables/ikyu/landed_events/*period=*/*.parquet"))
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


def look_quickly(lake, text):
    """Write the log, land it as a sensor does, and count the landed rows by page."""
    lake.write("logs/log", text)
    landing.ingest_sources(lake.project, [lake.project.graph.sources["ikyu.landed_events"]], is_quick=True)
    return lake.rows("select page, count(*) from ikyu.landed_events group by 1")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_quick_look_reads_a_long_log_from_where_it_ended(lake, logs, monkeypatch, ending):
    def count(text):
        return look_quickly(lake, text.replace("\n", ending))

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


@pytest.mark.parametrize(
    "first", ["a run", "a quick look, then a run", "a quick look, then another a day later"]
)
def test_an_edit_of_the_same_length_in_a_long_growing_log_is_seen(lake, logs, monkeypatch, first):
    monkeypatch.setattr(tracker, "TRUSTED_BYTES", 200_000)
    logs(log=A * 3000)
    lake.write("logs/log", edited := A * 1500 + D + A * 1499 + E)
    if "quick" in first:
        assert dict(look_quickly(lake, edited)) == {"/a": 3000, "/e": 1}
    if "later" in first:
        monkeypatch.setattr(tracker.time, "time", lambda now=tracker.time.time: now() + 86_401)
        assert dict(look_quickly(lake, edited)) == {"/a": 2999, "/d": 1, "/e": 1}
    else:
        assert logs() == "a" * 2999 + "de"


def test_a_large_log_is_parsed_in_pieces_that_keep_its_line_numbers(lake, logs, monkeypatch):
    monkeypatch.setattr(briefs, "TASK_BYTES", 2000)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 700)
    text = "".join(Event(at("03-01 10:00"), "v", path=f"/{n}").line() for n in range(1, 61))
    assert logs("line, page", log=text) == [(n, f"/{n}") for n in range(1, 61)]
    assert len(lake.snapshot("ikyu.landed_events").files().paths) > 2


def test_worker_processes_land_what_threads_do(lake, logs, monkeypatch):
    monkeypatch.setattr(briefs, "TASK_BYTES", 100)
    monkeypatch.setattr(pool, "PROCESS_BYTES", 1)
    monkeypatch.setattr(pool, "ThreadPoolExecutor", None)
    monkeypatch.setattr(pool.Pool, "open", lambda *given: pool.Pool(pool.Task.here(*given), workers=2))
    assert logs(one=A + "{broken\n" + B, two=C + D, three=E) == "abcde"
    assert lake.rows("select file, line from ikyu.rejected") == [("one", 2)]


def send(event_id, time, page):
    return Event(at(time), "v", path=f"/{page}").line(event_id=event_id)


SENT = {
    "one": send("e1", "03-01 10:00", "a") + send("e2", "03-01 10:01", "b") + send("e2", "03-01 10:02", "x"),
    "two": send("e3", "03-09 10:00", "c")
    + send("e1", "03-09 10:01", "y")
    + send(None, "03-09 10:02", "d") * 2,
}


@pytest.mark.parametrize("runs", [["one two"], ["one", "two"], ["two", "one"]])
def test_of_the_events_with_one_id_the_earliest_counts_in_any_order_of_reading(lake, logs, runs):
    for names in runs:
        pages = logs(**{name: SENT[name] for name in names.split()})
    assert pages == "abcdd"
    assert "2 duplicates" in lake.ok("status", "ikyu").out


def test_an_event_that_was_sent_again_stands_once_its_original_is_edited_away(logs):
    assert logs(**SENT) == "abcdd"
    assert logs(two=SENT["two"] + send("e2", "03-09 11:00", "z")) == "abcdd"
    assert logs(one=send("e1", "03-01 10:00", "a") + send("e4", "03-01 10:01", "e")) == "acddez"


def test_a_duplicate_that_was_read_before_its_line_was_whole_counts_once(lake, logs):
    table = "event_id,time,visitor_id,path\ne1,2021-03-01 10:00,v,/a\ne1,2021-03-01 10:01,v,/a"
    assert logs(log=table) == logs(log=table + "bc\n") == "a"
    assert "1 duplicate" in lake.ok("status", "ikyu").out


def test_a_start_before_2000_admits_older_lines_but_no_zero_time(lake, logs):
    old = A.replace("2021", "1995") + B.replace("2021", "1998") + C.replace("2021", "1970")
    assert logs(log=old) == "" and "ikyu.start" in lake.problems[0]
    lake.set(ikyu__start="1998-01-01")
    assert logs() == "ab" and lake.rows("select line from ikyu.rejected") == [(3,)]


@pytest.mark.parametrize("change", ["renamed", "packed", "copied", "restored", "setting", "grown"])
def test_a_forgotten_log_stays_so(lake, logs, change):
    logs(log=A + "{}\n" + B, other=C)
    lake.ok("forget", "ikyu", "--file", "log")
    if change == "setting":
        lake.set(ikyu__timezone="UTC")
    elif change == "restored":
        logs(log=None)
    files = {
        "renamed": {"log": None, "log1": A + "{}\n" + B},
        "packed": {"log": None, "log1": gzip.compress((A + "{}\n" + B).encode())},
        "copied": {"copy": A + "{}\n" + B},
        "restored": {"log": A + "{}\n" + B},
        "grown": {"log": A + "{}\n" + B + D},
    }
    expected = "cd" if change == "grown" else "c"
    assert logs(**files.get(change, {})) == expected
    lake.set(ikyu__kept_query_keys="q")
    assert logs() == expected and lake.rows("from ikyu.rejected") == []
    assert "duplicate" not in lake.ok("status", "ikyu").out.replace("0 duplicates", "")


def test_a_forgotten_log_that_is_corrected_is_read(lake, logs):
    logs(log=A + B)
    lake.ok("forget", "ikyu", "--file", "log")
    assert logs(log=A + C) == logs(backup=A + B) == "ac"


@pytest.mark.slow
def test_the_logs_of_format_2_go_on_by_todays_rules(lake, logs, tmp_path_factory):
    release = unpack_release(tmp_path_factory.mktemp("release"), 2)
    film = Event(at("03-01 12:00"), "v", path="/f.mpg").line()
    for name, text in {"gone": A + film, "merged": B + A + film, "unwanted": E, "ids": SENT["one"]}.items():
        lake.write(f"logs/{name}", text.replace('"v"', '"w"') if name == "ids" else text)
    release("run", "ikyu")
    release("forget", "ikyu", "--file", "unwanted")
    (lake.folder / "logs/gone").unlink()
    lake.ok("run", "ikyu")
    assert lake.one("select sum(page_views) from ikyu.dwh") == 4
    assert logs(merged=B + A + film + C, unwanted=None, moved=E) == "aabbcf.mpg"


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
                    patch.setattr(texts, "find_latest_time", lambda: at("03-03 00:00"))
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
