"""The nodes and volumes that exist now, each with a lasting id, a slot and a state."""
