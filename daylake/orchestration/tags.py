"""The tags that make a run cover a range of partitions."""


def range_tags(first: object, last: object) -> dict[str, str]:
    return {"dagster/asset_partition_range_start": str(first), "dagster/asset_partition_range_end": str(last)}
