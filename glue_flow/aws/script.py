"""The Glue job's script: daylake's converter, with Spark spreading files and pieces over the executors."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pyspark import SparkContext

from daylake.ingest import Driver
from glue_flow.request import ARGUMENT, Request

T = TypeVar("T")


def spread_over_executors(spark: SparkContext, work: Callable[[Any], T], tasks: Sequence[Any]) -> list[T]:
    """Do the tasks on Spark's executors, and return their results in order.

    Tasks are dealt out in turn, so that one file's pieces are spread even among many small files.
    """
    count = min(len(tasks), 8 * spark.defaultParallelism)
    shares = [tasks[at::count] for at in range(count)]
    results = spark.parallelize(shares, count).map(lambda share: [work(task) for task in share]).collect()
    return [results[at % count][at // count] for at in range(len(tasks))]


def main() -> None:
    """Run the conversion that the job's arguments describe, and print a summary."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument(ARGUMENT, dest="request", type=Request.decode, required=True)
    parser.add_argument("--daylake_piece_bytes", dest="piece_bytes", type=int, default=Driver.piece_bytes)
    arguments = parser.parse_known_args()[0]
    spread = partial(spread_over_executors, SparkContext.getOrCreate())
    manifest = arguments.request.update(Path.cwd(), spread, arguments.piece_bytes)
    print(
        f"{arguments.request.output} has the rows of {len(manifest.entries)} "
        f"files; {len(manifest.refused)} were refused."
    )


if __name__ == "__main__":
    main()
