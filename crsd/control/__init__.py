"""State machines: an event and the time go in, actions come out."""
