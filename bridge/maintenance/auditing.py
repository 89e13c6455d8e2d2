"""Entries in the audit log for the commands that pass no door."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from bridge.config.settings import Settings
from bridge.maintenance.formats import open_existing
from bridge.runtime.audit import Action, close_entries, open_entries
from bridge.values.actions import AuditAction

DONE, FAILED = 200, 500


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
