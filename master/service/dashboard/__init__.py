"""The master's web page: the cluster now, and its history."""

from master.service.dashboard.server import Dashboard, EventLog, standby_routes

__all__ = ["Dashboard", "EventLog", "standby_routes"]
