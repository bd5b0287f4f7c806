"""A run with nothing to do, and adding one day, with one week and with three years of history."""

from datetime import timedelta
from pathlib import Path

from benchmarks.ikyu import generate
from benchmarks.measure import Cost, daylake, median, show, target
from ikyu_etl.sample import DAYS

EVENTS_A_DAY, ADDED = 2_800, 5


def time_history(folder: Path, days: int, seed: int) -> tuple[Cost, Cost]:
    """Days arrive as a new log file and a changed database.

    `ikyu.end` holds back the database's later rows.
    """
    site = generate(folder, EVENTS_A_DAY * (days + ADDED), days + ADDED, seed)
    held = [path.rename(folder / path.name) for path in sorted((folder / "site" / "logs").iterdir())[days:]]

    def run(added: int) -> Cost:
        return daylake(folder, "run", "ikyu", ikyu__end=DAYS.first + timedelta(days=days + added - 1), **site)

    def add_day(number: int) -> Cost:
        held[number].rename(folder / "site" / "logs" / held[number].name)
        (folder / "site" / "site.db").touch()
        return run(number + 1)

    show(f"{days:,} days from an empty home", run(0))
    return show("... nothing to do", median(lambda _: run(0))), show(
        "... one more day", median(add_day, ADDED)
    )


def run(folder: Path, seed: int) -> None:
    quick, short = time_history(folder / "week", 7, seed)
    idle, long = time_history(folder / "years", 1_096, seed)
    target("nothing to do after three years, over after one week", idle.seconds / quick.seconds, at_most=1.2)
    target("one more day after three years, over after one week", long.seconds / short.seconds, at_most=1.2)
