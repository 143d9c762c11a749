"""The balancer of Proxmox VE: the same answers, from running sums and exact bounds."""
