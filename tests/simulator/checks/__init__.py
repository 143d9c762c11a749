"""The checks. Each yields the name of what is broken and how, from the world's truth and what processes were handed.

A check passes a case over only where docs/concepts/guarantees.md states a limit.
"""
