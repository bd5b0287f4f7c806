"""`@daylake.source`, with plain functions and with dlt's resources."""

import json

import pytest

FEED = """import json
import daylake

@daylake.source({options})
def feed(since):
    with open("asked.txt", "a") as asked:
        print(repr(since), file=asked)
    for row in json.load(open("feed.json")):
        if row == "fail":
            raise RuntimeError(open("error.txt").read())
        if since is None or row["seq"] >= since:
            yield row
"""
CURSOR = 'key="id", cursor="seq"'


def serve(lake, *rows, options=CURSOR):
    lake.write("models/m/s.py", FEED.format(options=options))
    named = [row if row == "fail" else dict(zip(("id", "seq", "v"), row, strict=True)) for row in rows]
    lake.write("feed.json", json.dumps(named))


def read_asked(lake):
    return (lake.folder / "asked.txt").read_text().split()


def test_rows_replace_their_keys_and_the_cursor_follows(lake):
    serve(lake, (1, 1, "a"), (2, 2, "b"))
    lake.ok("run")
    serve(lake, (1, 4, "newest"), (1, 3, "newer"), (3, 3, "c"))
    lake.ok("run")
    lake.ok("run")
    assert lake.rows("select v from m.feed order by id") == [("newest",), ("b",), ("c",)]
    assert read_asked(lake) == ["None", "2", "4"]


def test_the_cursor_comes_back_as_the_function_gave_it(lake):
    serve(lake, (1, "2024-05-06T23:00:00+09:00", "a"), (2, "2024-05-06T15:00:00Z", "b"))
    lake.ok("run")
    lake.ok("run")
    assert read_asked(lake) == ["None", "'2024-05-06T15:00:00Z'"]


def test_a_failed_fetch_lands_nothing_and_moves_no_cursor(lake):
    serve(lake, (1, 1, "a"))
    lake.ok("run")
    serve(lake, (2, 9, "b"), "fail")
    lake.write("error.txt", "503 Service Unavailable")
    assert "RuntimeError on line 10: 503 Service Unavailable" in lake.fails("run")
    assert lake.rows("select id from m.feed") == [(1,)]
    serve(lake, (3, 2, "c"), (2, 9, "b"))
    lake.ok("run")
    assert lake.one("select count(*) from m.feed") == 3


@pytest.mark.parametrize("options", [CURSOR, 'key="id"', ""])
def test_an_empty_reply_deletes_nothing(lake, options):
    serve(lake, (1, 1, "a"), options=options)
    lake.ok("run")
    serve(lake, options=options)
    lake.ok("run")
    assert lake.rows("from m.feed") == [(1, 1, "a")]


def test_with_no_cursor_each_reply_is_the_whole_table(lake):
    serve(lake, (1, 1, "a"), (2, 1, "b"), options='key="id"')
    lake.ok("run")
    serve(lake, (2, 1, "c"), options='key="id"')
    lake.ok("run")
    assert lake.rows("from m.feed") == [(2, 1, "c")]


def test_a_dry_run_calls_no_function_and_force_sets_the_cursor_aside(lake):
    serve(lake, (1, 1, "a"))
    lake.ok("run")
    lake.ok("run", "--dry-run")
    lake.ok("run", "m.feed", "--force")
    assert read_asked(lake) == ["None", "None"]


def test_a_renamed_function_keeps_the_rows_that_are_no_longer_served(lake):
    serve(lake, (1, 1, "a"))
    lake.ok("run")
    serve(lake, (2, 2, "b"))
    lake.write("models/m/s.py", FEED.format(options=CURSOR).replace("def feed", "def tickets"))
    lake.ok("run")
    assert lake.rows("select v from m.tickets order by 1") == [("a",), ("b",)]


@pytest.mark.parametrize(
    "text",
    [
        "401 for url: https://api.example/v1/items?api_key=quillfeather&page=2",
        "401 for url 'https://me:quillfeather@api.example/v1'",
        "401 at https://api.example/bot/quillfeather/send",
        "401 with {'Authorization': 'Bearer quillfeather'}",
        "401: the token quillfeather has expired",
        "401: sk_live_quillfeather9 was refused",
    ],
    ids=range(6),
)
def test_a_secret_in_an_exception_is_neither_shown_nor_stored(lake, text):
    serve(lake, "fail")
    lake.write("error.txt", text)
    result = lake.call("run")
    assert result.code and "401" in result.err and "quillfeather" not in result.out + result.err
    stored = b"".join(path.read_bytes() for path in lake.home.rglob("*") if path.is_file())
    assert b"401" in stored and b"quillfeather" not in stored


def test_dlt_resources_work_as_they_are(lake):
    lake.write(
        "models/m/s.py",
        """import json
import daylake
import dlt

@daylake.source(key="id", cursor="seq")
@dlt.resource(primary_key="id", write_disposition="merge")
def tickets(seq=dlt.sources.incremental("seq", initial_value=0)):
    with open("asked.txt", "a") as asked:
        print(seq.start_value, file=asked)
    yield json.load(open("feed.json"))

@dlt.resource
def pages(size):
    yield [{"id": n, "tags": {"n": n}} for n in range(size)]

bound = daylake.source(pages(3).add_map(lambda row: row | {"seen": True}))
""",
    )
    lake.write("feed.json", json.dumps([{"id": 1, "seq": 1}, {"id": 2, "seq": 2}]))
    lake.ok("run")
    lake.write("feed.json", json.dumps([{"id": 1, "seq": 3}]))
    lake.ok("run")
    assert lake.rows("from m.tickets order by id") == [(1, 3), (2, 2)] and read_asked(lake) == ["0", "2"]
    assert lake.rows("select count(*), max(tags ->> 'n'), bool_and(seen) from m.bound") == [(3, "2", True)]


def test_a_new_source_from_the_same_factory_does_not_take_over_the_rows_of_a_removed_one(lake):
    source = """import daylake
def make(number):
    def fetch(since):
        yield {{"id": number, "seq": 1}}
    return daylake.source(fetch, key="id", cursor="seq")
{} = make({})"""
    for name, number in [("tickets", 1), ("users", 2)]:
        lake.write("models/m/s.py", source.format(name, number))
        lake.ok("run")
    assert lake.rows("select id from m.users") == [(2,)]
