"""Masking, typing and judging an extract's rows as they arrive, so that memory does not grow with them."""

import logging
import re
from collections.abc import Generator
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from daylake import DaylakeError
from daylake.engines import DuckDBEngine, Task
from daylake.ingest import (
    EARLIEST_TIME,
    Clues,
    choose_marks,
    clean_ids,
    find_latest_time,
    local_days,
    name_some,
    normalize_numbers,
    parse_times,
)
from daylake.storage import select_typed
from daylake.tables import identifier, literal, render
from ikyu_etl.extracts import Extract
from ikyu_etl.fetching import stream
from ikyu_etl.landed import LANDED_USERS
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings
from ikyu_etl.statuses import interpret

log = logging.getLogger("daylake.ikyu")


class RowJudge:
    def __init__(self, extract: Extract, options: IkyuSettings, masker: Masker) -> None:
        self.extract, self.landed, self.options, self.masker = extract, extract.landed, options, masker

    def spool(
        self, task: Task, engine: DuckDBEngine, tables: Generator[pa.Table, None, None]
    ) -> tuple[int, list[str]]:
        """Return how many rows were read, and the files with the valid ones.

        The engine's table `reasons` says why each of the others was rejected.
        """
        extract, connection, count, paths = self.extract, engine.connection, 0, list[str]()
        judged, valid = (
            self._write_query(),
            select_typed(self.landed, "from judged where reason is null", None),
        )
        connection.execute("create or replace table reasons (reason varchar)")
        with closing(stream(extract, tables)) as batches:
            for batch in batches:
                if not (rows := len(batch[extract.columns[0]])):
                    continue
                connection.register("batch", self._prepare(engine, batch))
                paths.append(str(task.name_file()))
                connection.execute(f"""
                    create or replace table judged as {judged};
                    insert into reasons select reason from judged where reason is not null;
                    copy ({valid}) to {literal(paths[-1])} (write_bloom_filter false)
                """)
                count += rows
                log.info("ikyu: read %s %s", f"{count:,}", extract.name)
        return count, paths

    def _write_query(self) -> str:
        extract = self.extract
        names = self.landed.column_names
        typed = ", ".join(
            f"{extract.typed.get(name, identifier(name))} as {identifier(name)}" for name in names
        )
        texts = "".join(f", {name}_text" for name in extract.times)
        tests = " ".join(f"when {test} then {literal(reason)}" for reason, test in extract.faults.items())
        reason = render(
            f"case {tests} end", {"earliest": str(EARLIEST_TIME), "latest": str(find_latest_time())}
        )
        return f"select *, {extract.label} || {reason} as reason from (select {typed}{texts} from batch)"

    def _prepare(self, engine: DuckDBEngine, columns: dict[str, pa.Array]) -> pa.Table:
        columns = columns | {
            name: clean_ids(columns[name]) for name in ("hotel_id", "booking_id") if name in columns
        }
        if "user_id" in columns:
            columns["user_key"], erased = self.masker.hash_users(columns["user_id"])
            if self.landed.name == LANDED_USERS.name:
                columns = {name: values.filter(pc.invert(erased)) for name, values in columns.items()}
            for name in [
                c.name for c in self.landed.columns if c.personal == "sensitive" and "status" in columns
            ]:
                columns[name] = pc.if_else(erased, pa.scalar(None, pa.string()), columns[name])
        prepared = {name: values for name, values in columns.items() if name != "user_id"}
        if "status" in columns:
            prepared |= {"source_status": columns["status"], "status": self._interpret(columns["status"])}
            prepared["total_price"] = _read_money(columns["total_price"])
        for name in self.extract.times:
            instants = parse_times(engine.connection, columns[name], self.options.timezone)
            prepared |= {name: instants, f"{name}_text": columns[name]}
            prepared[f"{name}_day"] = local_days(instants, self.options.timezone)
        return pa.table(prepared)

    def _interpret(self, statuses: pa.Array) -> pa.Array:
        encoded = statuses.dictionary_encode()
        meanings = {word: interpret(word, self.options.statuses) for word in encoded.dictionary.to_pylist()}
        if unknown := sorted({_quote(word) for word, meaning in meanings.items() if not meaning}):
            raise DaylakeError(
                f"The status {name_some(unknown)} is unknown, so no booking was changed. "
                "Map it to confirmed, cancelled or pending in the setting ikyu.statuses."
            )
        return pa.array(meanings.values(), pa.string()).take(encoded.indices)


def _read_money(texts: pa.Array) -> pa.Array:
    """PostgreSQL's money comes as its locale writes it, such as $1,234.50."""
    if not pc.match_substring_regex(texts, r"[^\d.eE+-]").true_count:
        return texts
    marks = choose_marks([{"price": texts}], Clues(",", custom="."), "ikyu.queries")
    return normalize_numbers(texts, marks.get("price", "."))[0]


def _quote(status: str) -> str:
    """A column that was selected by mistake may hold anything."""
    return status if re.fullmatch(r"(?!(.*\d){5})[\w -]{1,30}", status) else "(some text)"
