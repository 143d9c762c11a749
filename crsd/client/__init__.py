"""The way to the leader: a typed function for each question and order."""
