"""Nodes, guests, rules and moves."""
