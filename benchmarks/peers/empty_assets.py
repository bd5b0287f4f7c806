"""One ranged run of empty assets. Arguments: how many have days, how many have none, and the days.

It has daylake's quicker event log, and stores its events in batches. It writes the seconds of the run alone,
without starting Dagster, to the file `seconds`.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import dagster as dg

import daylake

DAILY, WHOLE, LENGTH = map(int, sys.argv[1:])
FIRST = date(2010, 1, 1)
DAYS = dg.DailyPartitionsDefinition(start_date=str(FIRST))
SPECS = [dg.AssetSpec(f"t{n}", partitions_def=DAYS if n < DAILY else None) for n in range(DAILY + WHOLE)]


@dg.multi_asset(specs=SPECS, backfill_policy=dg.BackfillPolicy.single_run(), can_subset=True)
def tables() -> Iterator[dg.MaterializeResult]:
    for spec in SPECS:
        yield dg.MaterializeResult(asset_key=spec.key)


os.environ["DAGSTER_EVENT_BATCH_SIZE"] = "1000"
shutil.copy(Path(daylake.__file__).parent / "orchestration" / "dagster.yaml", ".")
with dg.DagsterInstance.from_config(str(Path.cwd())) as instance:
    ends = {"start": FIRST, "end": FIRST + timedelta(LENGTH - 1)}
    tags = {f"dagster/asset_partition_range_{end}": str(day) for end, day in ends.items()}
    started = time.perf_counter()
    dg.materialize([tables], instance=instance, tags=tags)
    Path("seconds").write_text(str(time.perf_counter() - started))
