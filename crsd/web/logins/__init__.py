"""Who is asking: tokens, Proxmox VE accounts, and their sessions."""
