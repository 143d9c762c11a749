"""Nodes, guests, rules, moves and units."""
