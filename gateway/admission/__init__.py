"""Checks each kind of request and enters it in the ledger."""
