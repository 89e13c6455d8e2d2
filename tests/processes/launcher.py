"""The `threadbridge` command, with a trap ahead of some of its functions."""

import functools
import inspect
import os
from pkgutil import resolve_name

from bridge.cli import main
from bridge.delivery.settling import Outcome
from bridge.lanes.leases import Leases
from bridge.lanes.redis_lanes import RedisLanes
from bridge.runtime import watchdog
from bridge.store import Store
from tests.processes import traps

POINTS = {
    "ticket": "bridge.runtime.news:Announcer.tell",
    "turn": "bridge.turn.runner:Runner.run",
    "drafted": "bridge.turn.presence:Presence._rest",
    "commit": "bridge.turn.runner:Runner._commit_result",
    "send": "bridge.delivery.sender:Delivery._send",
    "lane": "bridge.threads.locking:ThreadLocks.under_lane",
    "teardown": "bridge.erasure.eraser:Eraser.finish",
    "forget": "bridge.erasure.eraser:Eraser.forget",
    "history": "bridge.erasure.eraser:erase_short_histories",
    "rows": "bridge.erasure.eraser:erase_rows",
    "scrub": "bridge.store.database:Store.scrub",
    "discharge": "bridge.erasure.eraser:discharge",
    "next_threads": "bridge.erasure.plans:Planner.next_threads",
    "groups": "bridge.erasure.redaction:Redactor.redact_sender",
    "release": "bridge.erasure.plans:Planner.release",
    "verify": "bridge.erasure.plans:verify",
    "read_back": "bridge.erasure.receipts:read_back",
    "complete": "bridge.erasure.plans:Planner.complete",
}


def trapped(function, point):
    async def awaited(*args, **kwargs):
        await traps.reach(point)
        return await function(*args, **kwargs)

    def called(*args, **kwargs):
        traps.reach_sync(point)
        return function(*args, **kwargs)

    return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else called)


async def enter(lanes, ticket, *, room, enter=RedisLanes.enter):
    if not (held := await enter(lanes, ticket, room=room)):
        await traps.reach("queued")
    return held


async def write(store, operation, item, for_s, write=Store.write_through_outage):
    if isinstance(item, Outcome):
        await traps.reach("settle")
    return await write(store, operation, item, for_s)


def keep_from_thread(leases, keep=Leases.keep_from_thread):
    if not traps.stalled():
        keep(leases)


if __name__ == "__main__":
    RedisLanes.enter, Leases.keep_from_thread = enter, keep_from_thread
    Store.write_through_outage = write
    watchdog.GRACE_S = float(os.environ.get("GRACE_S", watchdog.GRACE_S))
    for point, target in POINTS.items():
        owner, _, name = target.replace(":", ".").rpartition(".")
        setattr(resolve_name(owner), name, trapped(resolve_name(target), point))
    main(prog_name="threadbridge")
