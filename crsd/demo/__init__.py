"""The real agents and leader in one process, on simulated nodes."""
