"""The web chat's visitors, and their conversation."""
