"""Replays recorded load against the leader's own balancer, in virtual time."""
