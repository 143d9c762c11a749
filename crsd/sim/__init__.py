"""The production state machines in virtual time: trace replay and fault injection."""
