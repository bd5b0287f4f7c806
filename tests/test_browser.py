"""The UI in a real browser. Screenshots go to the test's folder."""

import os
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from daylake.fanout.names import file_name
from daylake.transform import graph
from stock_pipeline.sample import write_prices
from tests.support.prices import JANUARY
from tests.support.site import BROWSER, Booking, Event, at, use_site
from tests.support.webserver import free_port, serve, wait_for
from tests.support.workspace import PATIENCE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def page(chromium):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE * 1000)
        yield page
        page.screenshot(path=os.environ.get("LAST_SCREENSHOT", os.devnull), type="png")
        browser.close()


@pytest.mark.slow
def test_a_users_way_through_the_ui(lake, page):
    use_site(
        lake,
        [Event(at("03-01 10:00"), "v", path=f"/hotels/{hotel}") for hotel in ("h1", "h2")],
        [Booking("a", "u1", at("03-01 10:00"))],
        hotels=[{"hotel_id": name} for name in ("h1", "h2")],
    )
    write_prices(lake.folder / "prices")
    lake.set(ikyu__end="2021-03-01", stocks__source="prices", stocks__end="2023-12-29")
    (lake.home / "reports" / "2021-03-01" / f"{file_name('h2')}.html").mkdir(parents=True)
    assert "h2" in lake.fails("run", "reports")
    with serve(lake, "daylake", "dev") as server:

        def visit(path):
            page.goto(server.url + path)

        def shoot(name):
            page.screenshot(path=lake.folder / f"{name}.png")

        visit("/locations/daylake.definitions/asset-groups/ikyu")
        expect(page.get_by_text("session_facts", exact=True).last).to_be_visible()
        shoot("lineage")

        visit("/assets/stocks/bronze?view=partitions&partition=2023-03-15")
        page.get_by_role("button", name=re.compile("Materialize")).first.click()
        days = page.get_by_placeholder(re.compile("^ex:"))
        days.fill("2023-03-15")
        days.press("Enter")
        shoot("materialize")
        page.get_by_role("button", name=re.compile("Launch 1 run")).click()
        wait_for(lambda: server.partitions("stocks.bronze") == (1, 0), "the day")

        visit("/locations/daylake.definitions/jobs/monthly_highest_stock_price")
        page.get_by_role("button", name=re.compile("Materialize all")).first.click()
        days.fill("[2023-01-02...2023-06-30]")
        days.press("Enter")
        shoot("backfill")
        page.get_by_role("button", name=re.compile("Launch backfill")).click()
        wait_for(lambda: server.partitions("stocks.gold") == (180, 0), "the backfill")
        assert lake.one("select count(distinct (ticker, month(date))) from stocks.gold") == 30

        visit("/assets/stocks/gold")
        expect(page.get_by_role("cell", name="DEMO.A", exact=True).first).to_be_visible()
        expect(page.locator("img[src^='data:image/svg']")).to_have_js_property("naturalWidth", 305)
        page.get_by_text("Show Markdown").click()
        chart = page.get_by_alt_text("chart", exact=True)
        expect(chart).to_have_js_property("naturalWidth", 720)
        shoot("chart")

        visit("/assets/ikyu/dwh?view=checks&checkDetail=reconciles_with_sources")
        expect(page.get_by_text("100.0000 in the DWH, 100.0000 in the sources").first).to_be_visible()
        shoot("check")

        visit("/assets/reports/page?view=partitions&partition=2021-03-01_h2")
        page.get_by_text("View logs").click()
        expect(page.get_by_text("IsADirectoryError").first).to_be_visible()
        shoot("failed_id")

        visit("/locations/daylake.definitions/sensors/stocks_sensor")
        page.locator("label:has(input[type=checkbox])").first.click()
        wait_for(lambda: server.partitions("stocks.gold") == (362, 0), "the sensor's catch-up")
        shoot("sensor")


@pytest.mark.slow
def test_a_new_model_of_one_line_reaches_the_ui_and_is_backfilled_there(lake, page):
    lake.set(
        stocks__source=lake.write("A.csv", JANUARY),
        stocks__end="2021-01-06",
        automation="on",
        sensor_seconds=2,
    )
    lake.ok("run")
    with serve(lake, "daylake", "dev") as server:
        lake.write("models/mine/twice.sql", "select ticker, date, open * 2 as twice from stocks.silver")
        wait_for(lambda: server.asset("mine.twice", "id"), "the reload")
        page.goto(f"{server.url}/assets/mine/twice")
        page.get_by_role("button", name=re.compile("Materialize")).first.click()
        days = page.get_by_placeholder(re.compile("^ex:"))
        days.fill("[2021-01-04...2021-01-06]")
        days.press("Enter")
        page.get_by_role("button", name=re.compile("Launch (backfill|1 run)")).click()
        wait_for(
            lambda: any(r["jobName"] == "__ASSET_JOB" and r["status"] == "SUCCESS" for r in server.runs()),
            "the run",
        )
        assert server.partitions("mine.twice") == (3, 0)
        page.goto(f"{server.url}/assets/mine/twice")
        expect(page.get_by_role("cell", name="24.5", exact=True).first).to_be_visible()


@pytest.mark.slow
def test_the_index_of_reports_fits_every_width_and_keeps_words_whole(lake, page):
    booking = Booking("a", "u1", at("03-01 10:00"), 12_345_678)
    use_site(lake, [], [booking], hotels=[{"hotel_id": "h1", "name": "Continental"}])
    lake.ok("run", "reports")
    page.goto((lake.home / "reports" / "2021-03-01" / "index.html").as_uri())
    for width in range(320, 1000, 20):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.get_by_text("Continental").evaluate("link => link.getClientRects().length") == 1, width
        assert page.evaluate("document.documentElement.scrollWidth") <= width


NGINX = """
daemon off; master_process off; pid nginx.pid; error_log logs/error.log;
events {{}}
http {{
    types {{ text/html html; text/css css; }}
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
        '"$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
    server {{
        listen 127.0.0.1:{front}; access_log off;
        location / {{ proxy_pass http://127.0.0.1:{back}; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }}
    }}
    server {{ listen 127.0.0.1:{back}; root site; access_log logs/access.log main; expires -1; }}
}}
"""


@pytest.mark.slow
def test_the_log_of_a_real_proxy_gives_the_pages_that_people_opened(lake, page, monkeypatch):
    if not Path("/usr/sbin/nginx").exists():
        pytest.skip("needs nginx")
    front, back = free_port(), free_port()
    for name in ("index", "hotels/h1/index", "about/index"):
        links = '<a href="/hotels/h1/">Inn</a> <a href="/about/">About</a> <img src="/gone.png">'
        lake.write(f"site/{name}.html", f'<link rel="stylesheet" href="/style.css">{links}')
    lake.write("site/style.css", "a { margin: 1em }")
    lake.write("logs/error.log", "")
    config = lake.write("nginx.conf", NGINX.format(front=front, back=back))
    nginx = subprocess.Popen(["/usr/sbin/nginx", "-p", lake.folder, "-c", config, "-e", "logs/error.log"])
    try:
        wait_for((lake.folder / "nginx.pid").exists, "nginx")
        for address, links in {"203.0.113.1": ["Inn", "About"], "203.0.113.2": ["Inn"]}.items():
            person = page.context.browser.new_page(
                user_agent=BROWSER, extra_http_headers={"X-Forwarded-For": address}
            )
            person.goto(f"http://127.0.0.1:{front}/")
            for link in links:
                with person.expect_navigation():
                    person.get_by_text(link).click()
        for agent in ("Googlebot/2.1", "ELB-HealthChecker/2.0"):
            httpx.get(f"http://127.0.0.1:{front}/", headers={"user-agent": agent}, trust_env=False)
    finally:
        nginx.terminate()
        nginx.wait()
    monkeypatch.setattr(graph, "read_clock", lambda zone: datetime.now(UTC) + timedelta(days=2))
    lake.set(ikyu__logs="logs", ikyu__database="none")
    lake.ok("run", "ikyu")
    assert lake.rows(
        "select landing_page, exit_page, page_views, channel from ikyu.dwh order by page_views"
    ) == [
        ("/", "/hotels/h1/", 2, "direct"),
        ("/", "/about/", 3, "direct"),
    ]
