import json
import os
import re
import socket
import sqlite3
from collections import Counter

import httpx
import pytest

from tests.support.dagster import Daemon
from tests.support.site import Booking, Event, at, use_site, write_database
from tests.support.webserver import free_port, wait_for

DAILY = "select day, hotel_id, page_views, sessions, bookings, revenue from reports.hotel_daily order by all"


@pytest.mark.slow
def test_the_samples_latest_week_reconciles_with_the_bookings_and_the_log(lake):
    lake.ok("run", "reports", "--sample")
    site = lake.home / "sample" / "sources" / "ikyu"
    rows = [
        json.loads(line)
        for path in (site / "logs").iterdir()
        for line in path.read_text().splitlines()
        if line.endswith("}")
    ]
    rows = [row for row in rows if row["status"] == 200 and "Bot" not in row["user_agent"]]
    views = Counter((row["time"][:10], row["path"][8:]) for row in rows if row["path"].startswith("/hotels/"))
    query = "select substr(booked_at, 1, 10), hotel_id, count(*), sum(total_price) from bookings where status not in ('cancelled', 'no-show', 'pending') group by 1, 2"
    booked = {(day, hotel): rest for day, hotel, *rest in sqlite3.connect(site / "site.db").execute(query)}
    expected = [
        (*key, views[key], *booked.get(key, (0, 0)))
        for key in sorted({*views, *booked})
        if key[0] >= "2017-12-05"
    ]
    assert [(*row[:3], *row[4:]) for row in lake.rows(DAILY)] == expected
    assert len(list((lake.home / "sample" / "reports").glob("*/*.html"))) == len(expected) + 7


@pytest.mark.slow
def test_reports_show_trends_keep_names_as_text_and_follow_their_inputs(lake):
    hotels = [{"hotel_id": "h1", "name": "<script>alert(1)</script>"}, {"hotel_id": "../h2", "name": "=1+1"}]
    views = [Event(at("03-01 10:00"), "v", path="/hotels/h1")] * 2
    views += [
        Event(at("03-07 23:55"), "v"),
        *(Event(at("03-08 00:05"), visitor, path="/hotels/h1") for visitor in "vvw"),
    ]
    bookings = [
        Booking("a", "u1", at("03-08 12:00"), 12_000),
        Booking("b", "u1", at("03-08 13:00"), 5, "../h2"),
    ]
    use_site(lake, views, bookings, hotels=hotels)
    lake.set(reports__days=1)
    lake.ok("run", "reports")
    assert lake.rows(DAILY) == [("2021-03-08", "../h2", 0, 0, 1, 5), ("2021-03-08", "h1", 3, 2, 1, 12_000)]
    folder = lake.home / "reports" / "2021-03-08"
    (page,) = [path.read_text() for path in folder.glob("h1-*.html")]
    assert "Trend +50%" in page and "50.0%" in page and "12,000" in page and "Bookings by day" in page
    for text in (page, (folder / "index.html").read_text()):
        assert (
            "<script" not in text
            and "&lt;script&gt;" in text
            and "http" not in text.replace("http://www.w3.org", "").replace("http-equiv", "")
        )
    assert "'=1+1" in lake.ok("query", "from reports.hotel_daily", "--format", "csv").out

    write_database("sqlite:///site.db", [bookings[0], bookings[1]._replace(status="cancelled")], hotels)
    lake.ok("run", "ikyu", "--from", "2021-03-08", "--to", "2021-03-08")
    assert lake.rows(DAILY) == [("2021-03-08", "h1", 3, 2, 1, 12_000)]
    assert len(list(folder.iterdir())) == 2

    lake.ok("run", "reports", "--from", "2021-03-01", "--to", "2021-03-02")
    assert lake.rows(DAILY)[0] == ("2021-03-01", "h1", 2, 1, 0, 0)
    before = lake.versions("reports")
    assert "hotel_daily           3        0      0" in lake.ok("run", "reports").out
    assert lake.versions("reports") == before


@pytest.mark.slow
def test_a_deleted_report_is_made_again_and_its_link_opens_nothing_else(lake):
    use_site(
        lake,
        [Event(at("03-01 10:00"), "v", path=f"/hotels/{hotel}") for hotel in ("h1", "h2", "search")],
        hotels=[{"hotel_id": name} for name in ("h1", "h2")],
    )
    lake.set(reports__port=(port := free_port()))
    lake.ok("run", "reports")
    first, second = sorted(lake.home.glob("reports/*/h*.html"))
    Daemon(lake).instance.dispose()
    written = second.stat().st_mtime_ns
    first.unlink()
    lake.ok("run", "reports")
    assert first.exists() and second.stat().st_mtime_ns == written
    link = Daemon(lake).latest("reports.page")["report"]
    (lake.home / "reports" / "key.html").symlink_to(lake.home / "format")
    server = lake.spawn(
        "python", "-m", "daylake.cli.pages", *lake.project.pipelines["reports"].pages, os.getpid()
    )
    try:
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0, "the pages")
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            assert (
                client.get(link).text == first.read_text() and "2021-03-01/index.html" in client.get("/").text
            )
            assert [client.get(path).status_code for path in ("/%2e%2e/format", "/key.html")] == [404, 404]
            assert client.get(link, headers={"host": "other.example"}).status_code == 404
            lake.set(home="other")
            foreign = client.get(f"{link.partition('?')[0]}?{lake.project.pipelines['reports'].pages[2]}")
            assert foreign.status_code == 404 and "another home" in foreign.text
    finally:
        server.terminate()


@pytest.mark.slow
def test_new_code_makes_the_reports_stale_and_the_next_run_redoes_them(lake, monkeypatch):
    use_site(lake, [Event(at("03-01 10:00"), "v", path="/hotels/h1")])
    lake.set(ikyu__end="2021-03-01")
    lake.ok("run", "reports")
    (page,) = lake.home.glob("reports/*/h1-*.html")
    page.write_text("by earlier code")
    monkeypatch.setattr("daylake.fanout.declaration.fingerprint_functions", lambda functions: ["edited"])
    assert lake.call("status", "--check").code == 1
    assert "its code changed" in lake.ok("run", "reports", "--dry-run").out
    lake.ok("run", "reports")
    assert "<html" in page.read_text() and lake.call("status", "--check").code == 0


def read_text(lake, pattern):
    """The words that a reader sees on the one report with such a name."""
    (path,) = lake.home.glob(f"reports/{pattern}.html")
    return " ".join(re.sub(r"<[^>]*>", " ", path.read_text().partition("<body>")[2]).split())


def view(day, hotel="h1"):
    return [Event(at(f"{day} 10:00"), visitor, path=f"/hotels/{hotel}") for visitor in "vw"]


@pytest.mark.slow
def test_a_day_with_no_log_is_left_out_of_trends_and_charts_and_a_quiet_day_is_not(lake):
    views = [*view("03-01"), *view("03-15"), *view("03-15", "h2"), *view("03-22"), *view("03-22", "h2")]
    bookings = [Booking(day, "u1", at(f"{day} 12:00")) for day in ("03-08", "03-22")]
    use_site(lake, views, bookings, hotels=[{"hotel_id": "h1"}, {"hotel_id": "h2"}])
    lake.set(reports__days=1)
    lake.ok("run", "reports")
    flat = read_text(lake, "*/h1-*")
    assert "Page views 2 Trend 0% against 2 Mondays" in flat
    assert "Bookings 1 Trend +200% against 3 Mondays" in flat
    assert "Page views 2 Trend +100% against 2 Mondays" in read_text(lake, "*/h2-*")
    bars = re.findall(
        r'title="2021-03-(01|08|15): (\w+)"', next(lake.home.glob("reports/*/h2-*")).read_text()
    )
    assert bars[:3] == [("01", "0"), ("08", "unknown"), ("15", "2")]


@pytest.mark.slow
def test_the_traffic_of_a_day_is_unknown_until_its_log_arrives(lake):
    use_site(lake, view("03-01"), [Booking("a", "u1", at("03-08 12:00"))])
    lake.ok("run", "reports", "--from", "2021-03-01", "--to", "2021-03-08")
    assert lake.rows(DAILY)[1:] == [("2021-03-08", "h1", None, None, 1, 100)]
    assert "Page views – Trend – Sessions – Bookings 1" in read_text(lake, "2021-03-08/h1-*")
    assert read_text(lake, "2021-03-08/index").endswith("月見荘 h1 – – – 1 – 100 All – 1 100")
    assert read_text(lake, "2021-03-07/index").endswith("All – 0 0")
    assert Daemon(lake).latest("reports.page")["page views"] is None

    lake.write("logs/late.log", "".join(event.line() for event in view("03-08")))
    lake.ok("run", "reports")
    assert lake.rows(DAILY)[1:] == [("2021-03-08", "h1", 2, 2, 1, 100)]
    assert "Page views 2 Trend 0% against 1 Monday Sessions 2" in read_text(lake, "2021-03-08/h1-*")


@pytest.mark.slow
def test_a_new_hotel_is_not_compared_with_the_weeks_before_it_existed(lake):
    hotels = [{"hotel_id": "h1"}, {"hotel_id": "h2", "created_at": at("03-05 12:00")}]
    use_site(lake, [*view("03-01"), *view("03-08", "h2"), *view("03-15", "h2")], hotels=hotels)
    lake.set(reports__days=1)
    lake.ok("run", "reports")
    assert "Page views 2 Trend 0% against 1 Monday " in read_text(lake, "*/h2-*")


@pytest.mark.slow
def test_a_hotel_with_no_name_or_no_id_is_named_once(lake):
    bookings = [
        Booking("a", "u1", at("03-01 12:00"), 7, "h3"),
        Booking("b", "u1", at("03-01 12:00"), 5, None),
    ]
    use_site(lake, view("03-01", "other"), bookings)
    lake.ok("run", "reports")
    assert "Revenue h3 0 – 0 1 – 7 No hotel named 0 – 0 1 – 5 All" in read_text(lake, "*/index")
    assert read_text(lake, "*/h3-*").startswith("h3 Monday, 2021-03-01")


@pytest.mark.slow
def test_an_index_links_to_an_earlier_day_that_is_reported_later(lake):
    use_site(lake, [*view("03-01"), *view("03-02"), *view("03-03")])
    lake.set(reports__days=1)
    lake.ok("run", "reports")
    assert "←" not in read_text(lake, "2021-03-03/index")
    for day in ("2021-03-01", "2021-03-02"):
        lake.ok("run", "reports", "--from", day, "--to", day)
        assert f"weeks. ← {day} · All days Hotel" in read_text(lake, "2021-03-03/index")


@pytest.mark.slow
def test_the_links_in_the_ui_follow_the_port(lake):
    use_site(lake, view("03-01"))
    for port in (4001, 4002):
        lake.set(reports__port=port)
        lake.ok("run", "reports")
        links = [Daemon(lake).latest(f"reports.{name}")["report"] for name in ("page", "hotel_daily")]
        assert [httpx.URL(link).port for link in links] == [port, port]
