"""The bytes that a datanode stores, and its one way to a filesystem."""
