"""The `threadbridge` command, which keeps a journal and may be short of a safeguard."""

import asyncio
import os
import sys
import time
import traceback
from functools import cache
from pkgutil import resolve_name

from sqlalchemy import select

from bridge.agents.steps import Returned, Steps
from bridge.cli import main
from bridge.delivery.sender import Delivery
from bridge.delivery.settling import Outcome
from bridge.erasure import closing, eraser
from bridge.store import Store
from bridge.store.sql import among
from bridge.store.tables.threads import records
from bridge.threads.records import RECORDS
from bridge.turn import committing
from bridge.turn.answering import Answering
from bridge.turn.beginning import Begun
from bridge.turn.runner import Runner
from tests.faults.journal import BLOCKS, RUN, Run, note, write

WITHOUT = "FAULTS_WITHOUT"
_STALL_S = 0.4


async def call(delivery, route, claim, limit_s, call=Delivery._call):
    note("send", claim.part.text, text=claim.part.text, claimed_at=claim.claimed_at)
    return await call(delivery, route, claim, limit_s)


async def settle(store, operation, item, for_s, write=Store.write_through_outage):
    result = await write(store, operation, item, for_s)
    if isinstance(item, Outcome) and item.kind not in ("unknown", "unsent"):
        claim, claim_s = item.claim, operation.__self__._settle_s
        if time.time() < claim.claimed_at + claim_s:
            note("known", claim.part.text, text=claim.part.text)
    return result


async def store(runner, result, store=Runner._store_in_turn):
    if result.status == "failed" and result.messages:
        note("failed", str(result.messages[0].content), reason=result.reason)
    elif result.wait:
        note("put back", result.begun.inputs.said[-1].text)
    return await store(runner, result)


async def answer(answering, begun, *rest, answer=Answering.answer):
    watch_for_stalls()
    RUN.set(Run(begun.attempt))
    return await answer(answering, begun, *rest)


async def store_steps(steps, *new, store=Steps.store):
    await store(steps, *new)
    for step in new:
        if isinstance(step, Returned):
            note("stored", step.output, receipt=step.output)


@cache
def watch_for_stalls():
    """A busy machine can cost a worker its leases, as a freeze does. An agent's block may not."""

    def look(last):
        if (now := time.time()) - last - sum(BLOCKS) > _STALL_S:
            write("stall", since=last)
        BLOCKS.clear()
        asyncio.get_running_loop().call_later(_STALL_S / 8, look, now)

    look(time.time())


def without_fencing():
    """Any run of a turn may commit, whatever has happened since it began."""
    commit = committing.Committing.commit
    committing.live_records = lambda tx, ids: {row.id: row for row in tx.all(_ANY, ids=ids)}
    Begun.is_latest = lambda _, row: bool(row)

    def unfenced(self, tx, results):
        for result in results:
            result.seen = None
            # The history would refuse the same ids again, which is a fence too.
            if tx.all(select(records.c.id).where(records.c.id == result.begun.record.id, _CLOSED)):
                result.messages, result.plain_reply = (), False
        return commit(self, tx, results)

    committing.Committing.commit = unfenced


def without_second_guard():
    def guard(*arguments):
        if all(
            frame.f_code.co_name != "close" for frame, _ in traceback.walk_stack(sys._getframe())
        ):
            closing.guard(*arguments)

    eraser.guard = guard


def without_sweep():
    async def idle(*_, **__):
        pass

    resolve_name("bridge.workers.jobs").sweep = idle


def without_steps():
    """A run is told of no result that an earlier run has stored."""
    Steps.position_of = lambda *_: None


_ANY = RECORDS.where(among(records.c.id, "ids"))
_CLOSED = records.c.closed_at.is_not(None)
SAFEGUARDS = {
    "fencing": without_fencing,
    "second-guard": without_second_guard,
    "sweep": without_sweep,
    "steps": without_steps,
}

if __name__ == "__main__":
    Delivery._call, Store.write_through_outage, Runner._store_in_turn = call, settle, store
    Answering.answer, Steps.store = answer, store_steps
    if safeguard := os.environ.get(WITHOUT):
        SAFEGUARDS[safeguard]()
    main(prog_name="threadbridge")
