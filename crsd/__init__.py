"""A cluster resource scheduler for Proxmox VE and libvirt/KVM."""
