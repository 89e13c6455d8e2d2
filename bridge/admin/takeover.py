"""An operator's hand on a thread: cancel its turn, answer its question, take it over."""

from sqlalchemy import bindparam, null, select, update

from bridge.admin.addressing import open_thread
from bridge.admin.threads import Mode
from bridge.core.closing import cancel_record, end_turn
from bridge.core.core import Core, Job, News
from bridge.core.naming import ThreadName
from bridge.core.questions import follows_another, match_answer, open_question, resume
from bridge.core.records import encode_text, live_records, lock_record
from bridge.core.routing import Route
from bridge.core.threads import Place, list_under_routes, open_generations, open_records
from bridge.delivery.notices import end_with_notice
from bridge.delivery.outbox import IN_LINE
from bridge.store import Row, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import generations, records
from bridge.values.errors import ConflictError, InvalidRequestError, NotFoundError

TAKEN_OVER = "an operator took the thread over"
_CANCELLED = "cancelled by an operator"

_SET_MODE = (
    update(generations).where(generations.c.id == bindparam("id")).values(mode=bindparam("mode"))
)
_AGENTS_PARTS = (
    select(outbox.c.id, outbox.c.queue)
    .join(records, records.c.id == outbox.c.record_id)
    .where(outbox.c.generation_id == bindparam("id"), IN_LINE, records.c.kind == "message")
)
_THESE_PARTS = update(outbox).where(among(outbox.c.id, "ids"))
_HOLD = _THESE_PARTS.where(outbox.c.status == "pending").values(
    status="held", due_at=null(), reason=TAKEN_OVER
)
_HOLD_IF_IT_FAILS = _THESE_PARTS.where(outbox.c.status == "sending").values(hold_on="any")


class Takeover:
    """None of this waits for the lane: SQL shuts the running turn out, and a signal stops it."""

    def __init__(self, core: Core) -> None:
        self._core = core

    async def cancel(self, thread: ThreadName, record_id: int | None = None) -> int | None:
        """End the turn at the head of the line, or the named message or scheduled send."""
        cancelled, news = await self._core.store.transact(_cancel, thread.lane, record_id)
        await self._core.tell(news)
        return cancelled

    async def answer(
        self, thread: ThreadName, typed: str, question_id: str | None, record_id: int | None = None
    ) -> int:
        """Answer the named question or, if it can be mistaken for no other, the open one."""
        store = self._core.store
        resumed, news = await store.transact(_answer, thread.lane, typed, question_id, record_id)
        await self._core.tell(news)
        return resumed

    async def set_mode(self, route: Route, thread: ThreadName, mode: Mode) -> None:
        await self._core.tell(await self._core.store.transact(_set_mode, route, thread, mode))

    async def expire_question(self, record_id: int) -> None:
        routes = self._core.routing.known

        def expire(tx: Tx) -> News | None:
            record = lock_record(tx, record_id)
            if record is None or record.status != "paused" or record.due_at > tx.now:
                return None
            return _expire(tx, record, routes.get(record.route))

        if news := await self._core.store.transact(expire):
            await self._core.tell(news)


def _cancel(tx: Tx, lane: str, record_id: int | None) -> tuple[int | None, News]:
    tx.lock([lane])
    news = News(lane)
    head = next(iter(open_records(tx, lane)), None)
    record = head if record_id is None else live_records(tx, [record_id]).get(record_id)
    if record_id is not None and (record is None or record.thread != lane):
        raise NotFoundError("this thread has no such message")
    if record is None or record.closed_at:
        return None, news
    if record.kind == "message" and head and head.id != record.id:
        # It is still waiting, and would enter the history ahead of the turns before it.
        end_turn(tx, record, "cancelled", _CANCELLED, news, retracted=True)
    else:
        cancel_record(tx, record, _CANCELLED, news)
    return record.id, news


def _answer(
    tx: Tx, lane: str, typed: str, question_id: str | None, record_id: int | None
) -> tuple[int, News]:
    tx.lock([lane])
    head = next(iter(open_records(tx, lane)), None)
    if head is None or head.status != "paused" or record_id not in (None, head.id):
        raise ConflictError("the thread has no such open question", code="no_question")
    question = open_question(tx, head)
    if question_id not in (None, question.id):
        raise ConflictError("that question is closed, and another is open", code="no_question")
    if question.to != "operator":
        raise ConflictError("only the sender can answer this question", code="not_asked")
    if question_id is None and follows_another(tx, head, in_thread=record_id is None):
        raise ConflictError(
            "this answer could be meant for an earlier question: "
            "read the open one, and give its id as question_id",
            code="question_id_required",
        )
    if (answer := match_answer(question, typed)) is None:
        raise InvalidRequestError(f"answer: must be {' or '.join(question.choices) or 'some text'}")
    news = News(lane)
    resume(tx, head, contents.put_one(tx, head.generation_id, encode_text(answer)), None, news)
    return head.id, news


def _set_mode(tx: Tx, route: Route, thread: ThreadName, mode: Mode) -> News:
    tx.lock([thread.lane])
    news = News(thread.lane)
    if generation := open_generations(tx, [thread.lane]).get(thread.lane):
        generation_id = generation.id
    elif mode == "agent":
        return news
    else:
        address = route.channel.target(thread.address).address if thread.address else ""
        place = Place(route, address, False, (), thread.lane, thread.thread_id, thread.person_id)
        generation_id = open_thread(tx, place)
        list_under_routes(tx, {(generation_id, route.name): generation_id})
    tx.run(_SET_MODE, id=generation_id, mode=mode)
    if mode == "manual" and generation and generation.mode != mode:
        for head in open_records(tx, thread.lane)[:1]:
            if head.attempt:
                end_turn(tx, head, "cancelled", TAKEN_OVER, news)
        parts = tx.all(_AGENTS_PARTS, id=generation_id)
        tx.lock(part.queue for part in parts)
        for statement in (_HOLD, _HOLD_IF_IT_FAILS):
            tx.run(statement, ids=[part.id for part in parts])
        # An operator's reply that waited behind the held ones is now first in its queue.
        one_a_queue = {part.queue: part.id for part in parts}
        news.jobs += tuple((Job.DELIVER, part_id, tx.now) for part_id in one_a_queue.values())
    return news


def _expire(tx: Tx, record: Row, route: Route | None) -> News:
    news = News(record.thread)
    notice = route.config.notices.question_expired if route else ""
    end_with_notice(tx, route, record, "its question expired", notice, news)
    return news
