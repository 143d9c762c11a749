"""What a roll must know of a node of Proxmox VE: its guests, HA, the quorum and Ceph."""
