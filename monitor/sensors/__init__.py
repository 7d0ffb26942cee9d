"""Readings from real hardware. A stale, absent or absurd one is unknown, never cool."""
