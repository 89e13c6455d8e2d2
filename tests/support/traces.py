"""Looking for what an erasure should have left no trace of."""

import asyncio

from sqlalchemy import select

from bridge.store.contents import live, tables


def live_values(tx):
    return [value for t in tables(tx) for value in tx.scalars(select(t.c.value).where(live(t)))]


async def holds(chat, marker):
    """Whether the marker is in a live row, or anywhere in the data folder."""
    values = await chat.gateway.store.query(live_values)
    return any(
        marker.encode() in each for each in (*values, *_files(chat.gateway.settings.data_dir))
    )


def _files(folder):
    # Closing the shared-memory file would drop this process's locks on it.
    return [p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".db-shm"]


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)
