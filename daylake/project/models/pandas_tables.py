"""A function from DataFrames to a DataFrame as a table. Its columns are known once it has run."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from daylake.errors import DaylakeError, QuotingError, explain_exception
from daylake.project.models.columns import DAY_NAMES, find_column, inherit
from daylake.project.models.decorator import PandasTable
from daylake.project.models.files import Model
from daylake.tables.declarations import DAY_TYPES, Column, Input, Origin, Table, TableFiles
from daylake.tables.sql import split_tokens
from daylake.tables.views import list_stored_inputs


@dataclass(frozen=True)
class PandasModel:
    """A pandas table together with its resolved inputs, from which its declaration is made."""

    name: str
    model: Model
    declared: PandasTable
    inputs: Mapping[str, Table]
    memory_mb: int
    timezone: str | None

    def declare_as_stored(self, stored: Table | None) -> Table:
        """Return the table's declaration, with the columns that it is stored with.

        Before its first build it has no columns, and its day is guessed unless it is declared.
        """
        if stored:
            return self._declare(stored.columns, self.declared.day or stored.day)
        key, read = self.declared.key, [self.inputs[one.table].day for one in self.declared.inputs.values()]
        has_windows = any(not one.is_whole for one in self.declared.inputs.values())
        likely = [*key, *(read if has_windows or not key else ())]
        return self._declare(
            (), self.declared.day or next((name for name in likely if name in DAY_NAMES), None)
        )

    def _declare(self, columns: Sequence[Column], day: str | None) -> Table:
        windows = dict.fromkeys(self.declared.inputs.values())
        read = tuple(one if day and self.inputs[one.table].day else Input.whole(one.table) for one in windows)
        by_day = any(not one.is_whole and self.inputs[one.table].files_by == "day" for one in read)
        lineage = {column.name: self._trace(column.name) for column in columns}
        read, views = list_stored_inputs(read, self.inputs), [v for v in self.inputs.values() if v.is_view]
        is_steady = any(not one.is_whole for one in read) and not any(view.recomputed for view in views)
        table = Table(
            self.name,
            inspect.getdoc(self.declared.function) or "",
            tuple(
                replace(inherit(c, lineage[c.name], lineage[c.name], self.inputs), required=c.name == day)
                for c in columns
            ),
            day,
            self.declared.key,
            "day" if by_day else "month",
            inputs=read,
            compute=self._compute,
            version=self.model.code + "".join(repr((split_tokens(v.sql), v.timezone)) for v in views),
            model_file=self.model.file,
            lineage={name: self._trace_views(origins) for name, origins in lineage.items()},
            through=tuple(view.name for view in views),
            timezone=self.timezone,
            # Python can read the clock, a file or a service, and no check of a window would notice here.
            recomputed=None if is_steady else "daily" if read else "always",
        )
        origins = [self.inputs[name].pick(column)[0] for name, column in lineage.get(day or "", ())]
        if any(one.personal and (one.type in DAY_TYPES or one.name == day) for one in origins):
            raise DaylakeError(f"its day {day} may be personal; read a table without such dates")
        return table

    def _trace(self, column: str) -> tuple[Origin, ...]:
        """Return the input columns that a column may come from: those of its name, or else all of them."""
        origins = [(name, other) for name, table in self.inputs.items() for other in table.column_names]
        return tuple([origin for origin in origins if origin[1] == column] or origins)

    def _trace_views(self, origins: Sequence[Origin]) -> tuple[Origin, ...]:
        found: list[Origin] = []
        for name, column in origins:
            table = self.inputs[name]
            found += (table.lineage or {})[column] if table.is_view else [(name, column)]
        return tuple(dict.fromkeys(found))

    def _compute(self, sql: str, inputs: Mapping[str, TableFiles], path: Path) -> TableFiles:
        import pyarrow.parquet

        from daylake.engines.frames import read_frame

        declared = self.declared
        views = {name: TableFiles(one, (), inputs=inputs) for name, one in self.inputs.items() if one.is_view}
        frames = {
            name: read_frame(views.get(one.table) or inputs[one.table], self.memory_mb, self.timezone)
            for name, one in declared.inputs.items()
        }
        # Days with no input rows have none either. Few functions are written for empty frames.
        if all(frame.empty for frame in frames.values()) and any(
            one.days is not None for one in inputs.values()
        ):
            return TableFiles(self._declare((), None), ())
        try:
            table, rows = self._type(declared.function(**frames))
        except Exception as error:
            cause, quote = explain_exception(error, Path(declared.function.__code__.co_filename))
            raise QuotingError(f"{self.name} failed. {self.model.file}: {cause}", quote) from None
        if not len(rows):
            return TableFiles(table, ())
        pyarrow.parquet.write_table(rows, path, coerce_timestamps="us", allow_truncated_timestamps=True)
        return TableFiles(table, (str(path),))

    def _type(self, frame: object) -> tuple[Table, Any]:
        from daylake.engines.frames import describe_schema, to_arrow

        days, kinds = ([self.declared.day], DAY_TYPES) if self.declared.day else (DAY_NAMES, ["date"])
        dates = [c.name for table in self.inputs.values() for c in table.columns if c.type == "date"]
        rows = to_arrow(frame, {*days, *dates}, self.timezone)
        columns = describe_schema(rows.schema)
        if len(rows):
            for part in self.declared.key:
                find_column(columns, part, "key")
            if self.declared.day and find_column(columns, self.declared.day, "day").type not in kinds:
                raise DaylakeError(f"its day {self.declared.day} holds other values than dates or timestamps")
        day = next((name for name in days for c in columns if c.name == name and c.type in kinds), None)
        return self._declare(columns, day), rows
