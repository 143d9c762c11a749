"""Operators' questions and orders."""
