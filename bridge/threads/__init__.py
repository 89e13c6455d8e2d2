"""Threads and their records, as SQL holds them."""
