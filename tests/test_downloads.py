import threading
from collections import Counter

import pytest

from daylake.ingest import download
from tests.support.http import serve_http
from tests.support.prices import FEBRUARY, GOLD, JANUARY
from tests.support.workspace import PATIENCE

BODY = JANUARY.encode()


@pytest.fixture
def site(lake, monkeypatch):
    """Set `site.handle` to decide the answers."""
    monkeypatch.setattr(download, "_wait", lambda _: 0)

    def handle(request):
        lake.requests[request.path.partition("?")[0]] += 1
        lake.handle(request)

    lake.requests = Counter()
    lake.handle = lambda request: request.answer(200, BODY)
    with serve_http(handle) as url:
        lake.set(stocks__source=url + "/{ticker}.csv?key=hunter2", stocks__tickers="A,B")
        yield lake


def test_tickers_are_fetched_at_the_same_time(site):
    both = threading.Barrier(2, timeout=PATIENCE)
    site.handle = lambda request: (both.wait(), request.answer(200, BODY))
    site.ok("run", "stocks")
    assert site.rows(GOLD) == [("A", "2021-01-05", 12.25, 200), ("B", "2021-01-05", 12.25, 200)]
    assert not [path for path in site.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_an_unchanged_file_is_not_sent_again(site):
    sent = []

    def handle(request):
        sent.append(request.headers.get("if-none-match") != '"v1"')
        request.answer(200, BODY, etag='"v1"') if sent[-1] else request.answer(304)

    site.handle = handle
    assert site.build("stocks") == site.build("stocks") == []
    assert sent == [True, True, False, False]
    assert len(site.rows(GOLD)) == 2


def test_a_passing_fault_is_retried(site):
    site.handle = lambda request: request.answer(*((503,) if site.requests.total() < 4 else (200, BODY)))
    assert site.build("stocks") == []
    assert len(site.rows(GOLD)) == 2


@pytest.mark.parametrize(
    ("fault", "cause", "attempts"),
    [
        (lambda request: request.answer(404), "404 Not Found", 1),
        (lambda request: request.answer(500), "500 Internal Server Error, after 4 attempts", 4),
        (lambda request: request.answer(200, BODY[:-3], content_length=len(BODY)), "download failed", 4),
        (lambda request: request.rfile.read(1), "timed out", 4),
    ],
)
def test_a_failed_download_loses_nothing_and_holds_up_no_other(site, fault, cause, attempts):
    site.build("stocks")
    site.requests.clear()
    site.set(stocks__timeout_seconds=1 if cause == "timed out" else PATIENCE)
    site.handle = lambda request: (
        fault(request) if "/A" in request.path else request.answer(200, BODY + FEBRUARY.encode())
    )
    error = site.fails("run", "stocks")
    assert "/A.csv was refused" in error and cause in error and "hunter2" not in error
    assert site.requests["/A.csv"] == attempts
    assert [row[:2] for row in site.rows(GOLD)] == [
        ("A", "2021-01-05"),
        ("B", "2021-01-05"),
        ("B", "2021-02-01"),
    ]


def test_a_ticker_stays_text_in_the_url(site):
    site.set(stocks__tickers='["../x?y", "^N225", "007"]')
    site.build("stocks")
    assert set(site.requests) == {"/..%2Fx%3Fy.csv", "/%5EN225.csv", "/007.csv"}
    assert [row[0] for row in site.rows(GOLD)] == ["../x?y", "007", "^N225"]
