"""Presses of a reply's buttons: by token, or by the number under which a button was listed.

Each function takes one arrival whose thread is located and locked.
"""

import re

from sqlalchemy import bindparam, select

from bridge.history import hosted
from bridge.intake.admission import Accepted, Arrival, already_seen, seen_digest
from bridge.intake.answers import admit_as_no_answer, answer_or_admit
from bridge.intake.steering import Result
from bridge.runtime.news import News
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.outbox import outbox
from bridge.threads.generations import open_records
from bridge.threads.ids import record_of
from bridge.threads.offers import OfferRow, find_offer, latest_offer, note_press, read_buttons
from bridge.threads.work import Work
from bridge.values.cards import Button
from bridge.values.frozen import replace
from bridge.values.messages import Inbound
from bridge.values.tokens import Token

# With the marks that people put around a number, and those that make an emoji of it.
_NUMBER = re.compile(r"\s*+[#(\[*]?(\d{1,3})[\ufe0f\u20e3.)\]!*\u3002]{0,2}\s*+")
_UNSENT = select(outbox.c.id).where(
    outbox.c.record_id == bindparam("record_id"),
    outbox.c.id > bindparam("since"),
    outbox.c.file_ref.is_(None),
    among(outbox.c.status, "statuses"),
    # The first count leaves out sends in an outage, and the second those whose worker died.
    outbox.c.unknown_outcomes == 0,
    outbox.c.unanswered == 0,
)


def press(tx: Tx, arrival: Arrival, token: Token, label: str | None) -> Result:
    """A token that names nothing here is no button of ours, so all that is known is its label."""
    place, offer = arrival.place, find_offer(tx, arrival.place, token)
    if offer and (button := read_buttons(tx, offer).get(token.number)):
        return _admit(tx, arrival, offer, button)
    digest = seen_digest(tx, place.route.name, arrival.message.id)
    if label or already_seen(tx, [digest]):
        words = replace(arrival.message, text=label or "")
        # Not as an answer: an old "Yes" was meant for something else.
        return admit_as_no_answer(tx, replace(arrival, message=words))
    return Accepted(None, place.thread_id, News(place.thread))


def typed_number(message: Inbound) -> int | None:
    found = _NUMBER.fullmatch(message.text)
    typed = message.kind == "message" and not message.attachments
    return int(found[1]) if found and typed else None


def press_or_admit(tx: Tx, arrival: Arrival, number: int) -> Result:
    offer = latest_offer(tx, arrival.place.thread)
    if offer and offer.route == arrival.place.route.name and _is_latest(tx, arrival, offer):
        numbers = set(map(int, offer.listed.split()))
        listed = {n: button for n, button in read_buttons(tx, offer).items() if n in numbers}
        # Labels come first: when the buttons are "2" and "5", "2" does not mean the second.
        labelled = [button for button in listed.values() if button.label == str(number)]
        if button := labelled[0] if len(labelled) == 1 else listed.get(number):
            return _admit(tx, arrival, offer, button)
    return answer_or_admit(tx, arrival)


def _is_latest(tx: Tx, arrival: Arrival, offer: OfferRow) -> bool:
    """Whether it is the last thing that the sender can have read."""
    line = open_records(tx, arrival.place.thread)
    for record in line[:1]:
        work = Work.decode(record.work)
        if record.status == "paused" or (record.id != offer.record_id and work.interim_refs):
            return False
    unsent = ["pending", "failed", "discarded"]
    if tx.first(_UNSENT, record_id=offer.record_id, since=offer.elements_ref, statuses=unsent):
        return False
    if any(record.id == offer.record_id for record in line):
        return True
    return offer.record_id in map(record_of, hosted.since_last_reply(tx, offer.generation_id))


def _admit(tx: Tx, arrival: Arrival, offer: OfferRow, button: Button) -> Result:
    message = replace(arrival.message, text=button.label, kind="press", value=button.value)
    result = admit_as_no_answer(tx, replace(arrival, message=message))
    if isinstance(result, Accepted) and result.record_id and not result.repeated:
        note_press(tx, offer, result.record_id)
    return result
