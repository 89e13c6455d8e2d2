"""Typing ahead: someone who knows a form answers its next field before the prompt has gone out.

Only a text that follows its sender's answer to the field before can do so. Nothing answers any
other question unseen.
"""

from bridge.runtime.news import News
from bridge.runtime.routing import Route
from bridge.store import Tx, contents
from bridge.threads.envelopes import read_envelope
from bridge.threads.forms import is_clear_unasked
from bridge.threads.generations import open_records
from bridge.threads.pieces import follows
from bridge.threads.questions import open_question, resume, typed_answer
from bridge.threads.records import RecordRow, amend_records, live_records, merge_answer
from bridge.threads.work import Work
from bridge.values.frozen import replace

WITHIN_S = 60
"""After the answer before. Later, its sender is more likely asking why nothing has come."""


def take_typed_ahead(tx: Tx, route: Route, thread: str, news: News) -> bool:
    """Answer a locked thread's unsent question with the text that waits behind it, if that may be.
    The caller then keeps the prompt from being sent, or its sender would answer twice."""
    head, *line = open_records(tx, thread)
    asked = Work.decode(head.work).asked
    if not (line and asked[-1].follows_on) or asked[-1].overtaken:
        return False
    if not (row := _next_text(tx, line, asked[-2].answer_record or 0)) or row.route != route.name:
        return False
    question, text = open_question(tx, head), contents.get(tx, [row.text_ref])[row.text_ref]
    answer = typed_answer(tx, route.channel, head, question, text.decode(), read_envelope(tx, row))
    if not (answer and is_clear_unasked(question, answer)):
        return False
    ref = row.text_ref
    if answer != text.decode():
        contents.erase(tx, [ref])
        ref = contents.put_one(tx, row.generation_id, contents.encode_text(answer))
        amend_records(tx, "text_ref", {row.id: ref})
    # All that it can have is a signature's logo.
    contents.erase(tx, Work.decode(row.work).file_refs)
    merge_answer(tx, row.id, head.id)
    news.changed += (row.id,)
    work = replace(Work.decode(head.work), asked=(*asked[:-1], replace(asked[-1], unseen=True)))
    resume(tx, head._replace(work=work.encode()), ref, news, answer_record=row.id)
    return True


def _next_text(tx: Tx, line: list[RecordRow], answer_id: int) -> RecordRow | None:
    """Its sender's very next message. One behind that would fill the wrong field."""
    if not (answer := live_records(tx, [answer_id]).get(answer_id)):
        return None
    row = next((r for r in line if r.id > answer.id and r.sender == answer.sender), None)
    if not row or row.accepted_at - answer.accepted_at > WITHIN_S or follows(tx, answer, row):
        return None
    work = Work.decode(row.work)
    apart = row.kind != "message" or work.alone or work.beside or work.corrects or work.published
    return None if apart or row.attempt or work.carried else row
