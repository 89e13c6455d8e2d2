"""What the gateway itself tells a participant."""

import asyncio
import secrets

import structlog

from bridge.channels.base import Outgoing
from bridge.config.notices import Notices
from bridge.config.settings import Settings
from bridge.delivery.queueing import Queued, queue_notice, reply_to
from bridge.runtime.news import News
from bridge.runtime.routing import Route
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.threads.closing import end_turn
from bridge.threads.envelopes import read_envelope
from bridge.threads.records import RecordRow, Status, amend_records, live_records
from bridge.threads.work import Outcome, Work
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.messages import Choice, Reply, Target
from bridge.values.threads import thread_id_of

log = structlog.get_logger()


def notices_for(tx: Tx, route: Route, record: RecordRow) -> Notices:
    """In the language that its sender had when they wrote it."""
    return route.config.notices_in(read_envelope(tx, record).sender.language)


def end_with_notice(
    tx: Tx,
    route: Route | None,
    record: RecordRow,
    reason: str,
    notice: str,
    news: News,
    outcome: Outcome = "cancelled",
    *,
    status: Status = "cancelled",
) -> None:
    end_turn(tx, record, status, reason, news, outcome=outcome)
    # Of an event, its participant knows only a question that was put to them.
    asked = Work.decode(record.work).asked
    if route and notice and (record.kind != "event" or any(a.to == "sender" for a in asked)):
        ref = contents.put_one(tx, record.generation_id, encode_text(notice))
        amend_records(tx, "answer_ref", {record.id: ref})
        queue_notice(tx, reply_to(tx, route, record, route.notice(notice), notice, ref), news)


def tell_meanwhile(
    tx: Tx, route: Route, record: RecordRow, text: str, news: News, choices: tuple[Choice, ...] = ()
) -> None:
    """Say something to a message that still waits for its turn. It is the record's interim."""
    if not text:
        return
    ref = contents.put_one(tx, record.generation_id, encode_text(text))
    work = Work.decode(record.work)
    work = replace(
        work, interim_refs=(*work.interim_refs, ref), notice_refs=(*work.notice_refs, ref)
    )
    amend_records(tx, "work", {record.id: work.encode()})
    parts = route.write(Reply(text, choices))
    queue_notice(tx, reply_to(tx, route, record, parts, text, ref), news)
    news.changed += (record.id,)


def notice_afterwards(tx: Tx, route: Route, record_id: int, text: str) -> list[Queued]:
    """Keep a notice with a closed record, and give it to be queued behind that record's reply."""
    if not text:
        return []
    record = live_records(tx, [record_id])[record_id]
    ref = contents.put_one(tx, record.generation_id, encode_text(text))
    work = Work.decode(record.work)
    amend_records(
        tx, "work", {record.id: replace(work, after_refs=(*work.after_refs, ref)).encode()}
    )
    return [reply_to(tx, route, record, parts, text, ref)] if (parts := route.notice(text)) else []


async def send_unstored(
    settings: Settings,
    route: Route,
    target: Target,
    text: str,
    record_id: int | None = None,
    thread_id: str = "",
) -> None:
    """Not by the outbox, so it opens no thread. It is tried once: a retry would need a copy."""
    try:
        async with asyncio.timeout(settings.settle_seconds):
            for part in route.notice(text):
                if route.note_unstored:
                    await route.note_unstored(part.text)
                await route.channel.send(
                    Outgoing(
                        key=secrets.token_hex(12),
                        target=target,
                        part=part,
                        message_id=str(record_id or ""),
                        thread_id=thread_id or thread_id_of(route.name, target.address),
                    )
                )
    except Exception as error:
        log.warning("notice.unsent", route=route.name, error=describe(error))
