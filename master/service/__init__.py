"""The master as a server: its parts joined up, its status, metrics and dashboard."""
