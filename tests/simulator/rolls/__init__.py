"""Seeds in which a rolling update runs through the storm: `python -m tests.simulator --rolls`."""
