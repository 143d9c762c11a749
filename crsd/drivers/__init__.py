"""One driver for each kind of hypervisor."""
