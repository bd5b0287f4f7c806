"""What counts as a page view, a person, a channel and revenue; and what never reaches the disk."""

import base64
import json
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import httpx
import pyarrow as pa
import pytest

from daylake.ingest import texts
from ikyu_etl.generator import Site
from ikyu_etl.logs.kinds import name_device
from ikyu_etl.logs.texts import TextMasker, clean_agents
from ikyu_etl.settings import IkyuSettings
from tests.support.leaks import find_leaks
from tests.support.site import BROWSER, KEY, Booking, Event, at, key, use_site, write_database
from tests.support.webserver import free_port, wait_for
from tests.support.workspace import days

WHEN, ISO = "[01/Mar/2024:01:00:00 +0000]", "2024-03-01T01:00:00Z"
TAIL = f'{WHEN} "GET /a?utm_source=x HTTP/1.1" 200 1'
LINKS = f'"https://t.co/" "{BROWSER}"'
IP = "203.0.113.1"


def line(request="GET /", status=200, referrer="-", agent=BROWSER, ip=IP, second=0):
    return f'{ip} - - [01/Mar/2024:01:00:{second:02} +0000] "{request} HTTP/1.1" {status} 1 "{referrer}" "{agent}"\n'


@pytest.fixture
def site(lake):
    lake.set(ikyu__logs="logs", ikyu__database="none", ikyu__masking_key=KEY)
    return lake


FORMS = {
    "virtual host": f"inn.example:443 {IP} - - {TAIL} {LINKS}",
    "port": f"{IP}:5512 - - {TAIL} {LINKS}",
    "forwarded in front": f"{IP}, 10.0.0.2 - - {TAIL} {LINKS}",
    "forwarded behind": f'10.0.0.2 - - {TAIL} {LINKS} "{IP}, 10.0.0.9" rt=0.1',
    "upstream behind": f'{IP} - - {TAIL} {LINKS} "10.0.0.5:8080" 0.1',
    "timings": f'{IP} - - {TAIL} 0.031 {LINKS} "-" 0.002',
    "docker": json.dumps({"log": f"{IP} - - {TAIL} {LINKS}\n", "stream": "stdout"}),
    "nginx": json.dumps({"time_iso8601": ISO, "remote_addr": IP, "request": "GET /a?utm_source=x HTTP/1.1", "status": "200", "http_user_agent": BROWSER}),
    "caddy": json.dumps({"ts": 1709254800.0, "request": {"remote_ip": IP, "method": "GET", "uri": "/a?utm_source=x", "headers": {"User-Agent": [BROWSER]}}, "status": 200}),
    "traefik": json.dumps({"StartUTC": ISO, "ClientHost": IP, "RequestMethod": "GET", "RequestPath": "/a?utm_source=x", "DownstreamStatus": 200, "request_User-Agent": BROWSER}),
    "iis": f"#Software: IIS\n#Fields: date time cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) sc-status\n2024-03-01 01:00:00 GET /a utm_source=x {IP} {BROWSER.replace(' ', '+')} 200\n#Date: 2024-03-01",
    "iis with quotes": f'#Fields: date time cs-method cs-uri-stem cs(Cookie) cs-uri-query c-ip cs(User-Agent) sc-status\n2024-03-01 01:00:00 GET /a "a=1; b=""2 3""" utm_source=x {IP} "{BROWSER}" 200',
    "cloudfront": f"#Version: 1.0\n#Fields: date time c-ip cs-method cs-uri-stem sc-status cs(User-Agent) cs-uri-query\n2024-03-01\t01:00:00\t{IP}\tGET\t/a\t200\t{BROWSER.replace(' ', '%20')}\tutm_source=x",
    "load balancer": f'https {ISO} app/x/1 {IP}:2817 10.0.0.1:80 0.0 0.0 0.0 200 200 34 366 "GET https://inn.example:443/a?utm_source=x HTTP/1.1" "{BROWSER}" - -',
    "own nginx": f"{ISO}|200|{IP}|GET /a?utm_source=x HTTP/1.1|{BROWSER}",
    "own apache": f'200 {WHEN} {IP} GET /a?utm_source=x "{BROWSER}"',
}  # fmt: skip
OWN = {
    "own nginx": "log_format own '$time_iso8601|$status|$remote_addr|' '$request|$http_user_agent';",
    "own apache": r'LogFormat "%>s %t %h %m %U%q \"%{User-agent}i\"" own',
}


@pytest.mark.parametrize("form", FORMS)
def test_each_servers_line_gives_the_same_request(site, form):
    site.set(ikyu__log_format=OWN.get(form, ""))
    site.write("logs/access.log", FORMS[form] + "\n")
    site.write("logs/error.log", "2024/03/01 01:00:02 [error] 29#29: *1 open() failed\n")
    problems, rows = site.land(
        "ikyu.landed_events", "epoch(time), visitor_key, method, page, query, status, kind, user_agent"
    )
    assert (problems, rows) == (
        [],
        [(1709254800, key("visitor", f"{IP} {BROWSER}"), "GET", "/a", "utm_source=x", 200, "page", BROWSER)],
    )
    assert site.rows("from ikyu.rejected") == []


def test_mapped_and_late_keys_are_read_and_a_line_that_fits_in_part_is_not(site):
    site.set(ikyu__fields='{"visitor_id": ["who.cookie"]}')
    event = {"time": ISO, "who": {"cookie": "c"}, "path": "/"}
    site.write("logs/a.jsonl", f"{json.dumps(event)}\n" * 300 + json.dumps(event | {"userId": 42.0}) + "\n")
    site.write("logs/b.log", line() * 3 + line()[:-20] + f'\n{IP} - - {TAIL} "{BROWSER}" "-"\n')
    _, rows = site.land("ikyu.landed_events", "distinct visitor_key, user_key")
    assert (key("visitor", "c"), key("user", "42")) in rows and len(rows) == 3
    assert site.rows("select line from ikyu.rejected order by 1") == [(4,), (5,)]


def test_of_an_analytics_export_only_page_views_count(site):
    def ga4(name):
        links = {"page_location": "https://inn.example/a?utm_source=x", "page_referrer": "https://t.co/"}
        parameters = [{"key": key, "value": {"string_value": url}} for key, url in links.items()]
        event = {"event_timestamp": "1709254800000000", "event_name": name, "user_pseudo_id": "1.2"}
        return (
            json.dumps(event | {"event_params": [{"key": "n", "value": {"int_value": 1}}, *parameters]})
            + "\n"
        )

    site.write("logs/ga4.json", "".join(map(ga4, ["session_start", "page_view", "scroll"])))
    rows = (f"2024-03-01T02:00:00Z,{name},d1,https://inn.example/b\n" for name in ("page_view", "page_ping"))
    site.write("logs/snowplow.csv", "collector_tstamp,event_name,domain_userid,page_url\n" + "".join(rows))
    site.ok("run", "ikyu")
    assert site.rows(
        "select landing_page, page_views, referrer_host, utm_source from ikyu.dwh order by 1"
    ) == [
        ("/a", 1, "t.co", "x"),
        ("/b", 1, None, None),
    ]


@pytest.mark.parametrize(
    ("agent", "device"),
    [
        (BROWSER, "desktop"),
        (
            "Mozilla/5.0 (Linux; Android 13; SM-X700) AppleWebKit/537.36 Chrome/120.0.0.0 Safari/537.36",
            "tablet",
        ),
        ("Mozilla/5.0 (iPad; CPU OS 17_0 like Mac OS X) Mobile/15E148 Safari/604.1", "tablet"),
        ("Inn/12 CFNetwork/1410 Darwin/22.6.0", "mobile"),
        (
            "Mozilla/5.0 (Linux; Android 6.0.1; Nexus 5X) Mobile Safari/537.36 (compatible; Googlebot/2.1)",
            "bot",
        ),
    ],
)
def test_devices(agent, device):
    assert name_device(agent) == device


APACHE = r"""
ServerName inn.example
Listen 127.0.0.1:PORT
PidFile httpd.pid
DefaultRuntimeDir .
ErrorLog logs/error.log
LoadModule mpm_prefork_module /usr/lib/apache2/modules/mod_mpm_prefork.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule alias_module /usr/lib/apache2/modules/mod_alias.so
User nobody
Redirect 204 /hotels
CustomLog logs/access.log "FORMAT"
"""


@pytest.mark.parametrize(
    "form",
    [
        r'%v:%p %h %l %u %t "%r" %>s %O "%{Referer}i" "%{User-Agent}i"',
        r'%{X-Forwarded-For}i %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i" %D',
        r'own|%t|%>s|%a|%m|%U%q|"%{User-Agent}i"',
    ],
)
def test_the_log_of_a_real_apache(site, form):
    if not Path("/usr/sbin/apache2").exists():
        pytest.skip("needs Apache")
    port = free_port()
    site.write("logs/error.log", "")
    site.write("httpd.conf", APACHE.replace("PORT", str(port)).replace("FORMAT", form.replace('"', '\\"')))
    server = subprocess.Popen(["/usr/sbin/apache2", "-X", "-d", site.folder, "-f", "httpd.conf"])
    agent, logged = f'{BROWSER} "quoted"', site.folder / "logs/access.log"
    try:
        wait_for((site.folder / "httpd.pid").exists, "Apache")
        headers = {"user-agent": agent, "x-forwarded-for": "127.0.0.1, 10.0.0.2"}
        for method, path in [
            ("GET", "/hotels/箱根?utm_source=x"),
            ("HEAD", "/hotels/1"),
            ("GET", "/nowhere"),
        ]:
            httpx.request(method, f"http://127.0.0.1:{port}{path}", headers=headers, trust_env=False)
        wait_for(lambda: logged.read_text().count("\n") == 3, "the log")
    finally:
        server.kill()
        server.wait()
    site.set(ikyu__log_format=form if form.startswith("own") else "")
    assert site.land("ikyu.landed_events", "line, page, query, kind, address_key, user_agent") == (
        [],
        [
            (*request, key("address", "127.0.0.1"), agent)
            for request in [
                (1, "/hotels/箱根", "utm_source=x", "page"),
                (2, "/hotels/1", None, "other"),
                (3, "/nowhere", None, "error"),
            ]
        ],
    )


def test_only_peoples_pages_count_and_the_site_refers_nobody(site):
    own = "https://www.inn.example/"
    requests = [
        line("GET /hotels/1", referrer="https://www.google.com/"),
        line("GET /hotels/1", 304, own, second=9),
        line("GET /hotels/1/room.jpg", referrer=own),
        line("POST /api/track", 204),
        line("GET /old", 301),
        line("GET /hotels/wp-login.php", 404, ip="198.51.100.2"),
        line("GET /about", referrer="https://inn.example/", ip="203.0.113.2"),
        *(
            line("GET /hotels/1", agent=agent)
            for agent in ("kube-probe/1.29", "Googlebot/2.1", "Feedbin - 1 subscribers")
        ),
    ]
    site.write("logs/access.log", "".join(requests))
    assert "10 requests = 3 page views + 1 files + 1 errors + 3 by robots + 2 others" in site.ok("run").out
    assert site.rows("select landing_page, page_views, channel from ikyu.dwh order by 1") == [
        ("/about", 1, "direct"),
        ("/hotels/1", 2, "organic_search"),
    ]
    assert site.one("select count(*) from ikyu.sessions where is_bot") == 3


def test_films_and_streams_are_files(site):
    files = ["/a.mpg", "/a.AVI", "/a.xbm", "/live.m3u8", "/live/1.ts", "/a.mkv", "/a.aiff", "/a.heic"]
    pages = ["/a.html", "/a.php", "/search.pl", "/isapi.dll", "/mpg"]
    site.write("logs/a.log", "".join(line(f"GET {path}") for path in files + pages))
    kinds = dict(site.land("ikyu.landed_events", "page, kind")[1])
    assert kinds == dict.fromkeys(files, "file") | dict.fromkeys(pages, "page")


def test_channels(site):
    cases = {
        ("/?utm_source=news&utm_medium=email&utm_campaign=spring+sale", ""): "email",
        ("/?gclid=Cj0KCQ", "https://www.google.com/"): "paid_search",
        ("/?utm_source=facebook&utm_medium=cpc", ""): "social",
        ("/", "https://mail.google.com/"): "email",
        ("/", "https://search.yahoo.co.jp/"): "organic_search",
        ("/", "https://docs.google.com/"): "referral",
        ("/", "https://t.co/x"): "social",
        ("/", "https://shop.inn.example/"): "direct",
        ("/?utm_source=flyer&utm_medium=qr", ""): "other",
    }
    site.set(ikyu__hosts="inn.example")
    site.write(
        "logs/a.log",
        "".join(
            Event(at(f"03-01 10:0{n}"), f"v{n}", path=path).line(referrer=referrer)
            for n, (path, referrer) in enumerate(cases)
        ),
    )
    site.ok("run", "ikyu")
    assert [row[0] for row in site.rows("select channel from ikyu.dwh order by started_at")] == list(
        cases.values()
    )
    assert site.one("select max(utm_campaign) from ikyu.dwh") == "spring sale" and not find_leaks(
        site.home, ["Cj0KCQ"]
    )


def test_lines_count_once_across_merged_logs_but_two_servers_both_count(site):
    def count(**files):
        for path in (site.folder / "logs").glob("*"):
            path.unlink()
        for name, text in files.items():
            site.write(f"logs/{name}.log", text)
        return site.land("ikyu.landed_events", "count(*)")[1][0][0]

    a, b, c = ("".join(line(f"GET /{name}", second=second) for second in range(9)) for name in "abc")
    same = line("GET /same", second=4)
    assert count(a=a + same * 2, b=b + same) == 21
    assert count(merged=line("GET /late") + b + a + same * 2) == 22
    assert count(c=c, headless=c[len(c) // 3 :] + line(second=30)) == 32


def test_the_order_of_one_instants_pages_holds_in_a_long_log(site):
    filler = Event(at("03-01 09:00"), "other").line() * 32_766
    site.write(
        "logs/a.log",
        filler + "".join(Event(at("03-01 10:00"), "v", path=path).line() for path in ("/in", "/out")),
    )
    site.ok("run", "ikyu")
    assert site.rows("select landing_page, exit_page from ikyu.dwh where page_views = 2") == [("/in", "/out")]


def test_a_live_log_outlasts_an_overlong_line_and_stores_only_new_checksums(site):
    path = site.write("logs/a.log", line() * 5000 + "x" * 3_000_000 + "\n")
    for second in range(1, 5):
        path.write_text(path.read_text() + line(second=second))
        assert site.land("ikyu.landed_events", "count(*)") == ([], [(5000 + second,)])
    assert site.rows("select line, reason from ikyu.rejected") == [(5001, "is longer than the limit of 1 MB")]
    assert sum(file.stat().st_size for file in (site.home / "log_checksums").iterdir()) < 21_000


def test_a_line_from_the_future_is_judged_again(site, monkeypatch):
    site.write("logs/a.log", line() + line() + line(second=30))
    with monkeypatch.context() as patch:
        patch.setattr(
            texts, "find_latest_time", lambda: datetime(2024, 3, 1, 1, tzinfo=UTC) + timedelta(seconds=5)
        )
        assert site.land("ikyu.landed_events", "count(*)")[1] == [(2,)]
    assert site.land("ikyu.landed_events", "count(*)")[1] == [(3,)] and site.rows("from ikyu.rejected") == []


def test_a_log_that_has_gone_follows_the_zone_and_can_be_forgotten(site):
    for name in "ab":
        site.write(f"logs/{name}.csv", f"time,visitor_id,path\n2024-03-01 10:00:00,{name},/{name}\n")
    site.ok("run", "ikyu")
    for name in "ab":
        (site.folder / f"logs/{name}.csv").unlink()
    site.set(ikyu__timezone="UTC")
    site.ok("run", "ikyu")
    site.ok("forget", "ikyu", "--file", "b.csv")
    assert site.rows("select started_at, landing_page from ikyu.dwh") == [("2024-03-01T10:00:00Z", "/a")]


def test_each_booking_has_its_row_and_the_obvious_queries_are_right(lake):
    events = [Event(at("03-01 10:00"), "v", "42.0"), Event(at("03-01 10:00"), "w")]
    bookings = [
        Booking("a", "42", at("03-01 10:05"), 100, "h1", "Checked Out"),
        Booking("b", "42", at("03-01 10:20"), 900, "h2", "PAID"),
        Booking("c", "42", at("03-01 10:21"), 30, "h2", "no_show"),
        Booking("d", None, at("03-01 15:00"), 50, "h2"),
        Booking("e", None, at("03-01 15:00"), 7, "h2", "pending"),
    ]
    use_site(lake, events, bookings)
    lake.set(ikyu__queries__bookings="select *, 'SPRING' as coupon from bookings")
    lake.ok("run", "ikyu")
    by_hotel = "select hotel_id, sum(revenue) from ikyu.dwh where bookings > 0 group by 1 order by 1"
    assert lake.rows(by_hotel) == [("h1", 100), ("h2", 950)]
    assert lake.rows(
        "select sum(page_views), count(distinct session_id), avg(converted::int) from ikyu.dwh"
    ) == [(2, 2, 0.5)]
    assert lake.rows("select * exclude (day) from ikyu.daily order by channel") == [
        ("direct", 2, 2, 2, 0.5, 2, 1, 1000),
        (None, 0, 0, 0, None, 1, 0, 50),
    ]
    assert lake.rows("select source_status, coupon from ikyu.bookings where booking_id = 'a'") == [
        ("Checked Out", "SPRING")
    ]

    write_database("sqlite:///site.db", [bookings[0]._replace(status="S7"), *bookings[1:]])
    assert "S7" in lake.fails("run", "ikyu") and lake.rows(by_hotel)[0] == ("h1", 100)
    lake.set(ikyu__statuses='{"S7": "cancelled"}')
    lake.ok("run", "ikyu")
    assert lake.rows(by_hotel) == [("h2", 950)]


def test_secrets_in_paths_and_agents_reach_no_file_in_any_encoding(lake):
    secrets = [
        "9f8c2e71b04d4a6f8e35c7d19a02b6e4",
        "090-5550-1234",
        "hanako@example.jp",
        "q8ZrT1vXw4Lk0PbN",
        "198.51.100.77",
    ]
    spelled = [
        form
        for s in secrets
        for form in (s, quote(s, safe=""), "".join(f"%{ord(c):02X}" for c in s), quote(quote(s)))
    ]
    spelled.append(base64.urlsafe_b64encode(b"hanako@example.jp").decode())
    lines = [
        Event(at("03-01 10:00"), f"v{n}", path=f"/go/{text}/x").line(user_agent=f"App/1.0 ({text})")
        for n, text in enumerate(spelled)
    ]
    lines += [
        Event(at("03-01 10:00"), "w", path=f"/{part}/R-7/Quillfeather").line()
        for part in ("account", "reset-password", "Bookings")
    ]
    use_site(lake)
    lake.write("logs/access.log", "".join(lines))
    lake.ok("run")
    assert find_leaks(lake.home, [*spelled, "Quillfeather"]) == []


def test_ordinary_names_stay_and_masking_twice_changes_nothing():
    masker = TextMasker(IkyuSettings())
    pages = [
        "/guides/best-hot-springs-near-tokyo-in-2024",
        "/blog/2024-03-01-10-tips",
        "/hotels/12345678901",
        "/p/iPhone15ProMax",
        "/booking",
        "/温泉/箱根",
    ]
    assert masker.clean_pages(pa.array(pages)).to_pylist() == pages
    masked = masker.clean_pages(
        pa.array(["/static/app.9f8c2e71b04d4a6f.js", "/account/me/photo.png", "/users/ann/posts"])
    )
    assert (
        masked.to_pylist()
        == masker.clean_pages(masked).to_pylist()
        == ["/static/*.js", "/account/*.png", "/users/*/posts"]
    )
    agents = [
        BROWSER,
        "Mozilla/5.0 (iPhone; CPU iPhone OS 17_0 like Mac OS X) Mobile/15E148",
        "Mozilla/5.0 (X11; rv:121.0) Gecko/20100101 Firefox/121.0",
    ]
    assert clean_agents(pa.array(agents)).to_pylist() == agents


@pytest.mark.slow
def test_masking_that_is_tightened_reaches_stored_rows_and_old_versions(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v", path="/club/quillfeather")])
    lake.write("models/mine/pages.sql", "select day, page from ikyu.access_log")
    lake.ok("run")
    (lake.folder / "logs/access.log").unlink()
    lake.set(ikyu__private_paths="club")
    lake.ok("run")
    assert lake.one("select page from mine.pages") == "/club/*" and not find_leaks(
        lake.home, ["quillfeather"]
    )


@pytest.mark.slow
def test_erasure_cuts_the_trail_of_every_visitor_past_and_future(lake):
    events = [
        Event(at("03-01 10:00"), "v", path="/rare"),
        Event(at("03-01 10:05"), "v", "u1"),
        Event(at("03-01 11:00"), "phone", path="/rare"),
        Event(at("03-01 10:00"), "w"),
    ]
    use_site(lake, events, [Booking("a", "u1", at("03-01 10:05"))])
    lake.ok("run", "ikyu")
    lake.execute("daylake", "erase", "-", stdin=lake.write("id", "u1\n").open())
    lake.write(
        "logs/new.log",
        Event(at("03-02 10:00"), "v", path="/rare").line() + Event(at("03-02 10:00"), "phone", "u1").line(),
    )
    lake.ok("run", "ikyu")
    assert lake.rows(
        "select kind, count(*), count(visitor_key), count(page) from ikyu.access_log group by 1 order by 1"
    ) == [("erased", 5, 0, 0), ("page", 1, 1, 1)]
    assert lake.rows("select session_id, user_key, revenue from ikyu.dwh where bookings > 0") == [
        (None, None, 100)
    ]
    assert not find_leaks(lake.home, ["/rare", key("visitor", "v"), key("visitor", "phone")])


@pytest.mark.slow
def test_a_day_that_outgrows_the_memory_is_built_in_parts(site):
    Site(1_500_000, days("2017-10-01")).write(site.folder)
    site.set(memory_mb=200)
    site.ok("run", "ikyu")
    pages = site.one("select count(*) from ikyu.access_log where kind = 'page'")
    assert site.one("select sum(page_views) from ikyu.sessions") == pages > 1_000_000
