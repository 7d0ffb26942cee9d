"""Names and what they hold: reads, writes, leases and keys."""
