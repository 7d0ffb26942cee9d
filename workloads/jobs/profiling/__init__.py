"""Measures job profiles from a job log and logged node readings."""
