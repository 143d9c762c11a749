"""The fault simulator: the production state machines in virtual time, in a world that a seed makes and breaks."""
