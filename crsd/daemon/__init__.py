"""The agent and leader processes: storage, metrics, signals and systemd."""
