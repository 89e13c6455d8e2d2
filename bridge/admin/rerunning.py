"""Running a failed turn again, as itself."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import bindparam, literal_column, select

from bridge.agents.steps import Interim, Returned
from bridge.config.settings import Settings
from bridge.delivery.outbox import withdraw_records
from bridge.history import hosted
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Route
from bridge.store import Store, Tx, contents
from bridge.store.pages import Page, paginate
from bridge.store.tables.threads import records
from bridge.threads import waits
from bridge.threads.copies import with_copies
from bridge.threads.envelopes import read_envelope
from bridge.threads.generations import Place, locate, open_generations, open_records
from bridge.threads.inputs import asked_refs, read_steps
from bridge.threads.names import ThreadName
from bridge.threads.records import RecordRow, live_records, reopen_record, reschedule_record
from bridge.threads.views import VISIBLE, Record, describe_records
from bridge.threads.work import Work
from bridge.values.errors import (
    ConflictError,
    NotFoundError,
)
from bridge.values.frozen import replace

_ON_ROUTE = VISIBLE.where(records.c.route == bindparam("route"))
_ONE = _ON_ROUTE.where(records.c.id == bindparam("id"))
# A literal, since no planner matches a parameter to the condition of a partial index.
_FAILED = (
    _ON_ROUTE.where(records.c.status == literal_column("'failed'"))
    .where(records.c.id > bindparam("cursor"))
    .order_by(records.c.id)
    .limit(bindparam("most"))
)
# A command's record is answered too, but adds nothing to the history.
_ANSWERED_LATER = (
    select(records.c.id)
    .where(records.c.generation_id == bindparam("generation_id"), records.c.id > bindparam("id"))
    .where(records.c.status == "answered", records.c.history_ids.is_not(None))
    .where((records.c.sender == bindparam("sender")) | (records.c.kind == "operator"))
    .limit(1)
)


@dataclass(eq=False, repr=False)
class Reruns:
    settings: Settings
    store: Store
    announcer: Announcer

    async def list_failed(
        self, route: str, since: float, cursor: int | None, limit: int
    ) -> Page[Record]:
        def read(tx: Tx) -> Page[Record]:
            oldest = max(since, tx.now - self.settings.answer_retention_seconds)
            found = tx.all(_FAILED, route=route, since=oldest, cursor=cursor or 0, most=limit + 1)
            rows, next_cursor = paginate(found, limit)
            return Page(items=describe_records(tx, rows), next_cursor=next_cursor)

        return await self.store.query(read)

    async def rerun(self, route: Route, thread: ThreadName, record_id: int) -> None:
        """It needs no lane: under the thread's lock, no later turn can begin."""

        def put_in_line(tx: Tx) -> News:
            tx.lock([thread.digest])
            return _put_in_line(tx, route, self._failed(tx, route, thread, record_id))

        await self.announcer.tell(await self.store.transact(put_in_line))

    async def rerun_unseen(
        self, route: Route, turns: Mapping[int, ThreadName]
    ) -> dict[int, ConflictError | NotFoundError]:
        """For turns that no operator has looked at, in one commit. Gives those passed over."""

        def put_in_line(tx: Tx) -> tuple[list[News], dict[int, ConflictError | NotFoundError]]:
            tx.lock(thread.digest for thread in turns.values())
            news, passed_over = [], dict[int, ConflictError | NotFoundError]()
            for record_id, thread in turns.items():
                try:
                    record = self._failed(tx, route, thread, record_id)
                    news.append(_put_in_line(tx, route, record, unseen=True))
                except (ConflictError, NotFoundError) as error:
                    passed_over[record_id] = error
            return news, passed_over

        news, passed_over = await self.store.transact(put_in_line)
        await asyncio.gather(*map(self.announcer.tell, news))
        return passed_over

    def _failed(self, tx: Tx, route: Route, thread: ThreadName, record_id: int) -> RecordRow:
        since = tx.now - self.settings.answer_retention_seconds
        record: RecordRow | None = tx.first(_ONE, route=route.name, id=record_id, since=since)
        if record is None or record.thread != thread.digest:
            raise NotFoundError("this thread has no such message on this route")
        if record.status != "failed":
            raise ConflictError("this message has not failed", code="not_failed")
        return record


def _put_in_line(tx: Tx, route: Route, record: RecordRow, *, unseen: bool = False) -> News:
    """It refuses before it changes the record, so the transaction can go on.

    The notice of a failure asks for the message again, so an `unseen` one whose sender has had an
    answer since may well have been acted on.
    """
    if unseen and not waits.is_waiting(tx, record.id):
        raise ConflictError(
            "an operator has dismissed it; if it still needs a run, retry it by its id",
            code="dismissed",
        )
    _check_address(tx, route, record)
    if record.kind == "operator":
        return _send_again(tx, record)
    _check_thread(tx, record)
    if unseen and tx.first(
        _ANSWERED_LATER, generation_id=record.generation_id, id=record.id, sender=record.sender
    ):
        raise ConflictError(
            "its sender has been answered since; if it still needs a run, retry it by its id",
            code="answered_since",
        )
    _reopen(tx, record, news := News(record.thread))
    return news


def _check_thread(tx: Tx, record: RecordRow) -> None:
    if open_generations(tx, [record.thread])[record.thread].mode != "agent":
        raise ConflictError("an operator has taken this thread over", code="manual_mode")
    if any(each.id > record.id and each.attempt for each in open_records(tx, record.thread)):
        raise ConflictError(
            "a later turn has begun; wait for its end, or cancel it", code="turn_in_flight"
        )


def _check_address(tx: Tx, route: Route, record: RecordRow) -> None:
    """The reply would take a person's conversation to an address that has left it."""
    envelope = read_envelope(tx, record)
    place = Place(route, envelope.target.address, envelope.group, sender=envelope.sender.id)
    locate(tx, [place])
    if place.thread != record.thread:
        raise ConflictError("this address now writes to another thread", code="thread_moved")


def _send_again(tx: Tx, record: RecordRow) -> News:
    if not contents.get(tx, [record.answer_ref]):
        raise ConflictError("this send has since been erased", code="superseded")
    reschedule_record(tx, record.id)
    return News(
        record.thread, changed=(record.id,), jobs=((Job.SEND_SCHEDULED, record.id, tx.now),)
    )


def _is_current(tx: Tx, record: RecordRow, work: Work, published: tuple[str, ...]) -> bool:
    """Whether the turn's messages are all still there, and still what their sender means."""
    found = [hosted.find_message(tx, record.generation_id, each) for each in published]
    return (
        bool(found)
        and all(each and each.message and each.on_selected_path for each in found)
        and len(live_records(tx, list(work.carried))) == len(work.carried)
        and max(with_copies(tx, record.generation_id, [record.id, *work.carried])) <= record.id
    )


def _reopen(tx: Tx, record: RecordRow, news: News) -> None:
    """Put a failed record of a locked thread back in line, under its own id and with its steps.

    What it put in the history stays there, and its next ending adds only what is new.
    """
    work = Work.decode(record.work)
    answers = [each.answer_record for each in work.asked if each.answer_record]
    sources = [record, *live_records(tx, [*work.carried, *answers]).values()]
    published = tuple(each for row in sources for each in (row.history_ids or "").split())
    if not _is_current(tx, record, work, published):
        raise ConflictError(
            "this message has since been erased, unsent, edited or replaced", code="superseded"
        )
    # Version 0.1.0 kept no answers past a failure.
    asked = [ref for each in work.asked for ref in asked_refs(each) if ref]
    if len(contents.get(tx, asked)) < len(asked):
        work = replace(work, asked=(), memo_ref=None)
    [steps] = read_steps(tx, [work])
    told = tuple(step.key for step in steps if isinstance(step, Returned | Interim))
    withdraw_records(tx, [record.id])
    contents.erase(tx, [record.answer_ref, record.error_ref, work.notice_ref])
    work = replace(
        work, published=published, told=told, beside=None, waiting_since=None, notice_ref=None
    )
    reopen_record(tx, record.id, replace(work, noted=len(work.asked)))
    news.wake = record.route
    news.changed += (record.id,)
