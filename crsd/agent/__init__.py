"""The agent's state machine: an event and the time go in, actions come out."""
