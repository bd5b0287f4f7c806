"""The Glue job's script: daylake's converter, with Spark spreading the files over the executors."""

import argparse
import json
from pathlib import Path

from pyspark import SparkContext

from glue_flow.converter import Request, update


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--daylake_request", required=True)
    request = Request(**json.loads(parser.parse_known_args()[0].daylake_request))
    spark = SparkContext.getOrCreate()

    manifest = update(
        request,
        Path.cwd(),
        lambda work, tasks: (
            spark.parallelize(tasks, min(len(tasks), 8 * spark.defaultParallelism)).map(work).collect()
        ),
    )
    print(
        f"{request.output} has the rows of {len(manifest.entries)} "
        f"files; {len(manifest.refused)} were refused."
    )


if __name__ == "__main__":
    main()
