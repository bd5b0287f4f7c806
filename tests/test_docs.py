"""The docs' commands and examples, as they stand in the docs."""

import os
import re
import sqlite3
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from daylake.orchestration.definitions import load_code_location
from daylake.project.loading import load_project
from tests.support.http import serve_http
from tests.support.prices import JANUARY
from tests.support.site import use_site
from tests.support.workspace import BIN, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_shell(script):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_reference_is_current(lake):
    assert (
        lake.execute("python", ROOT / "docs" / "reference.py") == (ROOT / "docs" / "reference.md").read_text()
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_settings_are_valid(lake, page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
    for block in find_blocks(page, "toml"):
        lake.write("daylake.toml", block)
        assert set(tomllib.loads(block)) <= load_project().settings.model_fields_set


def test_the_readmes_commands_work_on_the_articles_three_tickers(lake):
    _, own = find_blocks("README.md", "sh")
    with serve_http(lambda request: request.answer(200, JANUARY.encode())) as url:
        output = run_shell(
            own.replace("https://raw.githubusercontent.com", url).replace("source .venv/bin/activate", "")
        )
    assert all(re.search(rf"{ticker} +2021-01-05 +12.25", output) for ticker in ("AAPL", "CVX", "FOX"))


@pytest.mark.slow
def test_the_operating_commands_work(lake):
    use_site(lake)
    lake.set(stocks__source="A.csv")
    for price in range(20, 25):
        lake.write("A.csv", JANUARY.replace("10.5", str(price)))
        lake.build("stocks")
    output = run_shell("".join(find_blocks("docs/reading.md", "sh") + find_blocks("docs/operating.md", "sh")))
    assert "is as it was in version 4" in output and "What remains" in output


def test_the_airflow_page_names_every_asset(lake):
    keys = {key.to_user_string() for key in load_code_location().resolve_all_asset_keys()}
    assert keys == set(re.findall(r"`(\w+/\w+)`", (ROOT / "docs" / "airflow.md").read_text()))


def test_a_pipeline_in_another_package_needs_only_public_names(lake):
    lake.write("rates/__init__.py", find_blocks("docs/pipelines.md", "python")[0])
    lake.write("rates/models/rates/highest.sql", *find_blocks("docs/pipelines.md", "sql"))
    lake.write("rates-1.dist-info/METADATA", "Name: rates\nVersion: 1\n")
    lake.write("rates-1.dist-info/entry_points.txt", "[daylake.pipelines]\nrates = rates:PLUGIN\n")
    lake.write("rates.json", '[{"day": "2024-03-01", "rate": 1.5}, {"day": "2024-03-02", "rate": 1.25}]')
    lake.set(rates__file="rates.json")
    assert re.search(r"2024-03-01 +1.5\n\n", lake.execute("python", "-m", "daylake", "run"))


def test_a_flow_in_another_package_runs_its_step(lake):
    plugin = """
import pathlib, daylake, daylake.settings
refresh_dashboard = lambda: pathlib.Path("refreshed").write_text("yes")
declare = lambda setup: daylake.Pipeline("bi", "bi_job", "", True, flow=Refresh())
PLUGIN = daylake.Plugin("bi", daylake.settings.Section, lambda settings: True, declare)
"""
    lake.write("bi/__init__.py", plugin + find_blocks("docs/pipelines.md", "python")[1])
    lake.write("bi-1.dist-info/METADATA", "Name: bi\nVersion: 1\n")
    lake.write("bi-1.dist-info/entry_points.txt", "[daylake.pipelines]\nbi = bi:PLUGIN\n")
    lake.execute("python", "-m", "daylake", "run", "bi")
    assert Path("refreshed").read_text() == "yes"


def test_the_sources_page_lands_files_a_query_an_api_and_a_format_of_its_own(lake):
    sources, _, calendar = find_blocks("docs/sources.md", "python")
    lake.write("events/a.jsonl", '{"id": 1, "at": "2024-05-06T08:00:00Z", "version": 1}')
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript("create table plans as select 1 as id, '2024-05-06 08:00:00' as updated_at")
    event = "BEGIN:VEVENT\r\nUID:a\r\nSEQUENCE:{}\r\nSUMMARY;LANGUAGE=en:{}\r\nEND:VEVENT\r\n"
    lake.write("team.ics", event.format(10, "Lun\r\n ch") + event.format(9, "Tea"))
    lake.write("models/team/sources.py", calendar)
    with serve_http(lambda request: request.answer(200, b'[{"id": 7, "updated_at": 5}]')) as url:
        lake.write("models/shop/sources.py", sources.replace("https://desk.example", url))
        lake.ok("run")
    tables = ("events", "plans", "plans_history", "tickets")
    assert [lake.one(f"select id from shop.{name}") for name in tables] == [1, 1, 1, 7]
    assert lake.rows("from team.meetings") == [("a", 10, "Lunch")]
