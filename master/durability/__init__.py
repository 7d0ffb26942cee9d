"""What keeps files safe: moves, repair, the audit, snapshots and recovery."""
