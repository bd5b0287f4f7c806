"""Delta tables and their ledgers, transactions, small state, locks and maintenance."""
