"""An operator's hand on a thread: cancel its turn, answer its question, take it over."""

from sqlalchemy import bindparam, select

from bridge.delivery.notices import end_with_notice, notices_for
from bridge.delivery.outbox import IN_LINE, hold_parts, read_parts
from bridge.intake.unsent import fail_unasked, unsent_parts
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route, Routing
from bridge.store import Store, Tx, contents
from bridge.store.contents import encode_text
from bridge.store.tables.outbox import NO_REACTION, outbox
from bridge.store.tables.threads import records
from bridge.threads import modes
from bridge.threads.closing import cancel_record, end_turn
from bridge.threads.expecting import Expected
from bridge.threads.generations import (
    Mode,
    Place,
    list_under_routes,
    open_generations,
    open_records,
)
from bridge.threads.matching import match_answer
from bridge.threads.names import ThreadName, open_thread
from bridge.threads.questions import follows_another, open_question, resume
from bridge.threads.records import RecordRow, live_records, lock_record
from bridge.threads.work import Work
from bridge.values.errors import ConflictError, InvalidRequestError, NotFoundError

TAKEN_OVER = "an operator took the thread over"
_CANCELLED = "cancelled by an operator"


_AGENTS_PARTS = (
    select(outbox.c.id, outbox.c.queue)
    .join(records, records.c.id == outbox.c.record_id)
    .where(outbox.c.generation_id == bindparam("id"), IN_LINE, NO_REACTION)
    .where(records.c.kind != "operator")
)


class Takeover:
    """None of this waits for the lane: SQL shuts the running turn out, and a signal stops it."""

    def __init__(self, store: Store, announcer: Announcer, routing: Routing) -> None:
        self._store, self._announcer, self._routing = store, announcer, routing

    async def cancel(self, thread: ThreadName, record_id: int | None = None) -> int | None:
        """End the turn at the head of the line, or the named message or scheduled send."""
        cancelled, news = await self._store.transact(_cancel, thread.digest, record_id)
        await self._announcer.tell(news)
        return cancelled

    async def answer(
        self,
        thread: ThreadName,
        typed: str,
        question_id: str | None,
        record_id: int | None = None,
        *,
        operator: str | None = None,
    ) -> tuple[int, str]:
        """Answer the named question or, if it can be mistaken for no other, the open one. Gives
        the record's id, and the question's with the number of the choice."""
        store = self._store
        resumed, news = await store.transact(
            answer_question, thread.digest, typed, question_id, record_id, operator
        )
        await self._announcer.tell(news)
        return resumed

    async def set_mode(
        self, route: Route, thread: ThreadName, mode: Mode, expect: Expected | None = None
    ) -> None:
        news = await self._store.transact(_set_mode, route, thread, mode, expect)
        await self._announcer.tell(news)

    async def expire_question(self, record_id: int) -> None:
        routes = self._routing.known

        def expire(tx: Tx) -> News | None:
            record = lock_record(tx, record_id)
            if record is None or record.status != "paused" or (record.due_at or 0) > tx.now:
                return None
            return _expire(tx, record, routes.get(record.route))

        if news := await self._store.transact(expire):
            await self._announcer.tell(news)


def _cancel(tx: Tx, thread: str, record_id: int | None) -> tuple[int | None, News]:
    tx.lock([thread])
    news = News(thread)
    head = next(iter(open_records(tx, thread)), None)
    record = head if record_id is None else live_records(tx, [record_id]).get(record_id)
    if record_id is not None and (record is None or record.thread != thread):
        raise NotFoundError("this thread has no such message")
    if record is None or record.closed_at:
        return None, news
    if record.kind != "operator" and head and head.id != record.id:
        # It is still waiting, and would enter the history ahead of the turns before it.
        end_turn(tx, record, "cancelled", _CANCELLED, news, retracted=True)
    else:
        cancel_record(tx, record, _CANCELLED, news)
    return record.id, news


def answer_question(
    tx: Tx,
    thread: str,
    typed: str,
    question_id: str | None,
    record_id: int | None,
    operator: str | None = None,
) -> tuple[tuple[int, str], News]:
    tx.lock([thread])
    head = next(iter(open_records(tx, thread)), None)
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
    news = News(thread)
    resume(
        tx,
        head,
        contents.put_one(tx, head.generation_id, encode_text(answer)),
        news,
        operator=operator,
    )
    choice = f"-choice{question.shown.index(answer) + 1}" if question.choices else ""
    return (head.id, question.id + choice), news


def _set_mode(
    tx: Tx, route: Route, thread: ThreadName, mode: Mode, expect: Expected | None
) -> News:
    tx.lock([thread.digest])
    if expect:
        expect.check(tx, thread.digest)
    news = News(thread.digest)
    if generation := open_generations(tx, [thread.digest]).get(thread.digest):
        generation_id = generation.id
    elif mode == "agent":
        return news
    else:
        address = route.channel.target(thread.address).address if thread.address else ""
        place = Place(route, address, False, (), thread.digest, thread.thread_id, thread.person_id)
        generation_id = open_thread(tx, place)
        list_under_routes(tx, {(generation_id, route.name): generation_id})
    if mode != (generation.mode if generation else "agent"):
        change = modes.hand_off if mode == "manual" else modes.hand_back
        change(tx, generation_id, route.name, "operator")
    if mode == "manual" and generation and generation.mode != mode:
        for head in open_records(tx, thread.digest)[:1]:
            if head.attempt:
                end_turn(tx, head, "cancelled", TAKEN_OVER, news)
        parts = tx.all(_AGENTS_PARTS, id=generation_id)
        tx.lock(part.queue for part in parts)
        hold_parts(tx, read_parts(tx, [part.id for part in parts]), TAKEN_OVER)
        # An operator's reply that waited behind the held ones is now first in its queue.
        one_a_queue = {part.queue: part.id for part in parts}
        news.jobs += tuple((Job.DELIVER, part_id, tx.now) for part_id in one_a_queue.values())
    return news


def _expire(tx: Tx, record: RecordRow, route: Route | None) -> News:
    news = News(record.thread)
    if route and unsent_parts(tx, route, record):
        fail_unasked(tx, route, record, news)
        return news
    notice = ""
    if route:
        notices, asked = notices_for(tx, route, record), Work.decode(record.work).asked[-1]
        notice = notices.question_expired if asked.to == "sender" else notices.operator_silent
    end_with_notice(tx, route, record, "its question expired", notice, news, "expired")
    return news
