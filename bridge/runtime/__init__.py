"""What one process has: its routes, metrics, traces, sealing, and news for the others."""
