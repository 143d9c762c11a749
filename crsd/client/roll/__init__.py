"""The operator's side of a rolling update."""
