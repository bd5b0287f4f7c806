"""Delta tables and their ledgers, transactions, small state, locks and maintenance."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.storage.folders import fetch_files, open_folder
    from daylake.storage.home import write_atomically
    from daylake.storage.ledger import Ledger
    from daylake.storage.locks import lock
    from daylake.storage.migrations import list_old_spellings, upgrade_log_notes, upgrade_price_notes
    from daylake.storage.snapshots import PeriodFiles, open_snapshot
    from daylake.storage.staging import PERIOD, Cluster, Engine, StageRequest
    from daylake.storage.store import Store
    from daylake.storage.transaction import Transaction, open_transaction, select_typed
else:
    __getattr__ = export_lazily(__name__)
