import dataclasses
import os
from datetime import date

import dagster as dg
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daylake.fanout import FanOut, planning
from daylake.fanout.names import file_name, partition_key
from daylake.fanout.progress import read_progress
from daylake.fanout.running import finish_days
from daylake.fanout.store import open_store
from daylake.orchestration import retries
from daylake.orchestration.instance import find_dagster_home
from daylake.orchestration.location import range_tags
from tests.support.dagster import Daemon
from tests.support.fans import one, take_calls, three, two
from tests.support.webserver import serve, wait_for
from tests.support.workspace import PATIENCE, ROOT

DAY, NEXT = date(2024, 1, 1), date(2024, 1, 2)
DAYS = dg.DailyPartitionsDefinition("2024-01-01")


class Rig:
    def __init__(self, instance):
        self.instance, self.lists, self.closed = instance, {}, {}
        self.fan = FanOut(
            "fan", self.lists.__getitem__, [one, two, three], self.closed.__setitem__, attempts=2, workers=2
        )

    def change(self, **options):
        self.fan = dataclasses.replace(self.fan, **options)

    def run(self, *days):
        """As the command does, and then the sensor tells Dagster."""
        _, errors = finish_days(self.fan, days, afresh=False)
        tick(self, self.instance)
        return [*map(str, errors)]

    def job(self, stage, key, **options):
        job = self.fan.definitions(DAYS).resolve_job_def(f"fan_{stage}")
        return job.execute_in_process(
            instance=self.instance, partition_key=key, raise_on_error=False, **options
        )

    def partition_keys(self):
        return self.instance.get_dynamic_partitions("fan_ids")

    def statuses(self, step):
        found = self.instance.get_status_by_partition(
            dg.AssetKey(["fan", step]), self.partition_keys(), dg.DynamicPartitionsDefinition(name="fan_ids")
        )
        return {key[11:]: status and status.value[0] for key, status in found.items()}


@pytest.fixture
def rig(lake):
    with dg.DagsterInstance.from_config(str(find_dagster_home(lake.project))) as instance:
        yield Rig(instance)


def test_a_failing_id_stops_only_its_own_later_steps_and_only_it_runs_again(lake, rig):
    rig.lists[DAY] = ["a", "b", "a", "c"]
    fault = lake.write("faults/two-b", "always")
    lake.write("faults/one-c", "once")
    assert rig.run(DAY) == ["1 of 3 ids failed: b on 2024-01-01 at two: ValueError: no luck for b"]
    assert take_calls() == [
        "one a",
        "one b",
        "one c",
        "one c",
        "three a",
        "three c",
        "two a",
        "two b",
        "two b",
        "two c",
    ]
    assert (rig.statuses("one"), rig.statuses("two")) == (
        {"a": "M", "b": "M", "c": "M"},
        {"a": "M", "b": "F", "c": "M"},
    )
    (observed,) = rig.instance.fetch_observations(dg.AssetKey(["fan", "two"]), 5).records
    assert observed.partition_key.endswith("_b") and "no luck for b" in observed.asset_observation.description
    (failure,) = rig.job("close", str(DAY)).get_step_failure_events()
    assert (
        "1 of the 3 ids of 2024-01-01 have not succeeded: b (two" in failure.step_failure_data.error.message
    )
    assert rig.closed == {}
    fault.unlink()
    assert rig.run() == []
    assert take_calls() == ["three b", "two b"]
    assert (rig.statuses("three"), list(rig.closed[DAY])) == ({"a": "M", "b": "M", "c": "M"}, ["a", "b", "c"])


@pytest.mark.slow
def test_an_id_that_hangs_or_kills_its_worker_fails_alone(lake, rig):
    rig.change(timeout_seconds=20, attempts=1)
    rig.lists[DAY] = list("abcd")
    lake.write("faults/two-a", "hang")
    lake.write("faults/three-b", "crash")
    (problem,) = rig.run(DAY)
    assert (
        "a on 2024-01-01 at two: it took longer than 20 s" in problem
        and "at three: its worker process died with exit code 7" in problem
    )
    assert rig.statuses("three") == {"a": "F", "b": "F", "c": "M", "d": "M"}


def test_changed_data_or_code_makes_ids_stale_and_dropped_ids_lose_their_keys(rig):
    rig.lists[DAY] = pd.DataFrame({"id": ["a", "b", "a", "c"], "n": [1, 2, 3, 4]})
    rig.run(DAY)
    take_calls()
    rig.lists[DAY] = pd.DataFrame({"id": ["d", "a", "a", "b"], "n": [9, 1, 3, 5]})
    assert rig.run(DAY) == []
    assert {call[-1] for call in take_calls()} == {"b", "d"}
    assert {id: frame["n"].tolist() for id, frame in rig.closed[DAY].items()} == {
        "a": [1, 3],
        "b": [5],
        "d": [9],
    }
    assert [key[11:] for key in rig.partition_keys()] == ["a", "b", "d"]
    rig.change(version="2")
    rig.run(DAY)
    assert len(take_calls()) == 9


def test_one_id_can_be_run_again_alone_from_any_step(rig):
    rig.lists[DAY] = ["a", "b"]
    rig.run(DAY)
    take_calls()
    assert rig.job("steps", "2024-01-01_b").success
    assert take_calls() == ["one b", "three b", "two b"]
    assert rig.job("steps", "2024-01-01_a", asset_selection=[dg.AssetKey(["fan", "three"])]).success
    assert take_calls() == ["three a"]


def test_an_empty_list_closes_and_a_failed_listing_does_not(rig):
    rig.lists[DAY] = []
    assert rig.run(DAY) == []
    assert "KeyError" in rig.run(NEXT)[0]
    rig.lists[NEXT] = None
    assert "must return ids" in rig.run(NEXT)[0]
    assert rig.closed == {DAY: {}}


def test_ids_are_data(lake, rig):
    ids = [
        "007",
        "7",
        "BRK.B",
        "a/b",
        "../x",
        "..",
        "a|b",
        "a...b",
        "a%7Cb",
        "Case",
        "case",
        "月見荘",
        "a,[b]",
        " a ",
        "x" * 999,
    ]
    rig.lists[DAY] = ids
    assert rig.run(DAY) == []
    assert len(rig.partition_keys()) == len(ids) and {"2024-01-01_BRK.B", "2024-01-01_月見荘"} <= set(
        rig.partition_keys()
    )
    assert sorted(path.read_text() for path in (lake.home / "fan" / "2024-01-01").iterdir()) == sorted(ids)


@given(st.text(min_size=1), st.text(min_size=1))
def test_different_ids_have_different_safe_names(id, other):
    key = partition_key(DAY, id)
    assert not set(key) & set("|,[]/\n") and "..." not in key and not set(file_name(id)) & set("/\\.\0")
    assert id == other or (
        key != partition_key(DAY, other) and file_name(id).lower() != file_name(other).lower()
    )


def test_old_keys_are_pruned_while_results_stay_and_the_day_can_come_back(rig):
    rig.change(kept_keys=3)
    rig.lists |= {DAY: ["a", "b"], NEXT: ["a", "b"]}
    assert rig.run(DAY, NEXT) == []
    assert len(take_calls()) == 12 and len(rig.partition_keys()) == 2 and set(rig.closed) == {DAY, NEXT}
    for day in (NEXT, DAY):
        rig.run(day)
        assert (rig.partition_keys(), take_calls()) == ([f"{day}_a", f"{day}_b"], [])
    rig.lists[DAY] = list("abcd")
    assert "4 ids, and the limit is 3" in rig.run(DAY)[0]


@given(st.sets(st.integers(0, 99)))
def test_a_few_ranges_cover_the_wanted_keys_and_exactly_those_where_they_can(wanted):
    ranges = planning.choose_ranges([*map(str, range(100))], set(map(str, wanted)))
    covered = [at for first, last in ranges for at in range(int(first), int(last) + 1)]
    assert len(ranges) <= planning.MAX_RANGES and wanted <= set(covered) and len(covered) == len(set(covered))
    assert len(wanted) > planning.MAX_RANGES or set(covered) == wanted


def test_a_sensor_retries_a_bounded_number_of_times_until_the_work_changes():
    cursor, requested = None, []
    for now in range(0, 100_000, 100):
        due, cursor = retries.choose_due({"day": "v1" if now < 99_900 else "v2"}, cursor, now)
        requested += [now] * len(due)
    assert requested == [0, 300, 2100, 99_900]


@pytest.mark.slow
def test_the_docs_example_under_the_real_daemon_reruns_exactly_the_ids_that_failed(lake):
    lake.write("words.py", (ROOT / "docs" / "fan-out.md").read_text().split("```python")[1].split("```")[0])
    os.environ["DAGSTER_HOME"] = str(find_dagster_home(lake.project))
    ids, broken = [f"n{number}" for number in range(1000)], ["n17", "n500", "n998"]
    for id in set(ids) - set(broken):
        lake.write(f"texts/{id}.txt", "two words")
    with serve(lake, "dagster", "dev", "-f", "words.py") as server, dg.DagsterInstance.get() as instance:

        def list_day(listed):
            lake.write("ids/2024-01-01.txt", "\n".join(listed))
            assert (
                server.finish(
                    server.launch("words_list", {"dagster/partition": "2024-01-01"}, location="words.py")
                )
                == "SUCCESS"
            )

        def published():
            return [
                record.partition_key
                for record in instance.fetch_materializations(dg.AssetKey(["words", "publish"]), 5000).records
            ]

        list_day(ids[:5])
        wait_for(lambda: server.partitions("words.summary") == (1, 0), "the first closing")
        list_day(ids)
        wait_for(lambda: server.partitions("words.publish") == (997, 3), "the changed list")
        assert server.partitions("words.read") == (997, 3) and len(published()) == 997
        for id in broken:
            lake.write(f"texts/{id}.txt", "now three words")
        list_day(ids)
        closings = lambda: [run["status"] for run in server.runs() if run["jobName"] == "words_close"]  # noqa: E731
        wait_for(lambda: closings() == ["SUCCESS"] * 2, "the second closing")
        assert sorted(published()[:-997]) == [f"2024-01-01_{id}" for id in broken]
        assert server.partitions("words.publish") == (1000, 0)
    assert (lake.home / "words" / "2024-01-01" / f"{file_name('n17')}.txt").read_text() == "n17 has 3 words"


def test_a_bad_day_or_blank_line_spoils_no_other_and_chosen_ids_run(lake, rig):
    rig.lists[NEXT] = ["a", "  ", "b", "\t", ""]
    assert "2024-01-01: KeyError" in rig.run(DAY, NEXT)[0]
    assert list(rig.closed) == [NEXT] and len(take_calls()) == 6
    assert rig.job("steps", None, tags=range_tags(*rig.partition_keys())).success
    assert len(take_calls()) == 6


def test_new_code_leaves_closed_days_alone_and_an_old_sensor_follows_it(lake, rig):
    rig.lists.update({DAY: ["a"], NEXT: ["b"]})
    rig.run(DAY)
    old = rig.fan
    rig.change(version="mended")
    take_calls()
    assert rig.run(NEXT) == [] and take_calls() == ["one b", "three b", "two b"]
    assert read_progress(old).open == set()
    assert rig.run(DAY) == [] and take_calls() == ["one a", "three a", "two a"]


@pytest.fixture
def mended(rig):
    """A closed day, and code that has been loaded since but has not run."""
    rig.lists[DAY] = ["a"]
    rig.run(DAY)
    take_calls()
    rig.closed.clear()
    rig.change(version="mended")
    assert tick(rig, rig.instance).run_requests == []
    return rig


def show_day(rig):
    summary = rig.instance.get_status_by_partition(dg.AssetKey(["fan", "summary"]), [str(DAY)], DAYS)
    return summary[str(DAY)].value[0], rig.statuses("three")["a"], read_progress(rig.fan).stale


def test_a_day_that_other_code_closed_is_red_and_unused_until_it_runs_again(mended):
    assert show_day(mended) == ("F", "F", {DAY})
    (failure,) = mended.job("close", str(DAY)).get_step_failure_events()
    assert "The code has changed" in failure.step_failure_data.error.message and mended.closed == {}
    assert mended.run(DAY) == [] and take_calls() == ["one a", "three a", "two a"]
    assert show_day(mended) == ("M", "M", set())


def test_a_stale_days_results_can_be_kept_without_running_anything(mended):
    config = {"ops": {"fan__summary": {"config": {"keep_results": True}}}}
    assert mended.job("close", str(DAY), run_config=config).success
    assert mended.run(DAY) == take_calls() == [] and mended.closed == {}
    assert show_day(mended) == ("M", "M", set())


def tick(rig, instance):
    definitions = rig.fan.definitions(DAYS)
    with dg.build_sensor_context(instance, definitions=definitions) as context:
        return definitions.resolve_sensor_def("fan_sensor").evaluate_tick(context)


def test_scattered_days_share_their_runs_and_a_failure_reddens_no_day_between(lake, rig):
    def read_statuses(name):
        found = daemon.instance.get_status_by_partition(dg.AssetKey(["fan", name]), week, DAYS)
        return "".join(found[day].value[0] if found[day] else "-" for day in week)

    week = [f"2024-01-0{day}" for day in range(1, 8)]
    rig.lists |= {DAY: ["a"], date(2024, 1, 4): ["b"]}
    rig.change(watch=lambda: dict.fromkeys([*rig.lists, date(2024, 1, 7)], "1"))
    daemon, definitions = Daemon(lake, catches_up=False), rig.fan.definitions(DAYS)
    assert [daemon.tick("fan_sensor", definitions) for _ in range(4)] == [
        [("fan_list", "2024-01-01", "2024-01-01", False)],
        [("fan_steps", "2024-01-01_a", "2024-01-04_b", True)],
        [("fan_close", "2024-01-01", "2024-01-01", True)],
        "Waiting after a failure: list 2024-01-07.",
    ]
    assert (read_statuses("ids"), read_statuses(rig.fan.closing_name)) == ("M--M--F", "M--M---")


def test_a_new_instance_learns_the_days_and_a_later_failure_turns_the_summary_red(lake, rig):
    rig.change(attempts=1)
    rig.lists[DAY] = ["a"]
    rig.run(DAY)
    with dg.instance_for_test() as new:
        tick(rig, new)
        assert all(
            new.get_materialized_partitions(dg.AssetKey(["fan", n])) == {str(DAY)} for n in ("ids", "summary")
        )
    lake.write("faults/two-a", "always")
    assert not rig.job("steps", f"{DAY}_a").success
    tick(rig, rig.instance)
    summary = rig.instance.get_status_by_partition(dg.AssetKey(["fan", "summary"]), [str(DAY)], DAYS)
    assert summary[str(DAY)].name == "FAILED"
    runs = rig.instance.get_runs_count()
    tick(rig, rig.instance)
    assert rig.instance.get_runs_count() == runs


def test_old_results_are_pruned_and_their_day_runs_anew_when_listed(lake, rig):
    rig.change(kept_keys=2, kept_results=2)
    rig.lists.update({DAY: ["a", "gone"], NEXT: ["b", "c"]})
    assert rig.run(DAY) == rig.run(NEXT) == []
    with open_store(rig.fan) as store:
        assert {key[11:] for (key,) in store.connection.execute("select key from results")} == {"b", "c"}
    assert read_progress(rig.fan).open == set() and not rig.job("close", str(DAY)).success
    rig.lists[DAY] = ["a"]
    take_calls()
    assert rig.run(DAY) == [] and len(take_calls()) == 3 and list(rig.closed[DAY]) == ["a"]


def test_workers_end_with_their_parent(lake):
    script = """
import datetime, daylake.fanout as f, daylake.fanout.store as s, daylake.fanout.workers as w, tests.support.fans as t
fan, day = f.FanOut("fan", list, [t.one]), datetime.date(2024, 1, 1)
with s.open_store(fan) as store:
    store.record_listing(day, {"a": b"null"}, "", False)
    list(w.run_ids(fan, store, list(store.read_entries("day", [day])), 1))
"""
    lake.write("faults/one-a", "hang")
    parent = lake.spawn("python", "-c", script)
    wait_for((lake.folder / "calls").exists, "the worker")
    workers = psutil.Process(parent.pid).children()
    parent.kill()
    parent.communicate(timeout=PATIENCE)
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in workers), "their end")
    assert workers
