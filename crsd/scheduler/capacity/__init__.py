"""What the cluster would survive, how much more it could take, and keeping it that way."""
