"""The files that people write: the cluster file, scenarios and traces, in JSON, TOML and CSV."""
