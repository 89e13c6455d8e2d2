"""Telling the team what needs it: event webhooks, and the team's chat with its answers."""
