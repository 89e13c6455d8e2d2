"""What a colleague sends from the provider's own inbox. It is kept as an operator's send is."""

from sqlalchemy import bindparam, select

from bridge.delivery.outbox import IN_LINE
from bridge.history import hosted
from bridge.history.publishing import Group
from bridge.intake.admission import Accepted
from bridge.intake.steering import ignored
from bridge.runtime.unstored import unstored_digest
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.store.tables.outbox import outbox
from bridge.store.tables.threads import authors, seen
from bridge.threads import waits
from bridge.threads.answers import answer_message, stored_as
from bridge.threads.closing import make_way
from bridge.threads.generations import (
    GENERATIONS,
    Place,
    list_under_routes,
    open_generations,
    open_records,
    thread_digest,
)
from bridge.threads.names import reach
from bridge.threads.provider_ids import already_seen, seen_digest, sent_digest
from bridge.threads.records import (
    Ending,
    close_records,
    insert_records,
    live_records,
    record_row,
    shut_out,
)
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.messages import Echo, Reply, Target
from bridge.values.quotes import clip

_SENT = select(outbox.c.id).where(outbox.c.reported_as == bindparam("digest"))
_TRIED = select(outbox.c.text_ref).where(
    outbox.c.queue == bindparam("queue"), IN_LINE, outbox.c.attempt > 0
)
_CLOCKS_DIFFER_S = 2


def keep_echo(tx: Tx, place: Place, echo: Echo) -> Accepted:
    """It opens no thread: the account also writes to people who have never written to the route."""
    route, result = place.route, ignored(place)
    digest = seen_digest(tx, route.name, echo.id)
    found = open_generations(tx, [place.thread]).get(place.thread)
    if not found or already_seen(tx, [digest]):
        return result
    if route.note_unstored and _is_ours(tx, place, found.id, echo):
        return result
    owner, text = found.id, clip(echo.text, MAX_TEXT_CHARS)
    _, envelope = reach(tx, route, Target(place.address))
    envelope_ref, text_ref = contents.put(
        tx, [(owner, envelope.encode()), (owner, encode_text(text))]
    )
    [record_id] = tx.new_ids(1)
    row = record_row(tx, record_id, owner, route.name, kind="operator")
    insert_records(tx, [row | {"envelope_ref": envelope_ref, "answer_ref": text_ref}])
    tx.insert(seen, [{"digest": digest, "record_id": record_id, "at": tx.now}])
    if place.member:
        tx.insert(
            authors, [{"record_id": record_id, "generation_id": owner, "sender": place.member}]
        )
    list_under_routes(tx, {(owner, route.name): record_id})
    if line := open_records(tx, place.thread):
        make_way(tx, line, text)
        if line[0].status == "accepted" and line[0].unfinished_runs:
            # An operator's send would have waited for the lane. This one has left, so the turn
            # runs again and sees it.
            head = live_records(tx, [line[0].id])[line[0].id]
            shut_out(tx, head, head.work, result.news)
    message = stored_as(answer_message(record_id, Reply(text), by="operator"), text_ref, None)
    hosted.append_groups(tx, [Group(owner, [message])])
    close_records(tx, [Ending(record_id, "answered", None, text_ref, message.id)])
    waits.attend(tx, owner)
    result.news.changed += (record_id,)
    return result


def _is_ours(tx: Tx, place: Place, generation_id: int, echo: Echo) -> bool:
    route = place.route.name
    tx.lock([queue := thread_digest(tx, route, place.address)])
    if tx.first(_SENT, digest=sent_digest(tx, route, echo.id)):
        return True
    # It has overtaken the answer to its send, or that answer was lost.
    tried = tx.scalars(_TRIED, queue=queue)
    texts = {each.decode().strip() for each in contents.get(tx, tried).values()}
    if tried and (not echo.typed or echo.typed.strip() in texts):
        return True
    # A delete took the rows by which a late echo would be known.
    [generation] = tx.all(GENERATIONS, ids=[generation_id])
    if echo.sent_at < generation.opened_at - _CLOCKS_DIFFER_S:
        return True
    return bool(already_seen(tx, [unstored_digest(tx, route, echo.typed)]))
