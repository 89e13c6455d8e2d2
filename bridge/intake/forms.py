"""A form that is filled in at once: opening it, and taking what is submitted."""

import asyncio
import re

import structlog
from pydantic_core import from_json, to_json

from bridge.channels.base import ChannelError
from bridge.config.settings import Settings
from bridge.delivery.notices import notices_for, send_unstored
from bridge.intake.admission import Arrival, Verdict, admit, already_seen, seen_digest
from bridge.intake.answers import take_answer
from bridge.intake.steering import Result, ignored, senders_head
from bridge.store import Store, Tx, contents
from bridge.threads.forms import as_submitted, shown_form
from bridge.threads.generations import locate
from bridge.threads.inputs import asked_refs, decode_question
from bridge.threads.questions import open_question, question_id
from bridge.threads.records import RecordRow, live_records
from bridge.threads.work import Asked, Work
from bridge.values.errors import ConflictError, InvalidRequestError, TooLargeError
from bridge.values.failures import describe
from bridge.values.forms import Form, ShownForm
from bridge.values.frozen import replace
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.messages import FormPress, Submission

log = structlog.get_logger()

_OPENS_IN_S = 2.5
_DOUBLE_CLICK_S = 10
_TOKEN = re.compile(r"([0-9]{1,18})\.([0-9]{1,9})")
_CLOSED = "this user has no such form open"
_TOO_LONG = f"a form's values have at most {MAX_TEXT_CHARS:,} characters in all"


def submit(tx: Tx, arrival: Arrival, submission: Submission) -> Result:
    """As in `steering`, the thread is located and locked. Only our own doors can be told no."""
    route, at_door = arrival.place.route, arrival.place.route.read_back
    if already_seen(tx, [seen_digest(tx, route.name, arrival.message.id)]):
        return admit(tx, [arrival])[0]
    twin = _is_twin(tx, arrival, submission)
    if twin or not (found := _open_form(tx, arrival, submission.token)):
        if at_door:
            return ConflictError(_CLOSED, code="no_question")
        if twin:
            return ignored(arrival.place)
        verdict = Verdict("refused", _CLOSED, arrival.notices.form_closed, once=True)
        return admit(tx, [replace(arrival, verdict=verdict)])[0]
    head, form = found
    names, values = [each.name for each in form.fields], submission.values
    if at_door and values.keys() - set(names):
        return InvalidRequestError(f"values: the form's fields are {', '.join(names)}")
    entries = {name: values.get(name) for name in names if name in values or not submission.partial}
    if len((stored := to_json(entries)).decode()) > MAX_TEXT_CHARS:
        verdict = Verdict("refused", _TOO_LONG, arrival.notices.too_long)
        refused = replace(arrival, verdict=verdict)
        return TooLargeError(_TOO_LONG) if at_door else admit(tx, [refused])[0]
    text = as_submitted(form, entries, notices_for(tx, route, head))
    return take_answer(tx, arrival, head, text, stored)


def _is_twin(tx: Tx, arrival: Arrival, submission: Submission) -> bool:
    """Whether these very values have come since that asking, as after a double click."""
    if not (named := _TOKEN.fullmatch(submission.token)):
        return False
    record_id, attempt = map(int, named.groups())
    record = live_records(tx, [record_id]).get(record_id)
    if record is None or record.thread != arrival.place.thread:
        return False
    since = [a for a in Work.decode(record.work).asked if a.attempt >= attempt and a.entries_ref]
    if not since:
        return False
    if stored := contents.get(tx, [ref := since[-1].entries_ref]).get(ref):
        return all(submission.values.get(k) == v for k, v in from_json(stored).items())
    # The values went as the turn ended.
    return tx.now - (since[-1].closed_at or 0) < _DOUBLE_CLICK_S


async def open_form(settings: Settings, store: Store, arrival: Arrival, press: FormPress) -> None:
    """A provider waits three seconds for this, so it waits for no turn and no outbox."""
    route, notices = arrival.place.route, arrival.notices
    shown = await store.transact(_shown, arrival, press.token)
    try:
        async with asyncio.timeout(_OPENS_IN_S):
            await press.show(shown or notices.form_closed)
    except (ChannelError, TimeoutError) as error:
        log.warning("form.unopened", route=route.name, error=describe(error))
        if shown:
            await send_unstored(settings, route, press.target, notices.form_unopened)


def _shown(tx: Tx, arrival: Arrival, token: str) -> ShownForm | None:
    locate(tx, [arrival.place])
    if not (found := _open_form(tx, arrival, token)):
        return None
    head, form = found
    return shown_form(form.text, form, token, notices_for(tx, arrival.place.route, head))


def _open_form(tx: Tx, arrival: Arrival, token: str) -> tuple[RecordRow, Form] | None:
    """An earlier asking of it will do: its sender may have typed something while they had it
    open, or may correct a value where they first gave it."""
    head = senders_head(tx, arrival)
    if head is None or head.status != "paused" or not (form := open_question(tx, head).form):
        return None
    *earlier, asked = Work.decode(head.work).asked
    while token != question_id(head.id, asked.attempt):
        if not (earlier and _continues(tx, earlier[-1], asked)):
            return None
        asked = earlier.pop()
    return head, form


def _continues(tx: Tx, earlier: Asked, later: Asked) -> bool:
    """A submission ends a form, unless some of it was turned back."""
    if earlier.key != later.key:
        return False
    form = decode_question(later, contents.get(tx, asked_refs(later))).form
    return not earlier.entries_ref or bool(form and form.errors)
