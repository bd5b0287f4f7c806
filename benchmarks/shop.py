"""A shop's project of chains of five models, written for daylake, dbt and SQLMesh with the same SQL."""

from datetime import date, timedelta
from pathlib import Path

import duckdb

FIRST_DAY, DAYS, ORDERS_A_DAY = date(2024, 1, 1), 730, 2_055
CHAIN = {
    "paid": "select id, day, customer, product, cents from {orders} where product % {chains} = {number}",
    "priced": """select o.id, o.day, o.customer, p.category, o.cents * p.margin as profit
        from {paid} as o join {products} as p on p.id = o.product""",
    "daily": """select day, category, count(*) as orders, sum(profit) as profit
        from {priced} group by day, category""",
    "running": """select day, category, sum(profit) over (partition by category order by day) as profit
        from {daily}""",
    "top": """select customer, sum(profit) as profit from {priced}
        group by customer order by profit desc, customer limit 100""",
}
SOURCES = """import daylake

numbers = dict.fromkeys(["id", "customer", "product", "cents"], "bigint")
orders = daylake.file_source("orders/*.parquet", day="day", types=numbers)
products = daylake.file_source("products.csv", types={"id": "bigint", "margin": "bigint"})
"""
FILES = {"orders": "read_parquet('orders/*.parquet')", "products": "read_csv('products.csv')"}


def write_orders(folder: Path, first: int, days: int, seed: int, orders_a_day: int = ORDERS_A_DAY) -> None:
    """One file with the orders of these days, which count from the first."""
    (folder / "orders").mkdir(parents=True, exist_ok=True)
    duckdb.sql(f"""
        copy (
            select i as id, date '{FIRST_DAY}' + (i // {orders_a_day})::int as day,
                (hash(i, {seed}, 1) % 50000)::bigint as customer,
                (hash(i, {seed}, 2) % 1000)::bigint as product,
                (hash(i, {seed}, 3) % 20000)::bigint as cents
            from range({first * orders_a_day}, {(first + days) * orders_a_day}) as t (i)
        ) to '{folder}/orders/{FIRST_DAY + timedelta(first)}.parquet'
    """)


def write_data(folder: Path, seed: int, orders_a_day: int = ORDERS_A_DAY) -> None:
    write_orders(folder, 0, DAYS, seed, orders_a_day)
    products = (f"{id},kind {id // 125},{1 + (id + seed) % 7}\n" for id in range(1000))
    (folder / "products.csv").write_text("id,category,margin\n" + "".join(products))


def write_models(folder: Path, tool: str, chains: int = 20) -> None:
    """The peers read the files in place through views, which is their quickest form."""
    models = folder / "models" / "shop"
    models.mkdir(parents=True)
    refer = "{{{{ ref('{}') }}}}".format if tool == "dbt" else "shop.{}".format
    queries = {name: f"select * from {files}" for name, files in FILES.items() if tool != "daylake"}
    for number in range(chains):
        names = {step: refer(f"{step}_{number}") for step in CHAIN} | {name: refer(name) for name in FILES}
        for step, sql in CHAIN.items():
            queries[f"{step}_{number}"] = sql.format(chains=chains, number=number, **names)
    for name, sql in queries.items():
        headers = {
            "dbt": f"{{{{ config(materialized='{'view' if name in FILES else 'table'}') }}}}\n",
            "sqlmesh": f"MODEL (name shop.{name}, kind {'VIEW' if name in FILES else 'FULL'});\n",
        }
        (models / f"{name}.sql").write_text(headers.get(tool, "") + sql + "\n")
    if tool == "daylake":
        (models / "sources.py").write_text(SOURCES)
