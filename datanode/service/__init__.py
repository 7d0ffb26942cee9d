"""The server: its nodes, its heartbeat, and the methods that clients and the master call."""
