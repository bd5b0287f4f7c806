"""A dbt project runs as it is, and gives the rows that dbt-duckdb gives."""

import json
import os
import shutil
import subprocess
from textwrap import dedent

import duckdb
import pytest

from daylake.orchestration.definitions import load_definitions
from tests.support.workspace import ROOT

pytestmark = pytest.mark.slow
DBT = ROOT / ".venv" / "peers" / "dbt" / "bin" / "dbt"
PAYMENTS = "id,method,cents,paid_at,note\n1,card,100,2024-01-01 10:00:00,\n2,cash,250,2024-01-02 23:30:00,x\n"
PROJECT = {
    "dbt_project.yml": "{name: shop, profile: warehouse, seeds: {+schema: raw}}",
    "profiles.yml": "warehouse: {outputs: {default: {type: duckdb, path: '{{ env_var(\"WAREHOUSE\") }}'}}}",
    "seeds/payments.csv": PAYMENTS,
    "models/staged_payments.sql": """
        -- key: this comment is the project's own
        select {% for c in adapter.get_columns_in_relation(ref('payments')) %}{{ c.name }}, {% endfor %}
        md5(paid_at::varchar) as surrogate, '{{ ref('payments') }}' as origin,
        date '2024-01-01' + id as date
        from {{ ref('payments') }}
    """,
    "models/dollars.sql": """
        {{ config(materialized='ephemeral') }}
        select *, cents / 100 as dollars from {{ ref('staged_payments') }}
    """,
    "models/paid.sql": """
        {{ config(materialized='incremental') }}
        select * replace (if(id = 1, null, date) as date) from {{ ref('dollars') }}
        {% if is_incremental() %} where false {% endif %}
    """,
    "models/by_method.sql": """
        {{ config(materialized='table') }}
        {% set found = run_query('select distinct method from ' ~ ref('paid') ~ ' order by 1') %}
        select max(paid_at::varchar) as last_paid
        {% for row in (found if execute and flags.WHICH in ('run', 'build') else []) %}
            , sum(dollars) filter (method = '{{ row[0] }}') as {{ row[0] }}
        {% endfor %}
        from {{ ref('paid') }}
    """,
    "models/schema.yml": """
        models:
          - name: staged_payments
            columns:
              - {name: id, data_tests: [unique]}
              - {name: note, data_tests: [{not_null: {config: {warn_if: '>0', error_if: '>5'}}}]}
          - name: paid
            description: What was paid.
            columns:
              - {name: dollars, description: In dollars.}
        unit_tests:
          - name: cents_become_dollars
            model: paid
            overrides: {macros: {is_incremental: false}}
            given: [{input: ref('dollars'), format: sql, rows: 'select 2 as id, null::date as date, 3 as dollars'}]
            expect: {rows: [{dollars: 3}]}
    """,
}
TABLES = ["main_raw.payments", "main.staged_payments", "main.paid", "main.by_method"]


@pytest.fixture
def project(lake):
    """Write files of the project. dbt is called through a script that notes each call."""
    if not DBT.exists():
        pytest.skip("needs what .ci/tools installs")
    lake.write("noting", f'#!/bin/sh\necho "$1" >> {lake.folder}/calls\nexec {DBT} "$@"').chmod(0o755)
    lake.write("daylake.toml", '[dbt]\nproject = "shop"\nprogram = "noting"')
    return lambda files: [lake.write(f"shop/{name}", dedent(text)) for name, text in files.items()]


def take_calls(lake):
    calls = lake.write("calls", "") if not (lake.folder / "calls").exists() else lake.folder / "calls"
    found = calls.read_text().split()
    calls.unlink()
    return found


def require_dbts_rows(lake):
    """dbt builds a copy, since it writes into the project."""
    copy = shutil.copytree(lake.folder / "shop", lake.folder / "copy", dirs_exist_ok=True)
    variables = os.environ | {"WAREHOUSE": "daylake.duckdb", "DO_NOT_TRACK": "1", "TZ": "UTC"}
    command = [DBT, "build", "--full-refresh", "--exclude", "test_type:unit", "--no-version-check"]
    done = subprocess.run(command, cwd=copy, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    with duckdb.connect(copy / "daylake.duckdb", read_only=True) as theirs:
        for name in TABLES:
            sql = f"select columns(lambda c: c <> 'paid_at')::varchar from {name} order by all"
            assert lake.rows(sql) == theirs.sql(sql).fetchall() != [], name


def test_a_project_gives_dbts_rows_also_after_its_data_has_changed_its_sql(lake, project):
    project(PROJECT)
    files = sorted((lake.folder / "shop").rglob("*"))
    assert "not_null_staged_payments_note" in lake.ok("run").err
    require_dbts_rows(lake)
    paid = lake.project.graph.tables["main.paid"]
    assert (paid.description, paid.pick("dollars")[0].description) == ("What was paid.", "In dollars.")
    assert list(lake.project.views) == ["main.staged_payments"]

    take_calls(lake)
    lake.ok("run")
    keys = {key.to_user_string() for key in load_definitions().resolve_all_asset_keys()}
    assert keys == {name.replace(".", "/") for name in TABLES}
    assert take_calls(lake) == []

    project({"seeds/payments.csv": PAYMENTS + "3,voucher,5,2024-01-03 00:00:00,y\n"})
    lake.ok("run")
    assert lake.one("select voucher from main.by_method") == 0.05
    require_dbts_rows(lake)
    assert sorted((lake.folder / "shop").rglob("*")) == files
    assert "Tests: 1 passed" in lake.ok("test").out


def test_a_failing_test_of_a_view_holds_back_the_table_behind_it(lake, project):
    project({name: text for name, text in PROJECT.items() if "by_method" not in name})
    lake.ok("run")
    project({"seeds/payments.csv": PAYMENTS + "2,card,1,2024-01-03 00:00:00,y\n"})
    assert "unique_staged_payments_id" in lake.fails("run")
    assert lake.one("select count(*) from main.staged_payments") == 2


def test_models_stand_on_each_other_by_the_day_and_what_cannot_be_honoured_is_named(lake, project):
    lake.write("in/a.csv", "day,v\n2024-01-01,1\n2024-01-02,2\n")
    lake.write(
        "models/m/s.py", "import daylake\nt = daylake.file_source('in', day='day', types={'v': 'int'})"
    )
    lake.write("models/m/top.sql", "select sum(v) as v from main.daily")
    table = "{{ config(materialized='table') }}"
    project(
        {
            "dbt_project.yml": "{name: shop, profile: none, on-run-end: ['select 1']}",
            "models/sources.yml": "sources: [{name: lake, schema: m, tables: [{name: t}]}]",
            "models/daily.sql": table + "select day, sum(v) as v from {{ source('lake', 't') }} group by day",
            "models/hooked.sql": "{{ config(post_hook='select 1') }} select 1 as v",
            "models/reader.sql": "select * from {{ ref('hooked') }}",
            "models/snake.py": "def model(dbt, session):\n    return None",
            "models/raising.sql": "{% if execute %}{{ exceptions.raise_compiler_error('no way') }}{% endif %} select 1",
        }
    )
    errors = lake.fails("run")
    for words in ("hooked.sql: it has hooks", "snake.py: it is a Python model", "it is a hook", "no way"):
        assert words in errors
    assert "reader.sql: it reads main.hooked" in errors
    assert lake.one("from m.top") == 3

    take_calls(lake)
    lake.write("in/b.csv", "day,v\n2024-01-03,4\n")
    (daily,) = [event for event in lake.apply() if event.name == "main.daily"]
    assert ([str(day) for day in daily.days], lake.one("from m.top")) == (["2024-01-03"], 7)
    assert take_calls(lake) == []

    project({"models/daily.sql": "{{ oops"})
    assert "daily.sql" in lake.fails("run")
    assert lake.one("select sum(v) from main.daily") == 7
    assert not json.loads(lake.ok("status", "--format", "json").out)["ok"]
