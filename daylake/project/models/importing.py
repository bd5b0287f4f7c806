"""Models and audits that another tool has compiled, which must give the rows that they give there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from daylake.errors import DaylakeError
from daylake.project.models.analyses import Analyses
from daylake.project.models.audits import AuditFile, declare_audit
from daylake.project.models.files import Imported, Model
from daylake.project.models.views import Read, see_through
from daylake.tables.declarations import Input, Table
from daylake.tables.sql import identifier, restore_types, select_nothing
from daylake.tables.views import list_stored_inputs


@dataclass(frozen=True)
class Importer:
    """Declares such SQL. It runs in UTC, and sees each column with the type that its own SQL gave it."""

    analyses: Analyses
    read: Read
    is_built: Callable[[Table], bool]

    def declare(self, name: str, model: Model) -> Table:
        """Return the model's table. It has no columns while its SQL waits for an input."""
        known, text = model.imported, str(model.declared)
        assert known
        parents = self.read(sorted({*known.parents, *known.looked_at}))
        through = tuple(one.name for one in parents.values() if one.is_view)
        if self._is_waiting(known, parents):
            table = Table(name, known.description, (), files_by="month", model_file=model.file)
            inputs = list_stored_inputs(map(Input.whole, parents), parents)
            is_view = text.startswith("-- kind: view")
            return replace(table, sql=select_nothing(table), inputs=inputs, through=through, is_view=is_view)
        sql, read = self._prepare(model, known)
        zone = "UTC" if any(one.timezone for one in read.values()) else None
        # A column of dates is the day only where that is proved to be an input's, and so is never null.
        undated = f"-- day: none\n{sql}"
        has_days = any(one.day for one in read.values())
        table = self.analyses.declare_model(name, model.file, sql if has_days else undated, read, zone)
        if table.day and table.is_whole:
            table = self.analyses.declare_model(name, model.file, undated, read, zone)
        columns = [
            replace(c, description=known.notes.get(c.name.lower()) or c.description) for c in table.columns
        ]
        table = replace(table, description=known.description, columns=tuple(columns), through=through)
        return replace(table, recomputed="daily") if known.is_daily else table

    def add_audit(self, table: Table, model: Model) -> Table:
        """Return the table with this audit, unless its SQL waits for an input."""
        known = model.imported
        assert known
        if not table.is_built or table.is_view:
            raise DaylakeError(f"{table.name} is not built by daylake, so nothing runs this test")
        parents = self.read(sorted({*known.parents, *known.looked_at}))
        # A test's macros may look at the rows of the very table that waits for the test.
        if self._is_waiting(replace(known, looked_at=()), parents):
            return table
        sql, read = self._prepare(model, known)
        columns = self.analyses.describe_audit(model.file, sql, read)
        audit = declare_audit(AuditFile(model.file, sql, list(read)), table, columns, self.analyses)
        unread = [one for one in map(Input.whole, audit.reads) if one not in table.inputs]
        audits = (*table.audits, replace(audit, description=known.description))
        return replace(table, audits=audits, inputs=(*table.inputs, *unread))

    def _is_waiting(self, known: Imported, parents: Mapping[str, Table]) -> bool:
        """Return whether the SQL waits for an input. Raise if it failed to compile though it had them all."""
        if not all(one.columns for one in parents.values()):
            return True
        if not all(self.is_built(parents[name]) for name in known.looked_at):
            return True
        if known.error:
            raise DaylakeError(known.error)
        return not known.has_sql

    def _prepare(self, model: Model, known: Imported) -> tuple[str, Mapping[str, Table]]:
        """Return the SQL over stored tables alone, and those tables."""
        sql = str(model.declared)
        named = self.read(sorted({*self.analyses.list_reads(model.file, sql), *known.looked_at}))
        narrow = {
            name: restore_types(one, ".".join(map(identifier, name.split("."))))
            for name, one in named.items()
            if not one.is_view and any(column.native for column in one.columns)
        }
        sql = self.analyses.inline_views(sql, narrow) if narrow else sql
        return see_through(sql, named, "UTC", self.analyses, self.read)
