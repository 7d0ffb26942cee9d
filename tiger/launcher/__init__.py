"""Creates a cluster's folder, and runs its servers on this machine."""
