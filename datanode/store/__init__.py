"""One volume: its index, and how copies are written, read, compacted and scrubbed."""
