"""Parity across files: which blobs share a stripe, where they lie, and when it is rewritten."""
