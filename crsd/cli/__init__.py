"""Commands and their rendering."""
