"""SQL, which is the truth. Operations are plain functions of a transaction and a batch."""

from bridge.store.database import Store, open_store
from bridge.store.passing import passes_over
from bridge.store.transaction import Row, Tx

__all__ = ["Row", "Store", "Tx", "open_store", "passes_over"]
