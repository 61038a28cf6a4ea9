"""Manage mode: the ledger's owner and the writes that it justifies."""
