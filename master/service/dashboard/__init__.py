"""The master's web page: the cluster now, and its history."""

from master.service.dashboard.server import Dashboard, EventLog

__all__ = ["Dashboard", "EventLog"]
