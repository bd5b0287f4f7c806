"""The environments of a store. Each is a folder on this host, with only the tables that differ."""

import shutil
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from uuid import uuid4

from daylake.storage.locks import lock
from daylake.storage.store import Store

DIFF, CHECK = "_diff", "_check"
"""The temporary environments that two commands work in. No user's environment starts with `_`."""
_FOLDER, _USED = "envs", "used"


def open_environment(production: Store, name: str) -> Store:
    """Return the environment's store. Nothing is written until it is used."""
    root = production.root / _FOLDER / name
    return Store(root, str(root), production.keep_days, production)


def list_environments(production: Store) -> dict[str, Store]:
    """Return the environments that have been used, by name."""
    folders = sorted(path.parent for path in (production.root / _FOLDER).glob(f"[!.]*/{_USED}"))
    return {folder.name: open_environment(production, folder.name) for folder in folders}


def hold(environment: Store) -> AbstractContextManager[str]:
    """Return the lock that lets only its holder write or remove the environment."""
    return lock(environment.root.parent / ".locks", environment.root.name)


def note_use(environment: Store) -> None:
    """Keep the environment from expiring for another `keep_days`."""
    environment.folder.write(_USED, b"")


def count_idle_days(environment: Store) -> float:
    """Return how many days ago a run last used the environment."""
    return (time.time() - (environment.root / _USED).stat().st_mtime) / 86_400


def discard(environment: Store, folder: Path) -> None:
    """Remove one of the environment's folders, or its root folder.

    The folder is first moved aside, so a killed process leaves it either whole or gone.
    """
    trash = environment.root.parent / f".trash-{environment.root.name}"
    trash.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        folder.rename(trash / uuid4().hex)
    shutil.rmtree(trash)


def remove_environments(production: Store, idle_days: float = 0) -> list[str]:
    """Remove the environments that have not been used for `idle_days`, and return their names.

    What killed runs have left is removed too. Neither that nor a command's temporary environment is named.
    """
    folders, removed = (production.root / _FOLDER).glob("*"), []
    for name in sorted({path.name.removeprefix(".trash-") for path in folders} - {".locks"}):
        with hold(environment := open_environment(production, name)):
            is_used = (environment.root / _USED).exists()
            if not is_used or count_idle_days(environment) >= idle_days:
                discard(environment, environment.root)
                removed += [name] if is_used and name not in (DIFF, CHECK) else []
    return removed
