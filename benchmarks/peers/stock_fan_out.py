"""Three empty steps with a status for each id, as one ranged run on stock Dagster. Argument: the ids."""

import sys
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

KEYS = [f"id{number}" for number in range(int(sys.argv[1]))]
IDS = dg.DynamicPartitionsDefinition(name="ids")
SPECS = [dg.AssetSpec(name, partitions_def=IDS, skippable=True) for name in ("one", "two", "three")]


@dg.multi_asset(specs=SPECS, backfill_policy=dg.BackfillPolicy.single_run())
def steps(context: dg.AssetExecutionContext) -> Iterator[dg.AssetMaterialization]:
    for key in context.partition_keys:
        for spec in SPECS:
            yield dg.AssetMaterialization(spec.key, partition=key)


Path("dagster.yaml").write_text("telemetry: {enabled: false}\npython_logs: {python_log_level: INFO}\n")
with dg.DagsterInstance.from_config(str(Path.cwd())) as instance:
    instance.add_dynamic_partitions("ids", KEYS)
    tags = {"dagster/asset_partition_range_start": KEYS[0], "dagster/asset_partition_range_end": KEYS[-1]}
    dg.materialize([steps], instance=instance, tags=tags)
