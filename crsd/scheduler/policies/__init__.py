"""The balancing policies, and the view of the cluster that they choose from."""
