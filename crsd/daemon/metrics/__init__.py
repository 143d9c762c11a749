"""The Prometheus metrics of both daemons."""
