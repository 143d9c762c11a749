"""What the leader gives to the archive, and asks of it."""
