"""A name for a thread that can go in a link, since a thread id holds an address.

A handle stands for one generation. It leads nowhere once that is deleted, even if the same
participant writes again, and it opens nothing without a key.
"""

from hashlib import blake2b

from sqlalchemy import bindparam, select

from bridge.store import Tx, contents
from bridge.store.tables.threads import generations, thread_index
from bridge.threads.generations import IS_OPEN
from bridge.threads.ids import parse_id
from bridge.values.errors import NotFoundError

_ON_ROUTE = (
    select(*generations.c["id", "thread", "thread_id_ref"])
    .join(thread_index, thread_index.c.generation_id == generations.c.id)
    .where(generations.c.id == bindparam("id"), thread_index.c.route == bindparam("route"), IS_OPEN)
)


def handle_of(generation_id: int, thread: str) -> str:
    """`thread` is the digest. It keeps a link off whoever has this row id after a restore."""
    check = blake2b(f"{generation_id} {thread}".encode(), digest_size=5).hexdigest()
    return f"{generation_id}-{check}"


def thread_link(public_url: str | None, route: str, generation_id: int, thread: str) -> str | None:
    """Where the console shows a thread, if the gateway knows its own address."""
    if not public_url:
        return None
    return f"{public_url}/console#threads/{route}/{handle_of(generation_id, thread)}"


def find_handle(tx: Tx, route: str, handle: str) -> str:
    """The id of the thread that a handle stands for."""
    handle = handle.strip().lower()
    row = tx.first(_ON_ROUTE, route=route, id=parse_id(handle.partition("-")[0]) or 0)
    if row is None or handle != handle_of(row.id, row.thread):
        raise NotFoundError("this route has no such thread; it may have been deleted")
    return contents.get(tx, [row.thread_id_ref])[row.thread_id_ref].decode()
