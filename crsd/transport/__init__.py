"""MQTT and etcd."""
