"""Events that act on a thread at once, instead of waiting in its line.

Each function takes one event whose thread is located and locked. None changes its arrival, because
the store runs a batch again when one of its items fails.
"""

from sqlalchemy import bindparam, select

from bridge.delivery.outbox import withdraw_records
from bridge.intake.admission import (
    Accepted,
    Arrival,
    Verdict,
    admit,
    already_seen,
    charge,
    seen_digest,
)
from bridge.intake.listening import overheard
from bridge.runtime.news import News
from bridge.store import Tx, contents
from bridge.store.tables.threads import records
from bridge.threads.closing import end_turn
from bridge.threads.generations import (
    Place,
    move,
    open_generations,
    open_records,
    sender_digest,
)
from bridge.threads.inputs import close_steps, has_acted, own_refs
from bridge.threads.pieces import album_of
from bridge.threads.questions import (
    close_question,
)
from bridge.threads.records import (
    RecordRow,
    shut_out,
)
from bridge.threads.work import Work
from bridge.values.errors import BridgeError
from bridge.values.frozen import replace

MAX_CARRIED = 50
"""The most messages that one turn takes in besides its own."""


_LATEST_ALBUMS = (
    select(records.c.album)
    .where(records.c.generation_id == bindparam("generation_id"))
    .order_by(records.c.id.desc())
    .limit(MAX_CARRIED)
)

Result = Accepted | BridgeError

STOPPED = "stopped by the sender"


def stop(tx: Tx, arrival: Arrival) -> Result:
    """`/stop` ends the turn at the head of the line, if it is the sender's own."""
    notices = arrival.notices
    head = senders_head(tx, arrival)
    notice = notices.stopped if head else notices.nothing_to_stop
    if head and has_acted(tx, head, Work.decode(head.work)):
        notice = notices.stopped_midway
    [result] = admit(tx, [replace(arrival, verdict=Verdict("answered", notice=notice))])
    if head and isinstance(result, Accepted) and not result.repeated:
        end_turn(tx, head, "cancelled", STOPPED, result.news)
    return result


def trails_album(arrival: Arrival) -> bool:
    """Whether this is a group's album item that counts only if another item mentioned us."""
    message, groups = arrival.message, arrival.place.route.config.groups
    return bool(message.album) and message.group and not message.mentioned and groups != "all"


def join_album(tx: Tx, arrival: Arrival) -> Result:
    """An album starts no turn until one of its items has mentioned us."""
    album = album_of(tx, arrival.place.route.name, arrival.message)
    generation = open_generations(tx, [arrival.place.thread]).get(arrival.place.thread)
    if generation and album in tx.scalars(_LATEST_ALBUMS, generation_id=generation.id):
        return admit(tx, [arrival])[0]
    listens = arrival.place.route.config.groups == "listen"
    return admit(tx, [overheard(arrival)])[0] if listens else ignored(arrival.place)


def interrupt(tx: Tx, arrival: Arrival, accepted: Accepted) -> None:
    """Shut out the sender's running turn, so that the next run takes in the new message too."""
    line = open_records(tx, arrival.place.thread)
    head, work = line[0], Work.decode(line[0].work)
    same_voice = all((each.sender, each.route) == (head.sender, head.route) for each in line)
    mergeable = (
        not (work.asked or work.beside or work.published) and len(work.carried) < MAX_CARRIED
    )
    apart = any(Work.decode(each.work).alone for each in line)
    if len(line) > 1 and head.unfinished_runs and same_voice and mergeable and not apart:
        start_over(tx, head, accepted.news)


def follow(tx: Tx, place: Place, address: str) -> Accepted:
    move(tx, place, address)
    return ignored(place)


def refuse_if_capped(tx: Tx, arrival: Arrival) -> Result | None:
    """An answer or an edit runs the agent as a message does, so it counts as one."""
    route, message = arrival.place.route, arrival.message
    if already_seen(tx, [seen_digest(tx, route.name, message.id)]):
        return None
    sender = sender_digest(tx, route.name, message.sender.id)
    refusal = charge(
        tx, route.config, sender, retries=arrival.retries_capped, language=message.sender.language
    )
    if isinstance(refusal, Verdict):
        return admit(tx, [replace(arrival, verdict=refusal)])[0]
    return refusal


def senders_head(tx: Tx, arrival: Arrival) -> RecordRow | None:
    line = open_records(tx, arrival.place.thread)
    return line[0] if line and is_senders(tx, line[0], arrival) else None


def is_senders(tx: Tx, record: RecordRow, arrival: Arrival) -> bool:
    sender = sender_digest(tx, arrival.place.route.name, arrival.message.sender.id)
    return not arrival.message.group or record.sender == sender


def ignored(place: Place) -> Accepted:
    return Accepted(None, place.thread_id, News(place.thread))


def start_over(tx: Tx, record: RecordRow, news: News) -> None:
    """Shut out a locked, open turn, whether it waits, runs or is paused, and let it run afresh.

    Its answers were given to another request, so they go, with its memo and its open question.
    Its steps stay.
    """
    work = close_steps(tx, record, close_question(tx, record, "cancelled"))
    if work.asked:
        withdraw_records(tx, [record.id])
    contents.erase(tx, [work.memo_ref, *(ref for each in work.asked for ref in own_refs(each))])
    fresh = record.work and replace(work, asked=(), noted=0, memo_ref=None).encode()
    shut_out(tx, record, fresh, news)
