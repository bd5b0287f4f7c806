"""One more day of the 100 models in their dbt form, built by daylake and by `dbt run`."""

import shutil
from pathlib import Path

from benchmarks import shop
from benchmarks.environments import find_program
from benchmarks.measure import Cost, daylake, measure, median, show, target
from benchmarks.project import CHAINS, SETTINGS
from benchmarks.stocks import COMMANDS

SOURCES = "sources: [{name: shop, tables: [{name: orders}, {name: products}]}]"


def run(folder: Path, seed: int) -> None:
    ours, theirs, program = folder / "daylake", folder / "dbt", find_program("dbt", "dbt")
    shop.write_models(theirs, "dbt", CHAINS)
    for name, text in SETTINGS["dbt"].items():
        (theirs / name).write_text(text.replace("THREADS", "2"))
    # Only the two views of the files differ: here they read daylake's sources.
    models = shutil.copytree(theirs, ours / "project") / "models" / "shop"
    (models / "sources.yml").write_text(SOURCES)
    for name in shop.FILES:
        (models / f"{name}.sql").write_text(f"select * from {{{{ source('shop', '{name}') }}}}")
    (ours / "models" / "shop").mkdir(parents=True)
    (ours / "models" / "shop" / "sources.py").write_text(shop.SOURCES)
    (ours / "daylake.toml").write_text(f'[dbt]\nproject = "project"\nprogram = "{program}"')

    def build(project: Path, added: int | None = None) -> Cost:
        if added is None:
            shop.write_data(project, seed)
        else:
            shop.write_orders(project, shop.DAYS + added, 1, seed)
        return (
            daylake(ours, "run") if project is ours else measure([program, *COMMANDS["dbt"].split()], theirs)
        )

    show("daylake: first build", build(ours))
    show("dbt: first build", build(theirs))
    day = show("daylake: one more day", median(lambda added: build(ours, added)))
    other = show("dbt: one more day", median(lambda added: build(theirs, added)))
    target("times as fast as dbt", other.seconds / day.seconds, at_least=2)
