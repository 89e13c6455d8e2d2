"""Files in a folder or on S3. A backup keeps them as a gateway with no such store would."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlalchemy import bindparam, null, select, update

from bridge.history import Storage
from bridge.history.assets import load, object_key
from bridge.history.storage import MARKS
from bridge.maintenance.archive import Say
from bridge.store import Row, Tx, contents
from bridge.store.tables.history import KEPT, assets
from bridge.values.errors import BridgeError, ConfigError
from bridge.values.history import ThreadCommitError

_OUTSIDE = f"""
    SELECT history, key FROM history_assets JOIN histories ON histories.id = history
    WHERE mark IS NOT NULL AND state = {KEPT} AND NOT gone
"""
_MARKS = select(assets.c.mark).where(assets.c.mark.is_not(None)).distinct()
_INSIDE = select(assets.c.history, assets.c.key, assets.c.data_ref).where(
    assets.c.data_ref.is_not(None), assets.c.state == KEPT
)
_MOVED_OUT = (
    update(assets)
    .where(assets.c.history == bindparam("history_id"), assets.c.key == bindparam("asset_key"))
    .values(data_ref=null(), mark=bindparam("new_mark"))
)


async def copy_in(storage: Storage, copy: sqlite3.Connection, say: Say) -> tuple[int, int]:
    """Fetch the files that a backup's rows name. Returns how many were copied, and were lost."""
    await check_marks(storage)
    wanted, copied, lost = copy.execute(_OUTSIDE).fetchall(), 0, 0
    [ref] = copy.execute("SELECT last_id FROM installation").fetchone()
    for history, key in wanted:
        say(f"Copying file {copied + 1:,} of {len(wanted):,}")
        try:
            # One that was erased since the snapshot is left out, as it should be.
            found = await load(storage, history, [key])
        except ThreadCommitError:
            # An outage fails again here. One lost file must not cost every later backup.
            if storage.objects is None or await storage.objects.get(object_key(key)) is not None:
                raise
            found, lost = {}, lost + 1
        for data in found.values():
            ref, copied = ref + 1, copied + 1
            copy.execute(
                "INSERT INTO contents (id, owner, value) VALUES (?, ?, ?)", [ref, history, data]
            )
            copy.execute(
                "UPDATE history_assets SET mark = NULL, data_ref = ? WHERE history = ? AND key = ?",
                [ref, history, key],
            )
    copy.execute("DELETE FROM history_assets WHERE mark IS NOT NULL")
    copy.execute("UPDATE installation SET last_id = ?", [ref])
    return copied, lost


async def check_marks(storage: Storage) -> None:
    """Refuse a file store other than the one that this database's files are in."""
    needed = set(await storage.store.query(lambda tx: tx.scalars(_MARKS)))
    if missing := needed - (await storage.objects.marks() if storage.objects else set()):
        raise ConfigError(
            "the database has files in another store: set BRIDGE_FILES_URL to the folder or "
            f"bucket that holds {MARKS}/{min(missing)}"
        )


async def check_unused(storage: Storage) -> None:
    if storage.objects and await storage.objects.marks():
        raise ConfigError(
            "BRIDGE_FILES_URL names a store that is in use. Restore into an empty folder or "
            "prefix: files newer than the backup would belong to no thread, and never be erased"
        )


@asynccontextmanager
async def moved_out(storage: Storage, say: Say) -> AsyncIterator[None]:
    """Move the database's files to an unused store, and take them back out if the block fails."""
    store, objects = storage.store, storage.objects
    inside = await store.query(lambda tx: tx.all(_INSIDE))
    if objects is None or not inside:
        yield
        return
    mark = await objects.mark()
    written = []
    try:
        for number, row in enumerate(inside, 1):
            say(f"Writing file {number:,} of {len(inside):,}")
            for data in (await store.query(contents.get, [row.data_ref])).values():
                written.append(object_key(row.key))
                await objects.put(written[-1], data)
        await store.transact(_point_outside, inside, mark)
        yield
    except BaseException:
        with suppress(BridgeError):
            await objects.delete([*written, f"{MARKS}/{mark}"])
        raise


def _point_outside(tx: Tx, rows: list[Row], mark: str) -> None:
    moved = [{"history_id": row.history, "asset_key": row.key, "new_mark": mark} for row in rows]
    tx.each(_MOVED_OUT, moved)
    contents.erase(tx, [row.data_ref for row in rows])
