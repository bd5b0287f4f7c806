"""Computing a Python table on a cluster's executors, a range of days on each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.storage.staging import Cluster
from daylake.storage.transaction import Transaction
from daylake.tables.declarations import Compute, TableFiles


def compute_on(
    cluster: Cluster, transaction: Transaction, batches: Sequence[Mapping[str, TableFiles]]
) -> list[TableFiles]:
    """Run the table's Python function on the cluster for each batch of inputs, and return each one's rows."""
    table, cache = transaction.table, transaction.base.store.cache
    assert table.compute
    tasks = [
        {name: replace(one, table=one.table.without_code) for name, one in inputs.items()}
        for inputs in batches
    ]
    parts = Pool.open(transaction, cluster).map(partial(_compute, table.compute), tasks)
    return [replace(part, table=replace(part.table, compute=table.compute), cache=cache) for part in parts]


def _compute(compute: Compute, task: Task, inputs: Mapping[str, TableFiles]) -> TableFiles:
    found = compute("", {name: task.reach(files) for name, files in inputs.items()}, task.name_file())
    columns = tuple(replace(column, type=column.type or "string") for column in found.table.columns)
    paths = (task.retype(found, replace(found.table, columns=columns)),) if found.paths else ()
    return TableFiles(found.table.without_code, paths)
