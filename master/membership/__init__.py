"""Which nodes and volumes exist, how they are, and the room around them."""
