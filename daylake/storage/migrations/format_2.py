"""Upgrading from format 2, whose tables open as they are. It could not read a file that holds a year."""

import os

from daylake.storage.home import read_format, write_atomically
from daylake.storage.migrations.format_1 import upgrade_home as upgrade_format_1
from daylake.storage.store import Store


def upgrade_home(own: Store, sample: Store) -> None:
    """Bring a home of any earlier format up to date, so that earlier releases refuse it."""
    upgrade_format_1(own, sample)
    if read_format(own.root) == 2 and os.access(own.root, os.W_OK):
        write_atomically(own.root / "format", b"3\n")
