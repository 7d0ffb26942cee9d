"""Steers Slurm: node weights, drains, and the nodes of waiting jobs."""
