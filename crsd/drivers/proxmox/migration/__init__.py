"""Checking a migration, starting it and following it to its end."""
