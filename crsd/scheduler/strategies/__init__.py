"""The reasons to move a guest, each a function that adds moves to a draft."""
