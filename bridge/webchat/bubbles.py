"""What a web chat visitor sees of a record. Only what is named here reaches the page."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from bridge.agents.questions import Question
from bridge.history.codec import StoredMedia
from bridge.runtime.routing import Route
from bridge.store import Tx, contents
from bridge.threads.answers import interim_files, stored_media
from bridge.threads.envelopes import Envelope
from bridge.threads.feedback import feedback_on
from bridge.threads.ids import history_id
from bridge.threads.offers import decode_reply
from bridge.threads.questions import buttons, open_question
from bridge.threads.records import RecordRow
from bridge.threads.work import Work
from bridge.values.cards import Button, Card
from bridge.values.frozen import replace
from bridge.values.messages import Choice
from bridge.webchat.forms import PageForm, page_form
from bridge.webchat.markdown import Node, blocks_of

Author = Literal["visitor", "agent", "operator", "gateway"]
Rank = tuple[float, int]
"""A time, and then a row id. Ids rise with time, and are all that some texts have."""

PAGE_ID, CONTROL = "sent", "control"
"""Keys of a target's details: the page's own id for a message, and the button that sent one."""


@dataclass(frozen=True, slots=True)
class Attached:
    name: str
    media_type: str
    path: str


@dataclass(frozen=True, slots=True)
class Option:
    """A button. Its `value` is the token that a press sends, and never the agent's own value."""

    label: str
    value: str | None
    url: str | None = None


@dataclass(frozen=True, slots=True)
class ShownCard:
    title: str
    text: str
    image_url: str | None
    fields: list[tuple[str, str]]
    buttons: list[Option]
    blocks: list[Node] | None = None


@dataclass(frozen=True, slots=True)
class Bubble:
    key: str
    record: int
    rank: Rank
    by: Author
    body: str
    """A visitor's text as typed, or anyone else's Markdown."""
    blocks: list[Node] | None = None
    """That Markdown, parsed. It is filled in outside the transaction."""
    sent: str | None = None
    """The id under which the page sent it."""
    files: tuple[Attached, ...] = ()
    choices: tuple[Choice, ...] = ()
    form: PageForm | None = None
    cards: tuple[ShownCard, ...] = ()
    suggestions: tuple[Option, ...] = ()
    reactions: tuple[str, ...] = ()
    """The agent's on a visitor's message, or the visitor's on a reply."""
    rateable: bool = False


async def parsed(bubble: Bubble) -> Bubble:
    if bubble.by == "visitor":
        return bubble
    cards = [replace(card, blocks=await blocks_of(card.text)) for card in bubble.cards]
    return replace(bubble, blocks=await blocks_of(bubble.body), cards=tuple(cards))


def thumbs_on(tx: Tx, row: RecordRow) -> tuple[str, ...]:
    given = feedback_on(tx, [row.id])[row.id] if Work.decode(row.work).has_feedback else []
    return tuple(each.emoji for each in given)


def bubbles_of(
    tx: Tx, route: Route, address: str, row: RecordRow, rows: Mapping[int, RecordRow]
) -> list[Bubble]:
    """`rows` are the records that are shown with it, itself among them."""
    work = Work.decode(row.work)
    refs = [row.envelope_ref, row.text_ref, row.answer_ref, work.notice_ref]
    refs += [work.elements_ref, work.reaction_ref, *work.interim_words]
    values = contents.get(tx, [*refs, *(each.text_ref for each in work.asked)])
    envelope = Envelope.decode(values[row.envelope_ref])
    if envelope.target.address != address:
        return []
    record = _Record(tx, route, row, rows, work, envelope, values)
    return [*record.opening(), *record.meanwhile(), *record.reply(), *record.afterwards()]


@dataclass(slots=True)
class _Record:
    tx: Tx
    route: Route
    row: RecordRow
    rows: Mapping[int, RecordRow]
    work: Work
    envelope: Envelope
    values: dict[int | None, bytes]

    def opening(self) -> Iterator[Bubble]:
        row, details = self.row, self.envelope.target.details
        # An event's text is for the agent alone.
        if row.kind == "event" or self.envelope.kind == "reaction" or CONTROL in details:
            return
        files = tuple(
            Attached(each.name, each.media_type, f"files/{row.id}/{number}?of=visitor")
            for number, each in enumerate(self.envelope.attachments)
        )
        if (text := self._text(row.text_ref)) or files:
            by: Author = "operator" if self.work.by_operator else "visitor"
            rank = row.accepted_at, row.id
            bubble = Bubble(str(row.id), row.id, rank, by, text, files=files)
            reactions = tuple(filter(None, [self._text(self.work.reaction_ref)]))
            yield replace(bubble, sent=details.get(PAGE_ID), reactions=reactions)

    def meanwhile(self) -> Iterator[Bubble]:
        row, work = self.row, self.work
        for place, ref in enumerate(each for each in work.interim_refs if each in self.values):
            files = tuple(
                Attached(each.name, each.media_type, f"files/{row.id}/{number}?interim={place}")
                for number, each in enumerate(interim_files(work, ref, self.values))
            )
            yield from self._said(f"aside{ref}", "agent", ref, files)
        if row.status == "accepted":
            yield from self._said(f"aside{work.notice_ref}", "gateway", work.notice_ref)
        for number, asked in enumerate(work.asked):
            if asked.to != "sender" or asked.unseen:
                continue
            for bubble in self._said(f"question{number}", "agent", asked.text_ref):
                is_open = row.status == "paused" and asked is work.asked[-1]
                question = open_question(self.tx, row) if is_open else None
                choices = buttons(row.id, row.attempt, question) if question else ()
                # Its choices are stored after the words that lead in to it, and its text before.
                rank = self._within(asked.asked_at or bubble.rank[0]), asked.choices_ref
                form = self._form(question) if question and question.form else None
                yield replace(bubble, rank=rank, choices=choices, form=form)

    def reply(self) -> Iterator[Bubble]:
        row = self.row
        erasing = row.kind == "message" and self.envelope.target.details.get(CONTROL) == "erase"
        if not row.closed_at or erasing:
            return
        files = tuple(
            Attached(media.name or "file", media.media_type, f"files/{row.id}/{number}")
            for number, media in enumerate(stored_files(self.tx, row, "reply"))
        )
        by: Author = "operator" if row.kind == "operator" else "agent"
        # A notice is no part of the history.
        by = by if row.status == "answered" and row.history_ids else "gateway"
        rank, text = (
            (_closed_at(row), row.answer_ref or _reply_id(self.work)),
            self._text(row.answer_ref),
        )
        bubble = Bubble(history_id(row.id, "reply"), row.id, rank, by, text, files=files)
        if by != "gateway":
            bubble = replace(bubble, reactions=thumbs_on(self.tx, row), rateable=by == "agent")
        yield from self._unless_empty(bubble, self.work.elements_ref)

    def afterwards(self) -> Iterator[Bubble]:
        for ref in self.work.after_refs:
            for bubble in self._said(f"aside{ref}", "gateway", ref):
                yield replace(bubble, rank=(max(self.row.closed_at or 0, self._time_of(ref)), ref))

    def _unless_empty(self, bubble: Bubble, elements_ref: int | None) -> Iterator[Bubble]:
        if elements_ref in self.values:
            reply = decode_reply("", self.values[elements_ref])
            cards, suggestions = map(_card, reply.cards), map(_option, reply.suggestions)
            yield replace(bubble, cards=tuple(cards), suggestions=tuple(suggestions))
        elif bubble.body or bubble.files:
            yield bubble

    def _form(self, question: Question) -> PageForm | None:
        return page_form(question, self.route.config.notices_in(self.envelope.sender.language))

    def _text(self, ref: int | None) -> str:
        return self.values.get(ref, b"").decode()

    def _said(
        self, part: str, by: Author, ref: int | None, files: tuple[Attached, ...] = ()
    ) -> Iterator[Bubble]:
        if ref and ref in self.values:
            row, rank = self.row, (self._within(self._time_of(ref)), ref)
            bubble = Bubble(
                history_id(row.id, part), row.id, rank, by, self._text(ref), files=files
            )
            yield from self._unless_empty(bubble, dict(self.work.interim_elements).get(ref))

    def _time_of(self, ref: int) -> float:
        """A text with no time of its own takes that of the last thing with a lower id."""
        rows = self.rows.values()
        times = [each.accepted_at for each in rows if each.id < ref]
        times += [_closed_at(e) for e in rows if e.closed_at and (e.answer_ref or ref) < ref]
        return max(times + [each.asked_at or 0 for each in self.work.asked if each.text_ref < ref])

    def _within(self, at: float) -> float:
        return min(max(at, self.row.accepted_at), _closed_at(self.row))


def _option(button: Button) -> Option:
    return Option(button.label, button.token, button.url)


def _card(card: Card) -> ShownCard:
    fields, options = list(card.fields.items()), list(map(_option, card.buttons))
    return ShownCard(card.title, card.text or "", card.image_url, fields, options)


def _reply_id(work: Work) -> int:
    """For a reply with no text: behind all that came before it, and ahead of a later notice."""
    return min(work.after_refs, default=2**53) - 1


def _closed_at(row: RecordRow) -> float:
    # A worker's clock may be behind that of the doors.
    return max(row.closed_at or math.inf, row.accepted_at)


def stored_files(tx: Tx, row: RecordRow, part: str = "") -> list[StoredMedia]:
    """Those that the history has of a record's message, or of its reply."""
    if not row.history_ids or (part and row.status != "answered"):
        return []
    return stored_media(tx, row.generation_id, history_id(row.id, part))
