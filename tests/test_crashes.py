"""Kills, a full disk, and runs at the same time. `KILL_POINTS=100` gives the full series."""

import os
import random
import resource
import signal

import pytest

from daylake.project.upkeep import keep_up
from tests.support.prices import HEADER
from tests.support.site import Booking, Event, at, use_site

POINTS = int(os.environ.get("KILL_POINTS", 8))
SHOWN = {
    "stocks": ["stocks.silver", "stocks.gold"],
    "ikyu": ["ikyu.access_log", "ikyu.bookings", "ikyu.sessions", "ikyu.dwh"],
    "reports": ["reports.hotel_daily"],
    "glue": ["glue.logs"],
}


def write_sources(lake, version):
    events = [
        Event(at("03-01 23:50"), "v", "u1", "/hotels/h1"),
        *(Event(at(f"03-02 00:{version % 20:02}"), f"w{version}") for _ in range(2)),
    ]
    use_site(lake, events, [Booking("a", "u1", at("03-02 00:10"), version)])
    lake.write("A.csv", HEADER + f"2021-01-29,{version},1\n2021-02-01,{version},1\n2021-02-02,,1\n")
    lake.write("in/a.csv", f"v,year,month,day,hour\n{version},2017,1,1,1\n{version},2017,1,1,2\n")
    lake.set(stocks__source="A.csv", glue__input="in")


def read(lake, name):
    return [lake.rows(f"from {table} order by all") for table in SHOWN[name]]


def build_aside(lake, name):
    lake.set(home=f"aside{random.random()}")
    lake.ok("run", name) if name in ("reports", "glue") else lake.build(name)
    rows = read(lake, name)
    lake.set(home=".daylake")
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("name", SHOWN)
def test_after_a_kill_readers_see_whole_tables_and_the_next_run_finishes(lake, name):
    def crash(point):
        process = lake.spawn("python", "-m", "tests.support.crashing", point, "run", name)
        return process.communicate()[0], process.returncode

    write_sources(lake, 1)
    assert crash(random.Random(name).randrange(5, 30))[1] == -signal.SIGKILL
    lake.ok("run", name)
    write_sources(lake, 2)
    output, status = crash(0)
    assert status == 0, output
    changes, old = int(output.split()[-1]), read(lake, name)
    chance = random.Random(name)
    for version in range(3, 3 + POINTS // len(SHOWN)):
        write_sources(lake, version)
        new = build_aside(lake, name)
        assert crash(chance.randrange(1, changes * 9 // 10))[1] == -signal.SIGKILL
        assert all(seen in whole for seen, *whole in zip(read(lake, name), old, new, strict=True))
        lake.ok("run", name)
        assert read(lake, name) == new != old
        old = new


@pytest.mark.parametrize("most_bytes", [500, 1_500, 3_000])
@pytest.mark.slow
def test_a_disk_that_takes_no_more_gives_a_message_and_loses_nothing(lake, most_bytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    write_sources(lake, 1)
    lake.ok("run", "stocks", "ikyu", "glue")
    old = {name: read(lake, name) for name in ("stocks", "ikyu", "glue")}
    write_sources(lake, 2)
    process = lake.spawn("daylake", "run", *old, preexec_fn=limit)
    output = process.communicate()[0]
    assert process.returncode == 1 and "Error: " in output and "Traceback" not in output
    assert {name: read(lake, name) for name in old} == old
    lake.ok("run", *old)
    assert (
        read(lake, "ikyu") == build_aside(lake, "ikyu") and lake.one("select max(open) from stocks.gold") == 2
    )


@pytest.mark.slow
def test_four_runs_at_once_with_upkeep_never_show_a_reader_half_a_write(lake):
    use_site(lake, [Event(at(f"03-{day:02} 10:00"), f"v{n}") for day in range(1, 21) for n in range(50)])
    lake.ok("run", "ikyu")
    ranges = [("01", "12"), ("05", "20"), ("08", "10"), ("01", "20")]
    processes = [
        lake.spawn("daylake", "run", "ikyu", "--from", f"2021-03-{first}", "--to", f"2021-03-{last}")
        for first, last in ranges
    ]
    seen = set()
    while any(process.poll() is None for process in processes):
        seen.update(lake.rows("select count(*), count(distinct session_id) from ikyu.dwh"))
        keep_up(lake.project)
    assert [process.returncode for process in processes] == [0] * 4, [
        process.communicate()[0] for process in processes
    ]
    assert seen == {(1000, 1000)}
