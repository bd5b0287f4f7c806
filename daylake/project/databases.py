"""A table's copy in a user's SQL database."""

import hashlib

from daylake.build.exports import Destination, Export
from daylake.project.pipelines import Setup
from daylake.tables.declarations import Table


def export_to_database(setup: Setup, table: str, place: str, url: str, target: str, setting: str) -> Export:
    """`setting` names the URL in messages. The sample goes to a table of its own."""
    target += "_sample" if setup.is_sample else ""

    def connect(stored: Table) -> Destination:
        from daylake.services.warehouse import SqlWarehouse

        return SqlWarehouse(url, setting, target, stored, setup.settings.memory_mb)

    # What comes before an @ may hold a password.
    server = hashlib.sha256(url.rpartition("@")[2].partition("?")[0].encode()).hexdigest()[:12]
    return Export(table, place, target, connect, server)
