"""What a conversation was waiting for at the moment it became overdue."""

import asyncio
import sqlite3
import time
from contextlib import asynccontextmanager, closing

import asyncpg

from bridge.lanes.backends import open_coordination
from bridge.store.transaction import digest

_ROWS = {
    "record": """SELECT records.* FROM records JOIN generations ON generations.id = generation_id
        WHERE thread = '{thread}' AND records.closed_at IS NULL ORDER BY records.id""",
    "part": """SELECT outbox.* FROM outbox JOIN generations ON generations.id = generation_id
        WHERE thread = '{thread}' AND status <> 'sent' ORDER BY outbox.id""",
    "account's outage": "SELECT * FROM account_outages WHERE route = '{route}'",
    "agent's outage": "SELECT * FROM outages WHERE route = '{route}'",
}
_SESSIONS = """
    SELECT pid, state, wait_event, pg_blocking_pids(pid)::text AS blocked_by,
        left(replace(query, chr(10), ''), 60) AS query,
        extract(epoch FROM xact_start)::float AS began_at,
        (SELECT count(*) FROM pg_locks WHERE pg_locks.pid = sessions.pid
            AND locktype = 'advisory' AND granted) AS advisory_locks
    FROM pg_stat_activity sessions
    WHERE application_name = 'threadbridge' AND xact_start IS NOT NULL"""
_SHOWN = ("began", "put back", "ended", "failed", "send", "known")


async def explain(cluster, route, thread_id, messages):
    """Lines of text. Times are in seconds from now."""
    now = time.time()
    lines = [_story(message, now) for message in messages]
    # A fault may have a server down just now.
    for tries_left in reversed(range(10)):
        try:
            async with asyncio.timeout(3):
                state = await _state(cluster, route, thread_id)
            return lines + [f"{name}: {_brief(row, time.time())}" for name, row in state]
        except Exception as error:
            if not tries_left:
                lines.append(f"its state could not be read: {error!r}")
            await asyncio.sleep(0.3)
    return lines


def _story(message, now):
    events = [(each["at"], name) for name in _SHOWN for each in message.journal[name]]
    events += [(message.posted_at, "posted")]
    events += [(message.answered_at, "answered")] if message.answered_at else []
    told = ", ".join(f"{name} {at - now:.1f}" for at, name in sorted(events))
    return f"{' '.join((message.token, *message.moods))}: {told}"


def _brief(row, now):
    return ", ".join(
        f"{name} {value - now:+.1f}" if name.endswith(("_at", "since")) else f"{name} {value}"
        for name, value in row.items()
        if value and not name.endswith("_ref")
    )


async def _state(cluster, route, thread_id):
    async with _reading(cluster) as read:
        [installation] = await read("SELECT salt FROM installation")
        thread = digest(salt := installation["salt"], "thread", thread_id)
        queries = _ROWS if cluster.on_sqlite else _ROWS | {"transaction": _SESSIONS}
        state = [
            (name, dict(row))
            for name, sql in queries.items()
            for row in await read(sql.format(thread=thread, route=route))
        ]
    async with open_coordination(
        cluster.redis.url,
        namespace=f"threadbridge:{digest(salt, 'namespace')[:8]}",
        lease_s=cluster.settings["lease_seconds"],
    ) as coordination:
        return [*state, ("lane", {thread: await coordination.lanes.inspect(thread)})]


@asynccontextmanager
async def _reading(cluster):
    url = cluster.settings["database_url"]
    if not cluster.on_sqlite:
        connection = await asyncpg.connect(url)
        try:
            yield connection.fetch
        finally:
            connection.terminate()
        return

    async def read(sql):
        return database.execute(sql).fetchall()

    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=0.2)) as database:
        database.row_factory = sqlite3.Row
        yield read
