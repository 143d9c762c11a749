"""Orders and their course, drawn for a terminal."""
