"""What nodes and guests use, now and over the past week."""
