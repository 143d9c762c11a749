"""Finding a target, making room on one, and ordering moves."""
