"""Simulated nodes, for the demo and for trying crsd without a hypervisor."""
