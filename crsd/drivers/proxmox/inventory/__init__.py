"""What nodes offer and guests need, and so where each guest can run."""
