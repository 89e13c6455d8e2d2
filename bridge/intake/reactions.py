"""A participant's reaction to one of our messages: it is feedback, and perhaps a turn."""

from sqlalchemy import bindparam, select

from bridge.delivery.outbox import IN_LINE
from bridge.intake.admission import Accepted, Arrival, admit
from bridge.runtime.news import News
from bridge.store import Tx
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import seen
from bridge.threads.envelopes import read_envelope
from bridge.threads.feedback import change_feedback, take_back
from bridge.threads.generations import Place, locate, sender_digest, thread_digest
from bridge.threads.provider_ids import already_seen, find_sent, seen_digest
from bridge.threads.records import RecordRow, lock_record
from bridge.values.errors import BridgeError, NotFoundError
from bridge.values.frozen import replace
from bridge.values.messages import Reaction
from bridge.values.quotes import Quote

_ON_THE_WIRE = select(outbox.c.id).where(
    outbox.c.queue == bindparam("queue"), IN_LINE, outbox.c.status == "sending"
)


def react(tx: Tx, arrival: Arrival, reaction: Reaction) -> Accepted | BridgeError:
    place, route = arrival.place, arrival.place.route
    result = Accepted(None, place.thread_id, News(place.thread))
    digest = seen_digest(tx, route.name, reaction.id)
    if route.config.reactions == "off" or already_seen(tx, [digest]):
        return result
    # Providers do not all say which of a chat's threads it is in, so the reply's record does.
    sent = find_sent(tx, route, reaction.to)
    record = lock_record(tx, sent.record_id) if sent else None
    if route.read_back and not _was_shown(tx, record, place):
        return NotFoundError("this user has had no such reply")
    if record is None:
        queue = thread_digest(tx, route.name, place.address)
        result.too_early = not sent and bool(tx.first(_ON_THE_WIRE, queue=queue))
        return result
    added = change_feedback(tx, record, sender_digest(tx, route.name, reaction.sender.id), reaction)
    # Where a removal names only this event, that leads to its feedback.
    tx.insert(
        seen, [{"digest": digest, "record_id": max(added.values(), default=None), "at": tx.now}]
    )
    if added and route.config.reactions == "turn":
        [started] = admit(tx, [_as_turn(tx, arrival, reaction, record, [*added][-1])])
        assert isinstance(started, Accepted)
        result = started
    else:
        result.news.thread = record.thread
    if route.read_back:
        result.news.changed += (record.id,)
    return result


def unreact(tx: Tx, digest: str) -> None:
    """Remove the feedback that the event with this digest gave, if it gave any."""
    if ref := already_seen(tx, [digest]).get(digest):
        take_back(tx, ref)


def _was_shown(tx: Tx, record: RecordRow | None, place: Place) -> bool:
    """At our own doors, a caller can name any record."""
    if record is None or record.route != place.route.name:
        return False
    replied = record.status in ("answered", "paused") or record.answer_ref
    return bool(replied) and read_envelope(tx, record).target.address == place.address


def _as_turn(
    tx: Tx, arrival: Arrival, reaction: Reaction, record: RecordRow, emoji: str
) -> Arrival:
    target, place = read_envelope(tx, record).target, arrival.place
    if target.address != place.address:
        locate(tx, [place := Place(place.route, target.address, place.group, sender=place.sender)])
    message = replace(
        arrival.message,
        id=f"{reaction.id}\nturn",
        target=target,
        text=emoji,
        mentioned=False,
        kind="reaction",
        value=emoji,
        quotes=(Quote(id=reaction.to, ours=True),),
    )
    # The feedback stands, so the event cannot be turned away for a full line.
    return replace(arrival, place=place, message=message, retries_full=False, retries_capped=False)
