"""The diff of one edited model among 100, beside SQLMesh's `plan dev` and `table_diff`."""

import shutil
from pathlib import Path

from benchmarks import shop
from benchmarks.environments import find_program
from benchmarks.measure import Cost, daylake, measure, median, show, target
from benchmarks.project import CHAINS, SETTINGS
from benchmarks.stocks import COMMANDS
from daylake.project.applying import apply
from daylake.project.loading import load_project
from daylake.project.plans import Selection, plan


def edit(folder: Path, number: int) -> None:
    model = folder / "models" / "shop" / f"paid_{number}.sql"
    model.write_text(model.read_text().replace(" where ", " where cents >= 1000 and "))


def time_ours(folder: Path, number: int) -> Cost:
    edit(folder, number)
    cost, project = daylake(folder, "diff"), load_project(folder)
    built = [event for event in apply(project, plan(project, Selection())) if getattr(event, "days", ())]
    assert built and all(event.is_adopted for event in built), "The run after the diff has computed again."
    return cost


def time_sqlmesh(folder: Path, number: int) -> Cost:
    """It compares only the edited model, where daylake also compares its readers."""
    edit(folder, number)
    program, planning = find_program("sqlmesh", "sqlmesh"), COMMANDS["sqlmesh"].split()
    planned = measure([program, "plan", "dev", *planning[1:]], folder)
    compared = measure([program, "table_diff", "prod:dev", f"shop.paid_{number}", "--on", "id"], folder)
    measure([program, *planning], folder)
    return Cost(planned.seconds + compared.seconds, max(planned.megabytes, compared.megabytes))


def run(folder: Path, seed: int) -> None:
    ours, theirs = folder / "daylake", folder / "sqlmesh"
    shop.write_data(ours, seed)
    shutil.copytree(ours, theirs)
    for project in (ours, theirs):
        shop.write_models(project, project.name, CHAINS)
    (ours / "daylake.toml").touch()
    (theirs / "config.yaml").write_text(SETTINGS["sqlmesh"]["config.yaml"].replace("THREADS", "2"))
    daylake(ours, "run")
    measure([find_program("sqlmesh", "sqlmesh"), *COMMANDS["sqlmesh"].split()], theirs)
    diff = show("daylake diff", median(lambda number: time_ours(ours, number)))
    other = show("sqlmesh plan dev and table_diff", median(lambda number: time_sqlmesh(theirs, number)))
    target("times as fast as SQLMesh", other.seconds / diff.seconds, at_least=2)
