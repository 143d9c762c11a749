"""The agent and leader processes: MQTT, storage, metrics and systemd."""
