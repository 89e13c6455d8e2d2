"""`turn.say`: a message that is stored like a step, and sent while its turn goes on.

The transaction that stores it also queues it. The run sends it in a task of its own, which the lane
waits for.
"""

import asyncio
from dataclasses import dataclass

import structlog
from sqlalchemy import bindparam, select

from bridge.agents.steps import Interim, encode_step
from bridge.agents.turn import Turn
from bridge.delivery.claiming import Claim, Due
from bridge.delivery.outbox import IN_LINE
from bridge.delivery.queueing import queue_replies
from bridge.delivery.sender import Delivery
from bridge.runtime.news import Announcer, News
from bridge.store import Store, Tx, passes_over
from bridge.store.tables.outbox import outbox
from bridge.threads.records import amend_records, live_records
from bridge.threads.work import Work
from bridge.turn.beginning import Begun
from bridge.turn.committing import reply_locks, standing, store_interim
from bridge.turn.presence import Presence
from bridge.turn.stepping import NewSteps, ShutOut, store_steps
from bridge.values.errors import AgentError
from bridge.values.failures import describe
from bridge.values.messages import Part, Reply
from bridge.values.tokens import with_tokens

log = structlog.get_logger()

MOST_INTERIMS = 50
_UNSENT = select(outbox.c.id).where(outbox.c.record_id == bindparam("id"), IN_LINE).limit(1)


@dataclass(slots=True)
class _Say:
    step: NewSteps
    reply: Reply
    parts: list[Part]


@dataclass(eq=False, repr=False)
class Saying:
    store: Store
    announcer: Announcer
    delivery: Delivery
    timeout_s: float

    async def say(
        self, begun: Begun, presence: Presence, revision: int, turn: Turn, key: str, reply: Reply
    ) -> None:
        """It returns once the message is stored. The provider's answer is not waited for."""
        async with presence.one_at_a_time():
            said = [step.key for step in turn.steps.all if isinstance(step, Interim)]
            if key in said or not (reply.text or reply.is_rich or reply.files):
                return
            if len(said) >= MOST_INTERIMS:
                raise AgentError(f"a turn says at most {MOST_INTERIMS} things ahead of its reply")
            reply = with_tokens(reply)
            names = tuple(file.name for file in reply.files)
            step = Interim(key, reply.text, reply.elements(), names)
            new = NewSteps(begun, [encode_step(step)], revision)
            say = _Say(new, reply, list(await begun.route.render(reply)))
            await presence.hold_drafts()
            # A task of its own: a cancel between the claim and the send would have it sent twice.
            stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            presence.sending += (asyncio.create_task(self._send(say, presence, stored)),)
            if not await asyncio.shield(stored):
                raise ShutOut
            turn.steps.note([step])

    async def _send(self, say: _Say, presence: Presence, stored: "asyncio.Future[bool]") -> None:
        store, record = self.store, say.step.begun.record
        try:
            stands, head = await store.write_through_outage(self._store_all, say, self.timeout_s)
            stored.set_result(stands)
            await self.announcer.tell(News(record.thread, changed=(record.id,)))
            await self.delivery.drain(head)
            # Until all that was said has left, a draft would pass it.
            if not await store.query(lambda tx: tx.first(_UNSENT, id=record.id)):
                presence.show_again()
        except Exception as error:
            log.warning("interim.failed", record=record.id, error=describe(error))
            if not stored.done():
                stored.set_result(False)

    @passes_over(lambda tx, says: [reply_locks(tx, say.step.begun) for say in says])
    def _store_all(self, tx: Tx, says: list[_Say]) -> list[tuple[bool, Claim | Due | None]]:
        standing(tx, [say.step.begun for say in says])
        return [self._store_one(tx, say) for say in says]

    def _store_one(self, tx: Tx, say: _Say) -> tuple[bool, Claim | Due | None]:
        begun, record_id = say.step.begun, say.step.begun.record.id
        before = live_records(tx, [record_id]).get(record_id)
        [stands] = store_steps(tx, [say.step])
        row = live_records(tx, [record_id]).get(record_id)
        if row is None or row == before:
            return stands, None
        work, queued = store_interim(tx, begun, Work.decode(row.work), say.reply, say.parts)
        amend_records(tx, "work", {record_id: work.encode()})
        if not queued:
            return stands, None
        if row.draft:
            # It takes the draft's place, and the reply so far is shown anew below it.
            queued.draft = row.draft
            amend_records(tx, "draft", {record_id: None})
        return stands, queue_replies(tx, [queued], self.delivery.claim_s)[0]
