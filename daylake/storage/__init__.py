"""Delta tables and their ledgers, transactions, small state, locks and maintenance."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.storage.home import write_atomically
    from daylake.storage.migrations import upgrade_price_notes
    from daylake.storage.transaction import Transaction
else:
    __getattr__ = export_lazily(__name__)
