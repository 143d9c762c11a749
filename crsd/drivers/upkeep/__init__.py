"""What a roll has a node do, whatever its hypervisor."""
