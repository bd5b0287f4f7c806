"""A table's copy in a user's SQL database."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from daylake.errors import DaylakeError
from daylake.project.pipelines import Setup
from daylake.tables.declarations import Table, schema_of
from daylake.transform.exports import Copy, Export, name_server

POSTGRES_NAME_BYTES = 63
"""PostgreSQL cuts a longer name off without an error."""
_DEFAULT_SCHEMAS = {"postgres": "public", "postgresql": "public", "mssql": "dbo", "sqlite": "main"}


def require_own_targets(exports: Iterable[Export]) -> None:
    """Raise if two exports would write to one table of a database, as that database reads their names."""
    owners: dict[tuple[str, str, bytes], Export] = {}
    for export in exports:
        if not export.database:
            continue
        kind = re.split("[+:]", export.database[0])[0]
        schema, _, short = export.target.lower().rpartition(".")
        limit = POSTGRES_NAME_BYTES if kind.startswith("postgres") else None
        for name in (short, f"{short}_loaded_days"):
            key = (export.server, schema or _DEFAULT_SCHEMAS.get(kind, ""), name.encode()[:limit])
            if (other := owners.setdefault(key, export)) is not export:
                raise DaylakeError(
                    f"The exports of {other.table} ({other.place}) and {export.table} ({export.place}) would "
                    f"both write to the table {key[2].decode(errors='ignore')} of one database. "
                    "Rename one of the tables, or export it with another `into`."
                )


def empty_copy(setup: Setup, exports: Iterable[Export], copy: Copy, shipped: Table | None) -> bool:
    """Delete the rows of a former copy. Return False if no setting leads to them any more."""
    from daylake.services.warehouse import SqlWarehouse

    databases = [
        (options.url.get_secret_value(), f"exports.{place}.url")
        for place, options in setup.settings.exports.items()
    ]
    databases += [export.database for export in exports if export.database]
    # Only a target whose name the user chose can hold rows of their own.
    is_chosen = bool(shipped and shipped.day) and not copy.target.endswith(copy.table.replace(".", "_"))
    table, memory_mb = shipped or Table(copy.table, "", ()), setup.settings.memory_mb
    for url, setting in databases:
        if name_server(url) == copy.server:
            return SqlWarehouse(url, setting, copy.target, table, memory_mb, is_chosen).empty()
    return False


def list_configured(setup: Setup, tables: Collection[str], broken: Collection[str]) -> list[Export]:
    """Return the exports that the setting `exports` asks for. `schema.table` goes to `schema_table`."""
    exports, suspect = [], {schema_of(name) for name in broken}
    for place, options in () if setup.is_sample else setup.settings.exports.items():
        for name in dict.fromkeys(map(str.lower, options.tables)):
            if name in tables:
                target = ".".join(filter(None, [options.into, name.replace(".", "_")]))
                url, setting = options.url.get_secret_value(), f"exports.{place}.url"
                exports.append(setup.export_to_database(name, place, url, target, setting, is_chosen=False))
            elif schema_of(name) not in suspect:
                close = "".join(f" Did you mean {one}?" for one in get_close_matches(name, tables, n=1))
                raise DaylakeError(
                    f"The setting exports.{place}.tables names {name}, which is no table.{close}"
                )
    return exports
