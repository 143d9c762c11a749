"""`crsd setup` and `crsd node`: what each node should have, what it has, and the steps from one to the other."""
