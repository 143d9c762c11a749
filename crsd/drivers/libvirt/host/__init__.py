"""What a libvirt host has: CPU, machine versions, networks and storage."""
