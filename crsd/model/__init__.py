"""Nodes, guests, rules, moves, units and the cluster file."""
