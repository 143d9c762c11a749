"""Pure planning: the usage model, history, gate, policies, drains and rule repair."""
