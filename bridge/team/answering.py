"""Answers that are given in the team's chat. They are taken ahead of intake, so they start no turn
and need no place on the chat's own `allow` list.

A bare choice counts in a direct chat, or with a mention. The approver is asked which question they
mean if another is open or has just closed, or if they wrote to the agent there just before the
post. If they have since, the message is the agent's.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select

from bridge.admin.takeover import answer_question
from bridge.config.settings import Settings
from bridge.delivery.notices import send_unstored
from bridge.delivery.posts import PostRow, current_questions, find_posts, parts_of, post_shown_as
from bridge.intake.admission import already_seen, seen_digest
from bridge.runtime.audit import Action, open_entries
from bridge.runtime.news import Announcer, News
from bridge.runtime.routing import Route, Routing
from bridge.runtime.teams import Team
from bridge.store import Store, Tx
from bridge.store.sql import among
from bridge.store.tables.threads import seen, thread_index
from bridge.team import wording
from bridge.team.posting import PRESS_PREFIX, chat_queue
from bridge.threads.generations import (
    follow_aliases,
    open_generations,
    sender_digest,
    thread_digest,
)
from bridge.threads.links import linked
from bridge.threads.matching import match_answer
from bridge.threads.questions import open_question, question_id
from bridge.threads.records import RecordRow, live_records, lock_record
from bridge.values.actions import AuditAction
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.messages import Event, Inbound, Press
from bridge.values.threads import PERSON_PREFIX

_ID = r"([0-9]{1,18}\.[0-9]{1,9})"
_PRESS = re.compile(rf"{PRESS_PREFIX}{_ID}:([0-9]{{1,4}})")
# Someone who copies the command from a post may take its backticks along.
_COMMAND = re.compile(rf"(?is)\s*(`?)/?answer\s+#?{_ID}(?:[\s:,]+|$)(.*)")
_NUMBER = re.compile(r"\s*[0-9]{1,2}\.?\s*")
# For this long after a question closes, an answer that names none may have been meant for it.
_STILL_IN_MIND_S = 600
_ACTIVE_AT = select(thread_index.c.active_at).where(among(thread_index.c.generation_id, "ids"))


@dataclass(frozen=True, slots=True)
class _Attempt:
    question: str
    """Empty in a reply to a hand-off, which is not for the agent either."""
    typed: str = ""
    pressed: int | None = None
    in_passing: bool = False
    """A reply to the post, which may be no more than talk about it."""
    ambiguous: bool = False


@dataclass(slots=True)
class _Heard:
    notice: str = ""
    news: list[News] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class TeamAnswers:
    settings: Settings
    store: Store
    announcer: Announcer
    routing: Routing

    async def take(self, route: Route, events: Sequence[Event]) -> list[Event]:
        """Act on those that are answers, and give the others back."""
        teams = {n: team for n, team in self.routing.teams.items() if team.route.name == route.name}
        rest: list[Event] = []
        for event in events:
            if isinstance(event, Inbound | Press) and (attempt := await self._read(teams, event)):
                heard = await self.store.transact(_hear, route, teams, event, attempt)
                await self.announcer.tell(*heard.news)
                await send_unstored(self.settings, route, event.target, heard.notice)
            else:
                rest.append(event)
        return rest

    async def _read(self, teams: dict[str, Team], event: Inbound | Press) -> _Attempt | None:
        if isinstance(event, Press):
            found = _PRESS.fullmatch(event.value)
            return found and _Attempt(found[1], pressed=int(found[2]))
        if event.forwarded or event.kind != "message":
            return None
        here = [team for team in teams.values() if team.meets_at(event.target)]
        if found := _COMMAND.fullmatch(event.text):
            # Elsewhere on the route, and from anyone else, these are just a customer's words.
            if here or any(_approver(team, event) for team in teams.values()):
                return _Attempt(found[2], found[3].strip().removesuffix(found[1]))
            return None
        return await self.store.query(_implied, here, event) if here else None


def _approver(team: Team, event: Inbound | Press) -> str | None:
    aliases = event.aliases if isinstance(event, Inbound) else ()
    return team.approver(event.sender, () if event.group else (event.target.address, *aliases))


def _implied(tx: Tx, here: list[Team], message: Inbound) -> _Attempt | None:
    """The answer that a message is, though it names no question."""
    for team in here:
        queue = chat_queue(tx, team)
        for shown_as in _replied_to(message):
            if post := post_shown_as(tx, queue, shown_as):
                return _Attempt(post.question or "", message.text, in_passing=True)
    if message.group and not message.mentioned:
        return None
    attempts = (_bare_choice(tx, team, message) for team in here if _approver(team, message))
    return next(filter(None, attempts), None)


def _bare_choice(tx: Tx, team: Team, message: Inbound) -> _Attempt | None:
    since = tx.now - _STILL_IN_MIND_S
    posts = current_questions(tx, chat_queue(tx, team), since)
    if not (post := next((p for p in posts if _picks_a_choice(tx, p, message.text)), None)):
        return None
    # An approver may also talk to the agent here, and a yes to that must approve nothing.
    talked_at = _last_talk(tx, team, message)
    if talked_at > post.posted_at or (post.closed_at and talked_at > since):
        return None
    unseen = post.closed_at is None and _is_unsent(tx, post)
    ambiguous = len(posts) > 1 or unseen or talked_at > post.posted_at - _STILL_IN_MIND_S
    return _Attempt(post.question or "", message.text, ambiguous=ambiguous)


def _last_talk(tx: Tx, team: Team, message: Inbound) -> float:
    """When this conversation last had a message of its own. A turn that is open counts as now."""
    addresses = (message.target.address, *message.aliases)
    threads = [thread_digest(tx, team.route.name, address) for address in addresses]
    threads += [
        *follow_aliases(tx, threads).values(),
        *(tx.digest("thread", PERSON_PREFIX + key) for _, key in linked(tx, threads).values()),
    ]
    own = open_generations(tx, threads).values()
    if any(each.waiting for each in own):
        return math.inf
    return max(tx.scalars(_ACTIVE_AT, ids=[each.id for each in own]), default=0.0)


def _replied_to(message: Inbound) -> list[str]:
    """The ids of the messages that it quotes, or in whose thread it is."""
    quoted = [quote.id for quote in message.quotes if quote.id]
    # Where messages are numbered by chat, an event's id has the chat ahead of that number.
    numbers = [each.rpartition(":")[2] for each in quoted]
    return list(filter(None, {message.target.details.get("thread"), *quoted, *numbers}))


def _picks_a_choice(tx: Tx, post: PostRow, text: str) -> bool:
    if _NUMBER.fullmatch(text):
        return True
    record = _asking(post, live_records(tx, [post.record_id or 0]).get(post.record_id or 0))
    question = record and open_question(tx, record)
    return bool(question and question.choices and match_answer(question, text) is not None)


def _is_unsent(tx: Tx, post: PostRow) -> bool:
    return any(part.status in ("pending", "failed", "discarded") for part in parts_of(tx, post))


def _asking(post: PostRow, record: RecordRow | None) -> RecordRow | None:
    """The record, if it still waits on this very question."""
    waits = record and record.status == "paused"
    return (
        record
        if record and waits and question_id(record.id, record.attempt) == post.question
        else None
    )


def _hear(
    tx: Tx, route: Route, teams: dict[str, Team], event: Inbound | Press, attempt: _Attempt
) -> _Heard:
    tx.lock([digest := seen_digest(tx, route.name, event.id)])
    if already_seen(tx, [digest]):
        return _Heard()
    tx.insert(seen, [{"digest": digest, "record_id": None, "at": tx.now}])
    heard = _judge(tx, teams, event, attempt)
    example = wording.command(next(iter(teams.values())), attempt.question, "1")
    who = wording.quoted(event.sender.name or event.sender.id)
    heard.notice = heard.notice.format(who=who, question=attempt.question, example=example)
    return heard


def _judge(tx: Tx, teams: dict[str, Team], event: Inbound | Press, attempt: _Attempt) -> _Heard:
    post = next(iter(find_posts(tx, "question", [attempt.question])), None)
    # The list that counts is that of the route which asked, as it is now.
    if post is None or (team := teams.get(post.route)) is None:
        if attempt.in_passing:
            return _Heard()
        named = any(_approver(team, event) for team in teams.values())
        return _Heard(wording.UNKNOWN if named else wording.NOT_AN_APPROVER)
    approver = _approver(team, event)
    record = _asking(post, lock_record(tx, post.record_id or 0))
    if record is None:
        # Talk goes on under a question long after it has closed.
        late = approver and (post.closed_at or tx.now) > tx.now - _STILL_IN_MIND_S
        if attempt.in_passing and not late:
            return _Heard()
        return _Heard(wording.CLOSED if approver else wording.NOT_AN_APPROVER)
    question = open_question(tx, record)
    if attempt.pressed is None:
        answer = match_answer(question, attempt.typed)
    else:
        answer = next(iter(question.shown[attempt.pressed :]), None)
    if answer is None and attempt.in_passing:
        return _Heard()
    entry = Action(None, AuditAction.ANSWER_IN_CHAT, record.route, ids={str(record.id)})
    entry.digests = {record.thread, sender_digest(tx, team.route.name, approver or event.sender.id)}
    if approver is None:
        entry.status, entry.code = 403, "not_an_approver"
        open_entries(tx, [entry])
        return _Heard(wording.NOT_AN_APPROVER)
    if attempt.ambiguous:
        return _Heard(wording.WHICH)
    if answer is None:
        return _Heard(wording.NO_CHOICE)
    if len(answer) > MAX_TEXT_CHARS:
        return _Heard(wording.TOO_LONG)
    by = f"{event.sender.name} ({approver})" if event.sender.name else approver
    (_, answer_id), news = answer_question(tx, record.thread, answer, question.id, record.id, by)
    entry.ids.add(answer_id)
    entry.status = 200
    open_entries(tx, [entry])
    return _Heard(news=[news])
