"""The parser of an extract's rows, which masks, types and judges them before any reaches the disk."""

import re
import time

import pyarrow as pa
import pyarrow.compute as pc

from daylake import DaylakeError
from daylake.engines import DuckDBEngine
from daylake.ingest import Batch, ErasureList, Reject, Texts
from daylake.tables import literal
from ikyu_etl.extracts import Extract
from ikyu_etl.landed import LANDED_USERS
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings
from ikyu_etl.statuses import interpret

_LINE = "daylake_line"


class RowJudge:
    """Turns the rows of one extract into those of its landed table, and rejects the bad ones."""

    def __init__(self, extract: Extract, options: IkyuSettings, key: bytes, erasures: ErasureList) -> None:
        self.extract, self.landed, self.options = extract, extract.landed, options
        self.key, self.erasures = key, erasures

    def parse(self, rows: pa.Table) -> Batch:
        """Return the valid rows and the rejects. The rows of erased users are neither."""
        columns = self._select_texts(rows) | {_LINE: pa.arange(0, len(rows))}
        with DuckDBEngine.share() as engine:
            engine.connection.register("batch", self._prepare(columns))
            judged = engine.connection.sql(self._write_query()).to_arrow_table()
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
        return {name: Texts.of(rows[name].combine_chunks()).values for name in extract.columns}

    def _write_query(self) -> str:
        extract = self.extract
        columns = {name: f'"{name}"' for name in self.landed.column_names} | {**extract.typed}
        typed = ", ".join(f'{sql} as "{name}"' for name, sql in columns.items())
        notes = "".join(f", {name}_text, {name}_is_early, {name}_is_future" for name in extract.times)
        tests = " ".join(f"when {test} then {literal(reason)}" for reason, test in extract.faults.items())
        rows = f"select {typed}{notes}, {_LINE} from batch"
        return f"select *, {extract.label} || case {tests} end as reason from ({rows})"

    def _prepare(self, columns: dict[str, pa.Array]) -> pa.Table:
        for name in columns.keys() & {"hotel_id", "booking_id"}:
            columns[name] = Texts(columns[name]).read_ids()
        if "user_id" in columns:
            masker = Masker(self.key, self.erasures.read())
            columns["user_key"], erased = masker.hash_users(columns["user_id"])
            if self.landed.name == LANDED_USERS.name:
                columns = {name: values.filter(pc.invert(erased)) for name, values in columns.items()}
            else:
                for name in (column.name for column in self.landed.columns if column.personal == "sensitive"):
                    columns[name] = pc.if_else(erased, pa.scalar(None, pa.string()), columns[name])
        prepared = {name: values for name, values in columns.items() if name != "user_id"}
        if "status" in columns:
            prepared |= {"source_status": columns["status"], "status": self._interpret(columns["status"])}
            prepared["total_price"] = Texts(columns["total_price"]).read_amounts("price", "ikyu.queries")
        for name in self.extract.times:
            times = Texts(columns[name]).read_times(self.options.timezone)
            prepared |= {name: times.instants, f"{name}_text": columns[name], f"{name}_day": times.days}
            prepared |= {f"{name}_is_early": times.find_early(), f"{name}_is_future": times.find_future()}
        return pa.table(prepared)

    def _interpret(self, statuses: pa.Array) -> pa.Array:
        encoded = statuses.dictionary_encode()
        meanings = {word: interpret(word, self.options.statuses) for word in encoded.dictionary.to_pylist()}
        if unknown := sorted({_quote(word) for word, meaning in meanings.items() if not meaning}):
            raise DaylakeError(
                f"The status {', '.join(unknown[:5])} is unknown, so no booking was changed. "
                "Map it to confirmed, cancelled or pending in the setting ikyu.statuses."
            )
        return pa.array(meanings.values(), pa.string()).take(encoded.indices)


def _quote(status: str) -> str:
    """Return the status if it is safe to show. A column that was selected by mistake may hold anything."""
    return status if re.fullmatch(r"(?!(.*\d){5})[\w -]{1,30}", status) else "(some text)"
