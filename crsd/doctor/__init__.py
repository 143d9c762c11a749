"""The checks of `crsd doctor`. None changes anything, and each says how to mend what it finds."""
