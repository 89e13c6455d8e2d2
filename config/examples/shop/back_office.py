"""Stands in for the shop's own systems. Deleting a thread does not reach its books."""

import sqlite3
from contextlib import closing

TEAS = {
    "assam": {"name": "Assam", "about": "Malty, and good with **milk**.", "euros": 9},
    "sencha": {"name": "Sencha", "about": "Green and grassy.", "euros": 12},
    "rooibos": {"name": "Rooibos", "about": "Sweet, with no caffeine.", "euros": 7},
}
ORDERS = {
    "14": {"status": "delivered", "euros": 40},
    "15": {"status": "being packed", "euros": 12},
}


def find_order(number: str) -> dict | None:
    # A real shop also checks that the order is the sender's.
    return ORDERS.get(number)


def enter(key: str, entry: str) -> int:
    """Gives the entry's number. As at a payment service, a key that comes again gets the first."""
    with closing(sqlite3.connect("books.db")) as books, books:
        books.execute("CREATE TABLE IF NOT EXISTS books (key TEXT UNIQUE, entry TEXT)")
        books.execute("INSERT OR IGNORE INTO books VALUES (?, ?)", (key, entry))
        return books.execute("SELECT rowid FROM books WHERE key = ?", (key,)).fetchone()[0]
