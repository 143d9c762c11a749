"""Versioned messages and their topics."""
