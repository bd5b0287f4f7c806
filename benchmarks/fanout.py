"""10,000 ids through three empty steps, from listing to closing, with a status for each id and step."""

import sys
from pathlib import Path

from benchmarks.measure import measure, peer, show, target
from daylake.fanout import FanOut, Item

IDS, STOCK_IDS = 10_000, 1_000


def one(item: Item) -> None: ...
def two(item: Item) -> None: ...
def three(item: Item) -> None: ...


def run_day(number: int) -> None:
    """List a day, then launch what the sensor asks for, as the daemon would but in this process."""
    import dagster as dg

    from daylake.orchestration.instance import open_instance
    from daylake.project.loading import load_project

    fan = FanOut("empty", lambda _: range(IDS), [one, two, three])
    with open_instance(load_project()) as instance:
        definitions = fan.definitions(dg.DailyPartitionsDefinition("2024-01-01"))
        find_job = definitions.resolve_job_def
        find_job("empty_list").execute_in_process(instance=instance, partition_key=f"2024-01-{number:02}")
        while True:
            with dg.build_sensor_context(instance, definitions=definitions) as context:
                tick = definitions.resolve_sensor_def("empty_sensor").evaluate_tick(context)
            if not tick.run_requests:
                break
            for request in tick.run_requests:
                find_job(request.job_name).execute_in_process(request.run_config, instance, tags=request.tags)
        assert len(instance.get_materialized_partitions(dg.AssetKey(["empty", "three"]))) == IDS * number


def run(folder: Path, seed: int) -> None:
    days = [
        show(
            f"daylake, {IDS:,} ids beside {IDS * number:,} keys",
            measure([sys.executable, "-m", __name__, number + 1], folder),
        )
        for number in range(4)
    ]
    stock = show(
        f"stock Dagster's ranged run, {STOCK_IDS:,} ids", peer(folder / "stock", "stock_fan_out", STOCK_IDS)
    )
    target("milliseconds per id", days[0].seconds / IDS * 1000, at_most=9)
    target(
        "times as fast per id as stock Dagster",
        stock.seconds / STOCK_IDS / (days[0].seconds / IDS),
        at_least=5,
    )
    target("cost beside 30,000 keys over cost beside none", days[-1].seconds / days[0].seconds, at_most=1.2)
    target("peak memory, GB", max(day.megabytes for day in days) / 1000, at_most=1)


if __name__ == "__main__":
    run_day(int(sys.argv[1]))
