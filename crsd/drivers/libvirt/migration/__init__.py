"""Migrations: the last check, the job itself, and what it leaves behind."""
