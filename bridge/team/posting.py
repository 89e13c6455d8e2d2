"""Posting questions and hand-offs to the team's chat, and rewriting a question once it closes."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_core import to_json

from bridge.agents.questions import Question
from bridge.delivery.claiming import Posting
from bridge.delivery.outbox import withdraw_parts
from bridge.delivery.posts import PostRow, close_post, find_posts, insert_post, parts_of
from bridge.delivery.queueing import Bulletin
from bridge.runtime.routing import Routing
from bridge.runtime.teams import Team
from bridge.store import Tx, contents
from bridge.store.contents import encode_text
from bridge.team import wording
from bridge.team.wording import paragraphs
from bridge.threads.envelopes import read_envelope
from bridge.threads.generations import GenerationRow, thread_digest
from bridge.threads.handles import handle_of, thread_link
from bridge.threads.questions import open_question
from bridge.threads.records import RecordRow, live_records
from bridge.threads.work import Work
from bridge.values.happenings import Happening
from bridge.values.messages import Choice, Part, Reply

PRESS_PREFIX = "team:"
# A longer prompt would flood the chat, and a part of one is nothing to approve by.
MOST_PROMPT_CHARS = 12_000
_CLOSINGS = ("question.closed", "post.erased")
_ROOM_FOR_OUTCOME = "x " * 250


def chat_queue(tx: Tx, team: Team) -> str:
    return thread_digest(tx, team.route.name, team.target.address)


@dataclass(frozen=True, slots=True)
class Poster:
    public_url: str | None

    def tell(
        self, tx: Tx, team: Team, what: Happening, generation: GenerationRow | None
    ) -> list[Bulletin]:
        """`generation` is None if it has been erased."""
        if what.type in _CLOSINGS:
            found = find_posts(tx, "question", [str(what.facts["question_id"])])
            return [each for post in found for each in _close(tx, team, post, what)]
        record = live_records(tx, [what.record_id or 0]).get(what.record_id or 0)
        if not (generation and record):
            return []
        envelope = read_envelope(tx, record)
        sender_id = envelope.sender.id or envelope.target.address
        about = f"{wording.who(envelope.sender.name, sender_id)} on {record.route}"
        link = thread_link(self.public_url, record.route, generation.id, generation.thread)
        if what.type == "question.opened":
            # Something later in the same batch may have closed it.
            if record.status != "paused":
                return []
            question = open_question(tx, record)
            return _post(tx, team, record, question.id, *_asking(team, question, about, link))
        place = f"/console#threads/{record.route}/{handle_of(generation.id, generation.thread)}"
        text = paragraphs(f"**A person is needed** by {about}.", link or f"`{place}`")
        return _post(tx, team, record, None, team.route.channel.render(Reply(text)), None)


def team_for(routing: Routing, what: Happening) -> Team | None:
    """The team whose chat is to be told of this, if any is."""
    if what.type in _CLOSINGS:
        team = routing.last_teams.get(what.route or "")
        return team if team and team.route.name in routing.known else None
    # Whoever takes a thread over has no need to be called to it.
    called = what.type == "thread.handed_off" and what.facts.get("by") == "agent"
    return routing.teams.get(what.route or "") if called or what.type == "question.opened" else None


def _asking(
    team: Team, question: Question, about: str, link: str | None
) -> tuple[Sequence[Part], str]:
    """The parts, and what stays of the last of them once the question has closed."""
    render, heading = team.route.channel.render, wording.heading(question.id)
    if len(question.text) > MOST_PROMPT_CHARS:
        text = paragraphs(f"{heading} about {about} is too long for a chat.", link)
        return render(Reply(paragraphs(text, "Read and answer it in the console."))), text
    lasting = paragraphs(f"{heading} about {about}", wording.block(question.text), link)
    ahead: Sequence[Part] = ()
    # Only one message can be rewritten, so the buttons of a long prompt get their own.
    if len(_with_ways_to_answer(team, question, paragraphs(lasting, _ROOM_FOR_OUTCOME))) > 1:
        ahead, lasting = render(Reply(lasting)), f"{heading} is above."
    return [*ahead, *_with_ways_to_answer(team, question, lasting)], lasting


def _with_ways_to_answer(team: Team, question: Question, text: str) -> Sequence[Part]:
    render = team.route.channel.render
    if not question.choices:
        typed = wording.command(team, question.id, "YOUR ANSWER")
        how = f"Reply to this message, or send {typed}" if team.route.editor else f"Send {typed}"
        return render(Reply(paragraphs(text, how)))
    choices = tuple(
        Choice(label, f"{PRESS_PREFIX}{question.id}:{number}")
        for number, label in enumerate(question.shown)
    )
    parts = render(Reply(text, choices))
    if choices[0].value.encode() in to_json([part.extra for part in parts]):
        return parts
    # The channel's own list would read the labels as Markdown, and would not say how to answer.
    how = f"Send {wording.command(team, question.id, 'NUMBER')}"
    return render(Reply(paragraphs(text, wording.numbered(question.shown), how)))


def _post(
    tx: Tx,
    team: Team,
    record: RecordRow,
    question_id: str | None,
    parts: Sequence[Part],
    lasting: str | None,
) -> list[Bulletin]:
    [post_id], generation_id = tx.new_ids(1), record.generation_id
    bulletins = _bulletins(tx, team, generation_id, parts)
    bulletins[-1].posting = Posting(post_id)
    post = PostRow(
        id=post_id,
        generation_id=generation_id,
        record_id=record.id,
        route=record.route,
        team_route=team.route.name,
        queue=chat_queue(tx, team),
        question=question_id,
        text_ref=contents.put_one(tx, generation_id, encode_text(lasting)) if lasting else None,
        part_ids=" ".join(str(each.id) for each in bulletins),
        message=None,
        posted_at=tx.now,
        closed_at=None if question_id else tx.now,
    )
    insert_post(tx, post)
    return bulletins


def _close(tx: Tx, team: Team, post: PostRow, what: Happening) -> list[Bulletin]:
    if post.closed_at:
        return []
    # A message's id would name another message in a chat that the team has since moved to.
    edits = team.route.editor is not None and post.queue == chat_queue(tx, team)
    tx.lock([post.queue, chat_queue(tx, team)])
    lasting = contents.get(tx, [post.text_ref]).get(post.text_ref)
    heading = wording.heading(post.question or "")
    if lasting is None:
        text = f"{heading} is closed: what it was about has been erased."
    elif edits:
        text = paragraphs(lasting.decode(), _outcome(tx, post, what))
    else:
        text = f"{heading}: {_outcome(tx, post, what)}"
    # An operator's retry must not bring the buttons back.
    withdraw_parts(tx, [part for part in parts_of(tx, post) if part.due_at is None])
    parts = team.route.channel.render(Reply(text))
    bulletins = _bulletins(tx, team, post.generation_id, parts)
    bulletins[0].posting = Posting(post.id, rewrites=True) if edits else None
    close_post(tx, post, [each.id for each in bulletins])
    return bulletins


def _outcome(tx: Tx, post: PostRow, what: Happening) -> str:
    if (outcome := str(what.facts["outcome"])) != "answered":
        return wording.OUTCOMES.get(outcome, wording.OUTCOMES["cancelled"])
    [record] = live_records(tx, [post.record_id or 0]).values()
    asked = Work.decode(record.work).asked[-1]
    values = contents.get(tx, [asked.answer_ref, asked.operator_ref])
    answer, by = values[asked.answer_ref], values.get(asked.operator_ref, b"admin")
    return f"Answered {wording.quoted(answer.decode())} by {wording.quoted(by.decode())}."


def _bulletins(
    tx: Tx, team: Team, generation_id: int | None, parts: Sequence[Part]
) -> list[Bulletin]:
    # First, so that the ids rise in the order in which they join the queue.
    tx.lock([queue := chat_queue(tx, team)])
    return [
        Bulletin(
            id=part_id,
            route=team.route,
            queue=queue,
            generation_id=generation_id,
            target=team.target,
            part=part,
        )
        for part_id, part in zip(tx.new_ids(len(parts)), parts, strict=True)
    ]
