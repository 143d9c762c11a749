"""From the agents' reports to one snapshot of the cluster."""
