"""Keeps stripes: codes what is due, rewrites what is dead, and converts between widths."""
