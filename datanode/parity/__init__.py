"""Computes lanes of a stripe from its other lanes, wherever their blocks come from."""
