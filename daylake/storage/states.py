"""Listing the records of one kind of state, also those whose table or export has gone."""

from daylake.storage.store import S, Store


def list_states(store: Store, kind: type[S]) -> dict[str, S]:
    """Return each record by a name under which it can be written again or deleted."""
    paths = store.folder.scan(f"state/{kind.KIND}")
    names = (path.rpartition("/")[2].removesuffix(".json") for path in paths)
    return {name: found for name in names if (found := store.read_state(kind, name))}
