"""What each node should have. Touches no machine."""
