"""Placement rules: where they come from, how they combine, and when they contradict each other."""
