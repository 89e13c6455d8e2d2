"""Who may write to a route, and who may be written to: pairing and opt-outs."""
