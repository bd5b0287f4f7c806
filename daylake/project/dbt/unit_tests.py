"""Having dbt run a project's unit tests, on empty tables with the lake's columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from daylake.project.dbt.compiled import Compiled
from daylake.project.dbt.compiling import list_visible, open_dbt
from daylake.project.pipelines import Setup
from daylake.storage.home import write_atomically
from daylake.tables.declarations import Table
from daylake.transform.graph import LakeState


def run_dbt_tests(
    setup: Setup, compiled: Compiled, state: LakeState, views: Mapping[str, Table], names: Sequence[str]
) -> Iterator[tuple[str, str, str, str]]:
    """Yield each chosen test's file, name, status and dbt's account of a failure."""
    tests = {id: one for id, one in compiled.unit_tests.items() if not names or set(one[1:]) & set(names)}
    if not tests:
        return
    dbt = open_dbt(setup)
    with setup.store.lock("dbt"):
        visible = list_visible(state, views)
        dbt.show({name: replace(files, paths=()) for name, files in visible.items()})
        write_atomically(dbt.folder / "target" / "run_results.json", b'{"results": []}')
        failure = dbt.call("test", "--select", "test_type:unit").error
        results = {one["unique_id"]: one for one in dbt.read("run_results")["results"]}
    for id, (file, name, *_) in tests.items():
        result = results.get(id, {"status": "error", "message": failure})
        yield file, name, result["status"], result["message"] or ""
