"""Rebuilds a lost or out-of-date catalogue from its last snapshot and the volumes."""
