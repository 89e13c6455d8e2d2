"""Opening a database as it is, migrating it, and logging the commands that pass no door."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bridge.config.settings import Settings
from bridge.runtime.audit import Action, close_entries, open_entries
from bridge.store import Store, open_store
from bridge.store.database import open_engine
from bridge.store.migrations import REVISIONS, current_format
from bridge.values.actions import AuditAction
from bridge.values.errors import ConfigError, NotFoundError

CURRENT = REVISIONS[-1]

DONE, FAILED = 200, 500


@dataclass(frozen=True, slots=True)
class Migration:
    before: str | None
    """None if the database was empty."""
    after: str


def sqlite_path(settings: Settings) -> Path:
    return Path(settings.store_url.strip().partition(":///")[2])


async def stored_format(settings: Settings) -> str | None:
    """None if there is no database yet. Nothing is created or changed."""
    if settings.on_sqlite and not sqlite_path(settings).exists():
        return None
    engine = await open_engine(settings.store_url, time.time)
    try:
        return await current_format(engine)
    finally:
        await engine.close()


@asynccontextmanager
async def open_existing(settings: Settings) -> AsyncIterator[Store]:
    """A mistyped URL must not pass for an empty database, nor a backup set off a migration."""
    found = await stored_format(settings)
    if found is None:
        where = sqlite_path(settings) if settings.on_sqlite else "BRIDGE_DATABASE_URL"
        raise NotFoundError(f"there is no Threadbridge database at {where}")
    if found in REVISIONS[:-1]:
        raise ConfigError(
            f"the database has format {found} and this Threadbridge has {CURRENT}: use the "
            "version that the gateway runs, or run `threadbridge migrate` first"
        )
    async with open_store(settings.store_url) as store:
        yield store


async def migrate(settings: Settings) -> Migration:
    before = await stored_format(settings)
    async with open_store(settings.store_url):
        return Migration(before, CURRENT)


@asynccontextmanager
async def audited(settings: Settings, name: AuditAction) -> AsyncIterator[int]:
    """Gives the entry's id. The database is closed meanwhile, as compacting needs it alone."""
    action = Action(None, name, None)

    async def close(status: int) -> None:
        action.status = status
        async with open_existing(settings) as store:
            await store.transact(close_entries, [action])

    async with open_existing(settings) as store:
        [action.row_id] = await store.transact(open_entries, [action])
    try:
        yield action.row_id
    except Exception:
        # The first failure is the one to report.
        with suppress(Exception):
            await close(FAILED)
        raise
    await close(DONE)
