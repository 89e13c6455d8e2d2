"""A question that its sender may not have read. A press answers it, but nothing that they type.

While it is being sent again, their text waits. If it has failed or is held, their text shows that
they are there, so it is tried once more. After that its turn fails, and the line moves.
"""

from collections.abc import Sequence

from bridge.delivery.notices import end_with_notice, notices_for
from bridge.delivery.outbox import PartRow, Precedence, locked_parts, retry_part, withdraw_parts
from bridge.intake.steering import start_over
from bridge.runtime.news import Job, News
from bridge.runtime.routing import Route
from bridge.store import Tx
from bridge.threads.closing import end_turn
from bridge.threads.inputs import has_acted
from bridge.threads.questions import amend_question
from bridge.threads.records import RecordRow, live_records
from bridge.threads.work import Work

UNDELIVERED = "its question could not be delivered"
DISCARDED = "its question was discarded"


def unsent_parts(tx: Tx, route: Route, record: RecordRow) -> list[PartRow]:
    """Of a locked record's open question to its sender."""
    # Where the caller reads the record, it has the question whatever the outbox holds.
    if record.status != "paused" or route.read_back:
        return []
    if (asked := Work.decode(record.work).asked[-1]).to != "sender":
        return []
    parts = sorted(locked_parts(tx, record_ids=[record.id]))
    # Ids rise with time, so this leaves out an earlier notice or question of the same turn.
    return [part for part in parts if part.id > asked.text_ref and _is_unsent(part)]


def send_again(
    tx: Tx, route: Route, record: RecordRow, unsent: Sequence[PartRow], news: News
) -> None:
    if not (stopped := [part for part in unsent if part.due_at is None]):
        return
    if Work.decode(record.work).asked[-1].resent or _any_discarded(stopped):
        fail_unasked(tx, route, record, news)
        return
    amend_question(tx, record, resent=True)
    for part in stopped:
        retry_part(tx, part)
    news.jobs += ((Job.DELIVER, stopped[0].id, tx.now),)


def fail_unasked(tx: Tx, route: Route, record: RecordRow, news: News) -> None:
    # The question goes, so a later run has to ask again.
    start_over(tx, record, news)
    record = live_records(tx, [record.id])[record.id]
    notices = notices_for(tx, route, record)
    acted = has_acted(tx, record, Work.decode(record.work))
    notice = notices.failed_midway if acted else notices.failed
    end_with_notice(tx, route, record, UNDELIVERED, notice, news, status="failed")


def cancel_if_discarded(tx: Tx, route: Route, record: RecordRow, news: News) -> None:
    """An operator has chosen silence, so there is no notice."""
    if _any_discarded(unsent := unsent_parts(tx, route, record)):
        withdraw_parts(tx, [part for part in unsent if part.status != "discarded"], DISCARDED)
        end_turn(tx, record, "cancelled", DISCARDED, news)


def _any_discarded(parts: Sequence[PartRow]) -> bool:
    return any(part.status == "discarded" for part in parts)


def _is_unsent(part: PartRow) -> bool:
    if part.precedence == Precedence.REACTION:
        return False
    in_doubt = bool(part.unknown_outcomes or part.unanswered)
    match part.status:
        case "sending":
            # An answer may overtake the provider's own, but a repeat may well hang again.
            return in_doubt
        case "discarded":
            # This is how an operator says that it did arrive.
            return not in_doubt
        case _:
            return part.status in ("pending", "failed", "held")
