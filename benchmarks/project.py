"""100 models on 1.5 million orders over 730 days, beside dbt and SQLMesh, and 1,000 models."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from benchmarks import shop
from benchmarks.environments import find_program
from benchmarks.measure import Cost, daylake, measure, median, show, target
from benchmarks.stocks import COMMANDS

CHAINS, ROUNDS, THREADS = 20, 3, (1, 2, 4)
FIRST, DAY, EDIT, IDLE = "first build", "one more day", "one edited model", "nothing to do"
TARGETS = [(FIRST, "dbt", 1.5), (FIRST, "sqlmesh", 1.5), (DAY, "dbt", 2), (EDIT, "dbt", 2), (IDLE, "dbt", 1)]
DBT_ROWS = {FIRST: "run", DAY: "run", EDIT: "run -s paid_0+", IDLE: "parse"}
SETTINGS = {
    "dbt": {
        "dbt_project.yml": "{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}",
        "profiles.yml": "shop: {outputs: {default: {type: duckdb, path: lake.duckdb, threads: THREADS}}}",
    },
    "sqlmesh": {
        "config.yaml": """
            gateways: {local: {connection: {type: duckdb, database: lake.duckdb, concurrent_tasks: THREADS}}}
            model_defaults: {dialect: duckdb}
            disable_anonymized_analytics: true
        """
    },
}


def time_rows(folder: Path, tool: str, threads: int, seed: int) -> Iterator[tuple[str, Cost]]:
    """One project through the rows in turn, so that each tool has the caches that its user would have."""
    shop.write_data(folder, seed)
    shop.write_models(folder, tool, CHAINS)
    for name, text in SETTINGS.get(tool, {}).items():
        (folder / name).write_text(text.replace("THREADS", str(threads)))

    def call(row: str) -> tuple[str, Cost]:
        if tool == "daylake":
            return row, daylake(folder, "run")
        words = COMMANDS[tool].replace(" run ", f" {DBT_ROWS[row]} ").split()
        return row, measure([find_program(tool, tool), *words], folder)

    yield call(FIRST)
    if tool != "sqlmesh":
        shop.write_orders(folder, shop.DAYS, 1, seed)
        yield call(DAY)
        model = folder / "models" / "shop" / "paid_0.sql"
        model.write_text(model.read_text().replace(" where ", " where cents >= 1000 and "))
        yield call(EDIT)
        yield call(IDLE)


def require_equal_tables(ours: Path, dbt: Path) -> None:
    with duckdb.connect(dbt / "lake.duckdb", read_only=True) as lake:
        for name in (f"{step}_{number}" for step in shop.CHAIN for number in range(CHAINS)):
            files = DeltaTable(ours / ".daylake" / "tables" / "shop" / name).file_uris()
            rows = f"from read_parquet({files}, hive_partitioning = false)"
            differing = f"({rows} except all from {name}) union all (from {name} except all {rows})"
            assert len(lake.table(name)) and not len(lake.sql(differing)), f"{name} differs from dbt's"


def time_idle(folder: Path, chains: int, seed: int) -> Cost:
    shop.write_data(folder, seed, orders_a_day=shop.ORDERS_A_DAY // 10)
    shop.write_models(folder, "daylake", chains)
    label = f"{chains * len(shop.CHAIN):,} models on a tenth of the orders"
    show(f"{label}: {FIRST}", daylake(folder, "run"))
    return show(f"{label}: {IDLE}", median(lambda _: daylake(folder, "run")))


def run(folder: Path, seed: int) -> None:
    forms = [("daylake", 0), *((tool, threads) for tool in ("dbt", "sqlmesh") for threads in THREADS)]
    costs: dict[tuple[str, str], dict[int, list[Cost]]] = defaultdict(lambda: defaultdict(list))
    for number in range(ROUNDS):
        for tool, threads in forms:
            for row, cost in time_rows(folder / f"{tool}-{threads}-{number}", tool, threads, seed):
                costs[row, tool][threads].append(cost)
    require_equal_tables(folder / "daylake-0-0", folder / f"dbt-{THREADS[0]}-0")
    best = {}
    for (row, tool), found in costs.items():
        medians = {threads: median(each.__getitem__, ROUNDS) for threads, each in found.items()}
        threads = min(medians, key=lambda threads: medians[threads].seconds)
        label = f"{tool}: {row}" + (f", at its best with {threads} of {THREADS} threads" if threads else "")
        best[row, tool] = show(label, medians[threads]).seconds
    for row, tool, least in TARGETS:
        target(f"{row}: times as fast as {tool}", best[row, tool] / best[row, "daylake"], at_least=least)
    many = time_idle(folder / "many", 10 * CHAINS, seed)
    target(f"{IDLE}: ten times the models, times as long", many.seconds / best[IDLE, "daylake"], at_most=10)
