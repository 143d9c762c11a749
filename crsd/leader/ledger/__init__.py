"""Changing the ledger, replicating it, and reading waits and budgets from it."""
