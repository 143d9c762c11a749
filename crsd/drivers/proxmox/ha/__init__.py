"""Proxmox's HA manager and its rules."""
