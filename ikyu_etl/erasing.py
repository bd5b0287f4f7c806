"""`daylake erase`: removing one person for good, and the receipt."""

from typing import TYPE_CHECKING

from daylake import upkeep
from daylake.build import Build
from daylake.errors import DaylakeError
from daylake.home import prepare
from daylake.query import connect
from daylake.sql import literal
from ikyu_etl.erasures import add_erased, purge
from ikyu_etl.masking import Masker, load_key

if TYPE_CHECKING:
    from ikyu_etl.pipeline import Ikyu


def _count_rows(ikyu: "Ikyu", key: str) -> dict[str, int]:
    tables = {
        table.name: ikyu.rows(table) for table in ikyu.stored_tables if "user_key" in table.column_names
    }
    with connect(tables, ikyu.settings.memory_mb) as connection:
        person = f"user_key = {literal(key)}"
        counts = {name: len(connection.sql(f"from {name} where {person}")) for name in tables}
    return {name: count for name, count in counts.items() if count}


def erase(ikyu: "Ikyu", user_id: str) -> list[str]:
    """Safe to run again. It opens no source, so it works while they are down."""
    prepare(ikyu.settings.home)
    store = ikyu.store
    key = Masker(load_key(store, ikyu.source_options), ikyu.options).digest(
        f"user:{user_id.strip()}".encode()
    )
    before = _count_rows(ikyu, key)
    add_erased(store, key)
    for table in ikyu.landed:
        purge(store, table, ikyu.settings.memory_mb)
    outstanding = ikyu.find_outstanding(missing=False)
    problems = Build(ikyu, offline=True).run(outstanding.clear + outstanding.held_up, force=False)
    files = sum(upkeep.vacuum(store, table, keep_hours=0) for table in ikyu.stored_tables)
    upkeep.trim_cache(store, keep_hours=0)
    if left := _count_rows(ikyu, key):
        problems.append(
            f"The key is still in {', '.join(left)}, on days that "
            "failed or lie outside ikyu.start and ikyu.end."
        )
    if problems:
        raise DaylakeError(f"The erasure is not finished; mend this and run it again. {' '.join(problems)}")
    copies = [destination.name for table in ikyu.built for destination in ikyu.destinations(table)]
    return [
        "Removed the person's key and attributes from:"
        if before
        else "No row had this id. Check its spelling.",
        *(f"  {name}: {count:,} rows" for name, count in before.items()),
        *(f"  the copy {name}" for name in copies),
        f"  {files:,} files of older versions",
        "The id is on the erasure list, so no later run brings it back. Previews and reports never held it.",
        "What remains:",
        "  their bookings, as revenue with no user and no session",
        "  their page views, with no user, under hashed visitor and address keys",
        "  the source database and log files, backups, and any Glue input or output",
        *(["  the warehouses' own history and backups"] if copies else []),
    ]
