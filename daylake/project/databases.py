"""A table's copy in a user's SQL database."""

import hashlib
from collections.abc import Collection
from difflib import get_close_matches

from daylake.build.exports import Destination, Export
from daylake.errors import DaylakeError
from daylake.project.pipelines import Setup
from daylake.tables.declarations import Table


def export_to_database(
    setup: Setup, table: str, place: str, url: str, target: str, setting: str, is_chosen: bool = True
) -> Export:
    """`setting` names the URL in messages. The sample goes to a table of its own.

    Unless the user has chosen the target's name, a table that daylake did not make is left alone.
    """
    target += "_sample" if setup.is_sample else ""

    def connect(stored: Table) -> Destination:
        from daylake.services.warehouse import SqlWarehouse

        return SqlWarehouse(url, setting, target, stored, setup.settings.memory_mb, is_chosen)

    # What comes before an @ may hold a password.
    server = hashlib.sha256(url.rpartition("@")[2].partition("?")[0].encode()).hexdigest()[:12]
    return Export(table, place, target, connect, server)


def list_configured(setup: Setup, tables: Collection[str], broken: Collection[str]) -> list[Export]:
    """Those of the setting `exports`. `schema.table` goes to `schema_table`."""
    exports, suspect = [], {name.partition(".")[0] for name in broken}
    for place, options in () if setup.is_sample else setup.settings.exports.items():
        for name in dict.fromkeys(map(str.lower, options.tables)):
            if name in tables:
                target = ".".join(filter(None, [options.into, name.replace(".", "_")]))
                url, setting = options.url.get_secret_value(), f"exports.{place}.url"
                exports.append(export_to_database(setup, name, place, url, target, setting, is_chosen=False))
            elif name.partition(".")[0] not in suspect:
                close = "".join(f" Did you mean {one}?" for one in get_close_matches(name, tables, n=1))
                raise DaylakeError(
                    f"The setting exports.{place}.tables names {name}, which is no table.{close}"
                )
    return exports
