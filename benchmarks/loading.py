"""Two million rows of nested JSON and of PostgreSQL, beside dlt loading them into DuckDB."""

import random
from pathlib import Path

import duckdb
import psycopg

from benchmarks.environments import find_program
from benchmarks.measure import PEERS, Cost, daylake, measure, median, show, target
from tests.support.postgres import serve_postgres

ROWS = 2_000_000


def declare(folder: Path, call: str) -> Path:
    (folder / "models" / "shop").mkdir(parents=True)
    (folder / "models" / "shop" / "sources.py").write_text(f"import daylake\n\nrows = daylake.{call}\n")
    return folder


def compare(folder: Path, label: str, call: str, *arguments: object) -> None:
    python = find_program("dlt", "python")
    ours = show(f"daylake: {label}", median(lambda n: daylake(declare(folder / f"ours{n}", call), "run")))
    theirs = show(
        "dlt", median(lambda n: measure([python, PEERS / "dlt_load.py", *arguments], folder / f"dlt{n}"))
    )
    target(f"{label}, times as fast as dlt", theirs.seconds / ours.seconds, at_least=1.5)


def time_json(folder: Path, seed: int) -> None:
    duckdb.execute(f"""
        set enable_progress_bar = false;
        copy (
            select
                n as id,
                timestamp '2024-01-01' + to_seconds(n * 15) as "at",
                ['view', 'cart', 'buy'][1 + (h % 3)::int] as kind,
                h // 3 % 100000 as customer,
                {{'sku': 'a' || h // 7 % 5000, 'price': h // 11 % 9999 / 100}} as cart
            from (select range as n, hash(range + {seed}) as h from range({ROWS}))
        ) to '{folder / "events.jsonl"}' (format json)
    """)
    call = f'file_source("{folder}/events.jsonl", day="at", key="id")'
    compare(folder / "json", "JSON Lines", call, "json", folder / "events.jsonl")


def time_postgres(folder: Path, seed: int, url: str) -> None:
    def change(number: int) -> Cost:
        ids = random.Random(seed + number).sample(range(1, ROWS), 100)
        server.execute("update orders set status = 'refunded', updated_at = now() where id = any(%s)", [ids])
        return daylake(folder / "ours0", "run")

    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"""
            create table orders as
            select
                n as id,
                date '2024-01-01' + n / 5500 as day,
                h % 100000 as customer,
                (array['paid', 'sent', 'open'])[1 + h % 3] as status,
                (h % 99999 / 100.0)::numeric(12, 2) as amount,
                timestamptz '2024-01-01' + n * interval '15 seconds' as updated_at
            from generate_series(1, {ROWS}) as n, abs(hashint4(n + {seed}) / 2) as h;
            alter table orders add primary key (id);
            create index on orders (updated_at)
        """)
        server.execute("vacuum analyze orders")
        call = f'sql_source("{url}", "select * from orders", day="day", key="id", cursor="updated_at")'
        compare(folder, "PostgreSQL", call, "postgres", url)
        idle = show("... with nothing to do", median(lambda n: daylake(folder / "ours0", "run")))
        changed = show("... with 100 changed rows, on any day", median(change))
    target("seconds more for the 100 rows", changed.seconds - idle.seconds, at_most=1)


def run(folder: Path, seed: int) -> None:
    time_json(folder, seed)
    with serve_postgres() as url:
        time_postgres(folder / "postgres", seed, f"{url}/postgres")
