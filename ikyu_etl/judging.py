"""The parser of an extract's rows, which masks, types and judges them before any reaches the disk."""

import re
import time
from functools import cached_property

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from daylake import DaylakeError, Setup
from daylake.engines import open_duckdb
from daylake.ingest import (
    EARLIEST_TIME,
    Batch,
    Clues,
    Reject,
    choose_marks,
    clean_ids,
    find_latest_time,
    local_days,
    name_some,
    normalize_numbers,
    parse_times,
    write_text,
)
from daylake.tables import identifier, literal, render
from ikyu_etl.erasure_list import read_erased
from ikyu_etl.extracts import Extract
from ikyu_etl.landed import LANDED_USERS
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings
from ikyu_etl.statuses import interpret

_LINE = "daylake_line"


class RowJudge:
    """Turns the rows of one extract into those of its landed table, and rejects the bad ones."""

    def __init__(self, extract: Extract, setup: Setup, options: IkyuSettings, masker: Masker) -> None:
        self.extract, self.landed, self.options, self.masker = extract, extract.landed, options, masker
        self.store, self.memory_mb = setup.store, setup.settings.memory_mb

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        """It has no folder to spill into, so rows that are not yet judged stay in memory."""
        self._opened = open_duckdb(self.memory_mb, None)
        return self._opened.__enter__().connection

    def parse(self, rows: pa.Table) -> Batch:
        """Return the valid rows and the rejects. The rows of erased users are neither."""
        self.masker.erased = read_erased(self.store)
        columns = self._select_texts(rows) | {_LINE: pa.arange(0, len(rows))}
        self._connection.register("batch", self._prepare(self._connection, columns))
        judged = self._connection.sql(self._write_query()).to_arrow_table()
        bad, valid = (judged.filter(test(judged["reason"])) for test in (pc.is_valid, pc.is_null))
        rejects = [*map(Reject, bad[_LINE].to_pylist(), bad["reason"].to_pylist())]
        again_at = time.time() + 3600 if any(reason.endswith("future") for _, reason in rejects) else None
        names = self.landed.column_names
        typed = pa.record_batch({name: valid[name].combine_chunks() for name in names})
        return Batch(typed, valid[_LINE].combine_chunks(), rejects, again_at=again_at)

    def _select_texts(self, rows: pa.Table) -> dict[str, pa.Array]:
        extract, rows = self.extract, rows.rename_columns([*map(str.lower, rows.column_names)])
        if missing := [name for name in extract.columns if name not in rows.column_names]:
            raise DaylakeError(
                f"The extract of {extract.name} has no column {', '.join(missing)}. "
                f"Select it, as null if need be, in ikyu.queries.{extract.name}."
            )
        return {name: _to_text(rows[name].combine_chunks()) for name in extract.columns}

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
        rows = f"select {typed}{texts}, {_LINE} from batch"
        return f"select *, {extract.label} || {reason} as reason from ({rows})"

    def _prepare(self, connection: duckdb.DuckDBPyConnection, columns: dict[str, pa.Array]) -> pa.Table:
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
            instants = parse_times(connection, columns[name], self.options.timezone)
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


def _to_text(values: pa.Array) -> pa.Array:
    """Ids are text, and drivers and SQLite's loose columns give any type for the same value."""
    if (
        pa.types.is_binary(values.type)
        or pa.types.is_floating(values.type)
        or pa.types.is_nested(values.type)
    ):
        values = pa.array(map(write_text, values.to_pylist()), pa.string())
    text = pc.utf8_trim_whitespace(pc.replace_substring(values.cast(pa.string()), "\0", ""))
    is_absent = pc.or_(pc.equal(text, ""), pc.starts_with(text, "0000-00-00"))
    return pc.if_else(is_absent, pa.scalar(None, pa.string()), text)


def _read_money(texts: pa.Array) -> pa.Array:
    """Text may have a sign of currency and groups of digits, such as $1,234.50."""
    if not pc.match_substring_regex(texts, r"[^\d.eE+-]").true_count:
        return texts
    marks = choose_marks([{"price": texts}], Clues(",", custom="."), "ikyu.queries")
    return normalize_numbers(texts, marks.get("price", "."))[0]


def _quote(status: str) -> str:
    """A column that was selected by mistake may hold anything."""
    return status if re.fullmatch(r"(?!(.*\d){5})[\w -]{1,30}", status) else "(some text)"
