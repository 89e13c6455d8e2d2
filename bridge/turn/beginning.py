"""The store operation that starts a lane's next turn."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise, takewhile
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import exists, func, select

from bridge.agents.questions import Audience
from bridge.agents.steps import Step
from bridge.agents.wording import Wording
from bridge.config.notices import Notices
from bridge.history import hosted
from bridge.intake.steering import MAX_CARRIED
from bridge.runtime.routing import Route
from bridge.store import Tx, contents, passes_over
from bridge.store.contents import value_of
from bridge.store.sql import among, checked, typed_row
from bridge.store.tables.schedules import schedules
from bridge.store.tables.threads import generations, records
from bridge.threads import pieces
from bridge.threads.generations import IS_OPEN, open_records
from bridge.threads.inputs import Inputs, close_steps, read_inputs, read_steps
from bridge.threads.records import (
    RECORDS,
    RecordRow,
    Status,
    amend_records,
    live_records,
    merge_records,
    start_runs,
)
from bridge.threads.state import StoredState, load_states, slots_for
from bridge.threads.work import NO_WORK, Work
from bridge.turn import budgets, outages
from bridge.turn.scheduling import load_schedules
from bridge.turn.suspects import DEATHS_TO_SUSPECT, Group, Suspect
from bridge.values.frozen import replace
from bridge.values.history import Message
from bridge.values.schedules import Schedule

MOST_WASTED_RUNS = 10
# A sender who never pauses is still answered, after this many quiet times.
_LONGEST_GATHERING = 4

_line = records.alias("line")
_IN_LINE = (
    select(_line.c.id)
    .where(
        _line.c.generation_id == generations.c.id,
        _line.c.closed_at.is_(None),
        _line.c.kind != "operator",
    )
    .correlate(generations)
)
_HEADS = (
    select(*RECORDS.selected_columns, *generations.c["key", "mode", "person_id", "stale"])
    .add_columns(value_of(generations.c.thread_id_ref))
    .add_columns(_IN_LINE.with_only_columns(func.max(_line.c.id)).scalar_subquery())
    .add_columns(exists().where(schedules.c.generation_id == generations.c.id))
    .add_columns(hosted.revision_of(generations.c.id))
    .select_from(generations)
    .join(
        records, records.c.id == _IN_LINE.with_only_columns(func.min(_line.c.id)).scalar_subquery()
    )
    .where(among(generations.c.thread, "threads"), IS_OPEN)
)
_CONTEXT = (
    select(generations.c.context_of, generations.c.id)
    .where(among(generations.c.context_of, "people"), checked(IS_OPEN))
    .order_by(generations.c.id)
)


class Surroundings(NamedTuple):
    """What a turn needs to know of its generation."""

    key: str
    mode: Literal["agent", "manual"]
    person_id: int | None
    stale: int
    thread_id: bytes
    last_id: int
    """The last record in its line."""
    has_schedules: bool
    revision: int | None
    """Its history's, as the turn began."""


@typed_row
class Fence(NamedTuple):
    """What may have changed under a run: of its record, and its history's revision."""

    id: int
    route: str
    status: Status
    attempt: int
    work: str | None
    draft: str | None
    error_ref: int | None
    revision: int | None


class Bid(Struct):
    thread: str
    routes: Mapping[str, Route]
    group: Group | None = None
    """The suspects that it begins with, if it is one."""


class Obstacle(Enum):
    NOTHING_TO_RUN = "the line is empty, or its head is paused or put back"
    UNKNOWN_ROUTE = "this worker does not know the route"


@dataclass(slots=True)
class Gathering:
    """More of the same turn may yet arrive."""

    wait_s: float


class Begun(Struct):
    record: RecordRow
    generation: Surroundings
    attempt: int
    route: Route
    inputs: Inputs
    revision: int | None = None
    state: StoredState | None = None
    context: list[int] = []
    """A person's earlier threads."""
    steps: Sequence[Step] = ()
    inherited: Sequence[Message] = ()
    """The messages of the turns that it corrects."""
    unanswered: Collection[str] = ()
    """For a failed turn that runs again: its messages in the history, and those of others that
    wait to. The agent gets them as turns, and not as the past."""
    origin: int | None = None
    """The first record of a turn that has since been merged or corrected."""
    schedules: Sequence[Schedule] = ()
    must_wait: bool = False
    over_budget: str | None = None

    @property
    def thread_id(self) -> str:
        return str(self.generation.thread_id, "utf-8")

    @property
    def notices(self) -> Notices:
        return self.route.config.notices_in(self.inputs.said[-1].envelope.sender.language)

    @property
    def unprompted(self) -> bool:
        """Whether nobody waits for it: it is an event's, and has had no answer from its sender."""
        asked = self.inputs.work.asked
        return self.record.kind == "event" and not any(each.answer_record for each in asked)

    def wording(self, to: Audience) -> Wording:
        return (self.notices if to == "sender" else self.route.config.notices_in(None)).wording

    def is_latest(self, row: RecordRow | Fence | None) -> bool:
        """The fence: a run that a later one has replaced writes nothing."""
        return bool(row and row.status == "accepted" and row.attempt == self.attempt)

    def deadline(self, now: float) -> float:
        return (self.inputs.work.waiting_since or now) + self.route.agent.retry_for_seconds

    @property
    def hopeless(self) -> str | None:
        """Why it is not to run again, if so."""
        deaths, work = self.record.unfinished_runs, self.inputs.work
        if work.trial and Suspect(self.record.id, deaths, work.trial).guilty:
            return "workers died every time that it ran"
        if work.wasted_runs >= MOST_WASTED_RUNS:
            return f"it ran {MOST_WASTED_RUNS} times, and lost its lease or its history every time"
        return None


@passes_over(lambda _, bids: [[bid.thread] for bid in bids])
def begin(tx: Tx, bids: list[Bid]) -> list[Begun | Gathering | Suspect | Obstacle]:
    threads = [bid.thread for bid in bids]
    tx.lock(threads)
    heads = _heads(tx, threads)
    chosen: list[Any] = [_choose(tx, bid, heads.pop(bid.thread, None)) for bid in bids]
    starting = {n: head for n, head in enumerate(chosen) if isinstance(head, tuple)}
    if not starting:
        return chosen
    rows = [row for row, _ in starting.values()]
    start_runs(tx, [row.id for row in rows])
    inputs = read_inputs(tx, rows, [Work.decode(row.work) for row in rows])
    for (n, (row, generation)), each in zip(starting.items(), inputs, strict=True):
        chosen[n] = Begun(row, generation, row.attempt + 1, bids[n].routes[row.route], each)
    turns = [each for each in chosen if isinstance(each, Begun)]
    _load_memory(tx, turns)
    if scheduled := [turn for turn in turns if turn.generation.has_schedules or turn.context]:
        load_schedules(tx, scheduled)
    _load_steps(tx, [turn for turn in turns if turn.inputs.work is not NO_WORK])
    _check_agents(tx, [turn for turn in turns if turn.generation.mode == "agent"])
    return chosen


_Head = tuple[RecordRow, Surroundings]


def _heads(tx: Tx, threads: list[str]) -> dict[str, _Head]:
    width = len(RecordRow._fields)
    pairs = [
        (RecordRow._make(row[:width]), Surroundings._make(row[width:]))
        for row in tx.all(_HEADS, threads=threads)
    ]
    return {pair[0].thread: pair for pair in pairs}


def _choose(tx: Tx, bid: Bid, found: _Head | None) -> _Head | Gathering | Suspect | Obstacle:
    if found is None or (head := found[0]).status == "paused" or (head.due_at or 0) > tx.now:
        return Obstacle.NOTHING_TO_RUN
    if (route := bid.routes.get(head.route)) is None:
        return Obstacle.UNKNOWN_ROUTE
    if head.unfinished_runs >= DEATHS_TO_SUSPECT:
        # Nothing is gathered: new messages must not share a suspect's fate.
        return _try_suspect(tx, bid, found)
    if head.album or route.config.overlap != "queue":
        return _gather(tx, head, found[1].last_id, route) or _heads(tx, [head.thread])[head.thread]
    return found


def _try_suspect(tx: Tx, bid: Bid, found: _Head) -> _Head | Suspect:
    head, work = found[0], Work.decode(found[0].work)
    if (suspect := Suspect(head.id, head.unfinished_runs, work.trial)).guilty:
        return found
    if not bid.group:
        return suspect
    tried = replace(work, trial=suspect.tried_in(bid.group, tx.now)).encode()
    amend_records(tx, "work", {head.id: tried})
    return head._replace(work=tried), found[1]


def _gather(tx: Tx, head: RecordRow, last_id: int, route: Route) -> Gathering | None:
    """Fold the messages that make one turn into the last of them."""
    work, overlap = Work.decode(head.work), route.config.overlap

    def apart(row: RecordRow) -> bool:
        its = Work.decode(row.work)
        # An album stays one turn though an operator has written behind it.
        in_album = row.album and row.album == head.album and not row.attempt
        return bool(its.beside or its.alone or (its.published and not in_album))

    if work.asked or apart(head):
        return None
    line = open_records(tx, head.thread) if last_id != head.id else [head]
    before = {later.id: earlier for earlier, later in pairwise(line)}

    def belongs(row: RecordRow) -> bool:
        same_voice = (row.sender, row.route) == (head.sender, head.route)
        same_turn = (
            overlap != "queue" or row.id == head.id or pieces.follows(tx, before[row.id], row)
        )
        return same_voice and same_turn and not apart(row)

    *earlier, last = takewhile(belongs, line[: max(1, MAX_CARRIED + 1 - len(work.carried))])
    quiet_s = max(
        route.config.quiet_seconds * (overlap == "merge"), pieces.QUIET_S * bool(last.album)
    )
    until = min(last.accepted_at + quiet_s, head.accepted_at + _LONGEST_GATHERING * quiet_s)
    if quiet_s and last.id == last_id and until > tx.now:
        return Gathering(min(until - tx.now, quiet_s))
    if not earlier:
        return None
    carried = (*work.carried, *(row.id for row in earlier))
    merged = replace(
        Work.decode(last.work),
        carried=carried,
        published=tuple(m for row in (*earlier, last) for m in Work.decode(row.work).published),
        step_refs=close_steps(tx, head, work).step_refs,
        corrects=work.corrects or Work.decode(last.work).corrects,
        waiting_since=work.waiting_since,
        notice_ref=work.notice_ref,
    )
    contents.erase(tx, [head.error_ref])
    merge_records(tx, head, last.id, merged)
    return None


def _load_memory(tx: Tx, turns: list[Begun]) -> None:
    for turn in turns:
        turn.revision = turn.generation.revision
        if declared := turn.route.agent.state:
            row, group = turn.record, turn.inputs.said[-1].envelope.group
            slots = slots_for(
                declared, row.generation_id, turn.generation.person_id, row.sender or "", group
            )
            turn.state = StoredState(row.route, slots, {})
    load_states(tx, [turn.state for turn in turns if turn.state])
    if people := {turn.generation.person_id: turn for turn in turns if turn.generation.person_id}:
        for person_id, generation_id in tx.all(_CONTEXT, people=list(people)):
            people[person_id].context.append(generation_id)


def _load_steps(tx: Tx, turns: list[Begun]) -> None:
    for turn, steps in zip(turns, read_steps(tx, [t.inputs.work for t in turns]), strict=True):
        work, record, turn.steps = turn.inputs.work, turn.record, steps
        turn.origin = next(iter(work.carried), None)
        if work.corrects:
            earlier = live_records(tx, list(work.corrects))
            first = earlier.get(work.corrects[0])
            turn.origin = next(iter(Work.decode(first and first.work).carried), work.corrects[0])
            ids = [each for row in earlier.values() for each in (row.history_ids or "").split()]
            found = (hosted.find_message(tx, record.generation_id, each) for each in ids)
            turn.inherited = [each.message for each in found if each and each.message]
        if work.published:
            line = [Work.decode(row.work) for row in open_records(tx, record.thread)]
            turn.unanswered = {message_id for each in line for message_id in each.published}


def _check_agents(tx: Tx, turns: list[Begun]) -> None:
    """Mark the turns that may not call their agent now. One that has begun is not refused."""
    budgeted = (turn for turn in turns if turn.route.has_budget)
    if fresh := [
        t for t in budgeted if not (t.steps or t.inputs.answers or t.inputs.work.published)
    ]:
        refusals = budgets.refusals(tx, [(turn.route, turn.record.sender) for turn in fresh])
        for turn, refusal in zip(fresh, refusals, strict=True):
            turn.over_budget = refusal
    for turn in turns:
        turn.must_wait = (turn.record.retry_at or 0) > tx.now
    if ready := [turn for turn in turns if not (turn.must_wait or turn.over_budget)]:
        allowed = outages.let_through(tx, [turn.record.route for turn in ready])
        for turn, may in zip(ready, allowed, strict=True):
            turn.must_wait = not may
