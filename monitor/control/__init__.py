"""Observations in, actions out: what the master and the simulator both decide with."""
