"""The checks of `crsd doctor`. None changes anything, and each says how to fix what it finds."""
