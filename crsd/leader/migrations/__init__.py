"""Running a migration, and judging its outcome."""
