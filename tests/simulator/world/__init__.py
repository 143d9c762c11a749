"""The simulated world: virtual time, brokers, etcd, hypervisors, the daemons' shells and an operator."""
