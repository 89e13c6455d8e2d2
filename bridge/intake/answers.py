"""What a sender's message or press means while their turn is paused on a question.

As in `steering`, the thread is located and locked, and the arrival is never changed.

Only the one who was asked can answer or miss. A text that comes while the question is `unsent`
is neither. Once an operator has asked the sender something, the next text may be meant for them: it
waits, and the question is put again. A second miss cancels any question but an approval, and not
even a no is assumed, since the question may be "Keep your booking?".
"""

from bridge.agents.pauses import NO
from bridge.agents.questions import Question
from bridge.delivery.notices import tell_meanwhile
from bridge.delivery.outbox import withdraw_parts
from bridge.intake.admission import Accepted, Arrival, Verdict, admit
from bridge.intake.ahead import take_typed_ahead
from bridge.intake.steering import Result, ignored, refuse_if_capped, senders_head
from bridge.intake.unsent import send_again, unsent_parts
from bridge.store import Tx, contents
from bridge.threads.closing import end_turn
from bridge.threads.generations import open_records
from bridge.threads.pieces import follows
from bridge.threads.questions import (
    amend_question,
    buttons,
    open_question,
    resume,
    typed_answer,
)
from bridge.threads.records import RecordRow, live_records
from bridge.threads.work import Asked, Work
from bridge.values.frozen import replace

MISSED = "the sender wrote twice without answering its question"
_THANKS_EVERY_S = 300


def answer_or_admit(tx: Tx, arrival: Arrival, pressed: str | None = None) -> Result:
    """A message for a paused thread is the answer, if it can be; otherwise it waits in line."""
    head = senders_head(tx, arrival)
    if head is None or head.status != "paused":
        return ignored(arrival.place) if pressed else admit_as_no_answer(tx, arrival)
    question, asked = open_question(tx, head), Work.decode(head.work).asked[-1]
    if pressed:
        labels = {each.value: each.label for each in buttons(head.id, head.attempt, question)}
        if question.to == "sender" and pressed in labels:
            return take_answer(tx, arrival, head, labels[pressed])
        return ignored(arrival.place)
    route, message = arrival.place.route, arrival.message
    unsent = unsent_parts(tx, route, head)
    put = question.to == "sender" and not unsent
    answer = put and typed_answer(tx, route.channel, head, question, message.text, message)
    if answer and not asked.overtaken:
        return take_answer(tx, arrival, head, answer)
    [result] = admit(tx, [arrival])
    if not isinstance(result, Accepted) or not result.news.wake:
        return result
    *earlier, own = open_records(tx, head.thread)
    if follows(tx, earlier[-1], own):
        return result
    if question.to == "operator":
        _acknowledge(tx, arrival, head, asked, own, result)
    elif put and asked.missed and not asked.overtaken:
        _give_up(tx, arrival, head, question, own, result)
    elif put:
        _ask_again(tx, arrival, head, question, asked, own, result)
    elif take_typed_ahead(tx, route, head.thread, result.news):
        withdraw_parts(tx, unsent)
    else:
        send_again(tx, route, head, unsent, result.news)
    return result


def admit_as_no_answer(tx: Tx, arrival: Arrival) -> Result:
    """For what can neither answer a question nor miss it: a card's button, or another member's
    message in a group. If it must wait behind one, its sender is told, once for that wait."""
    [result] = admit(tx, [arrival])
    if not isinstance(result, Accepted) or not result.news.wake:
        return result
    *earlier, own = open_records(tx, arrival.place.thread)
    if not earlier or earlier[0].status != "paused":
        return result
    result.stalled = True
    result.news.changed += (own.id,)
    if not any(
        row.sender == own.sender and Work.decode(row.work).notice_refs for row in earlier[1:]
    ):
        tell_meanwhile(tx, arrival.place.route, own, arrival.notices.behind_question, result.news)
    return result


def take_answer(
    tx: Tx, arrival: Arrival, head: RecordRow, answer: str, entries: bytes | None = None
) -> Result:
    arrival = replace(arrival, message=replace(arrival.message, text=answer, attachments=()))
    if refused := refuse_if_capped(tx, arrival):
        return refused
    [result] = admit(tx, [replace(arrival, verdict=Verdict("merged", merged_into=head.id))])
    if isinstance(result, Accepted) and result.record_id and not result.repeated:
        own = live_records(tx, [result.record_id])[result.record_id]
        # A press shows that a send with no outcome did arrive.
        withdraw_parts(tx, unsent_parts(tx, arrival.place.route, head))
        resume(tx, head, own.text_ref, result.news, answer_record=own.id, entries=entries)
    return result


def _acknowledge(
    tx: Tx, arrival: Arrival, head: RecordRow, asked: Asked, own: RecordRow, result: Accepted
) -> None:
    result.stalled = True
    result.news.changed += (own.id,)
    if asked.thanked_at is None or not 0 <= tx.now - asked.thanked_at < _THANKS_EVERY_S:
        amend_question(tx, head, thanked_at=tx.now)
        # Nobody was told of an event's question when it was asked.
        first = head.kind == "event" and asked.thanked_at is None
        notice = arrival.notices.asked_operator if first else arrival.notices.passed_on
        tell_meanwhile(tx, arrival.place.route, own, notice, result.news)


def _ask_again(
    tx: Tx,
    arrival: Arrival,
    head: RecordRow,
    question: Question,
    asked: Asked,
    own: RecordRow,
    result: Accepted,
) -> None:
    route, notices = arrival.place.route, arrival.notices
    text = notices.choose if question.choices else notices.answer_in_words
    if asked.overtaken:
        text = question.text
    elif text and route.name != head.route:
        # A linked person was asked on another of their accounts.
        text = f"{question.text}\n\n{text}"
    amend_question(tx, head, missed=asked.missed or not asked.overtaken, overtaken=False)
    tell_meanwhile(tx, route, own, text, result.news, buttons(head.id, head.attempt, question))
    result.stalled = True


def _give_up(
    tx: Tx, arrival: Arrival, head: RecordRow, question: Question, own: RecordRow, result: Accepted
) -> None:
    """Only an approval has an answer that is safe to assume. To the agent's own question, such as
    "Keep your booking?", a no may do as much harm as a yes."""
    if question.labels:
        declined = contents.put_one(tx, head.generation_id, NO.encode())
        resume(tx, head, declined, result.news, outcome="missed")
    else:
        end_turn(tx, head, "cancelled", MISSED, result.news, outcome="missed")
        tell_meanwhile(tx, arrival.place.route, own, arrival.notices.question_dropped, result.news)
