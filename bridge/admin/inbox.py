"""What needs a person, on all of a key's routes.

An item is one thread's waits of one kind on one route. A call's cost follows the number of waits,
and never the size of the store.

Callers that wait for news share one query of the waits' summary, five times a second, so no signal
is needed.
"""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, Literal, get_args

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, bindparam, exists, func, select, tuple_

from bridge.admin.assigning import operator_named
from bridge.admin.previews import openings, previews
from bridge.agents.questions import Question
from bridge.config.settings import Settings
from bridge.delivery.outbox import read_parts
from bridge.runtime.callers import Caller
from bridge.store import Row, Store, Tx, contents
from bridge.store.pages import Page
from bridge.store.sql import among, checked
from bridge.store.tables.base import Id, Time
from bridge.store.tables.inbox import assignments, waits
from bridge.store.tables.people import links, people
from bridge.store.tables.threads import generations, thread_index
from bridge.threads import waits as waiting
from bridge.threads.assignments import assignees
from bridge.threads.generations import OPEN_ID, read_generations
from bridge.threads.handles import handle_of
from bridge.threads.names import ThreadName
from bridge.threads.questions import open_question
from bridge.threads.records import live_records
from bridge.threads.waits import MOST_IDS, Kind
from bridge.values.errors import InvalidRequestError
from bridge.values.times import moment

Reason = Literal["question", "handoff", "failed_turn", "undelivered"]

FAILURES_AHEAD = 20
"""So many of a page's failed turns, and of its undelivered replies, keep their places in it."""
LOOK_EVERY_S = 0.2

_KINDS: tuple[Kind, ...] = get_args(Kind)
_FAILURES = ("failed_turn", "undelivered")
_POSITION = re.compile(r"([0-9]{1,12}\.[0-9]{1,20})_([0-9]{1,18})")
_START = (0.0, 0)

_own, _kin, _kins = people.alias("own"), people.alias("kin"), generations.alias("kins")
_SURVIVOR = func.coalesce(_own.c.merged_into, _own.c.id)
# Subqueries and not joins, so that each is found by its key whatever the planner believes.
_KINS_ID = select(_kins.c.id).where(_kins.c.thread == _kin.c.thread, _kins.c.closed_at.is_(None))
_LISTED_ELSEWHERE = select(func.count()).where(
    thread_index.c.generation_id == _KINS_ID.correlate(_kin).scalar_subquery(),
    ~among(thread_index.c.route, "reach"),
)
_KIN_ELSEWHERE = select(func.count()).where(
    (_kin.c.id == _SURVIVOR) | (_kin.c.merged_into == _SURVIVOR),
    _LISTED_ELSEWHERE.scalar_subquery() > 0,
)
_LINKED_ELSEWHERE = select(func.count()).where(
    links.c.person_id == _SURVIVOR, ~among(links.c.route, "reach")
)
# As `person_routes` finds them: reading a person's thread needs a key that has them all.
_ELSEWHERE = (
    select(_KIN_ELSEWHERE.scalar_subquery() + _LINKED_ELSEWHERE.scalar_subquery())
    .join_from(generations, _own, _own.c.id == generations.c.person_id)
    .where(generations.c.id == waits.c.generation_id)
)
_IN_REACH = among(waits.c.route, "reach") & (func.coalesce(_ELSEWHERE.scalar_subquery(), 0) == 0)
_ON_ROUTE = waits.c.route == bindparam("route")
_ASSIGNEE = (
    select(assignments.c.assignee)
    .where(assignments.c.generation_id == waits.c.generation_id)
    .scalar_subquery()
)
_earlier = waits.alias("earlier")
_FIRST_OF_ITS_ITEM = ~exists().where(
    _earlier.c.generation_id == waits.c.generation_id,
    checked(
        (_earlier.c.kind == waits.c.kind)
        & (_earlier.c.route == waits.c.route)
        & (_earlier.c.id < waits.c.id)
    ),
)
_OF_GENERATIONS = select(waits).where(among(waits.c.generation_id, "ids")).order_by(waits.c.id)
_FAILED = select(waits.c.id).where(waits.c.kind == "failed_turn", _ON_ROUTE)
_FAILED_IN_THREAD = _FAILED.where(
    waits.c.generation_id == OPEN_ID.scalar_subquery(), among(waits.c.id, "ids")
)
_FAILED_BEFORE = _FAILED.where(waits.c.since <= bindparam("before"))
_FAILED_BEFORE_IN_REACH = _FAILED_BEFORE.where(_IN_REACH)
_VERSION = select(
    func.count(),
    func.sum(waits.c.id),
    func.max(waits.c.since),
    select(func.max(assignments.c.change_id)).scalar_subquery(),
).select_from(waits)


class Item(BaseModel):
    route: str
    thread_id: str
    handle: str
    """What the console's address calls the thread."""
    reason: Reason
    since: datetime
    name: str | None
    """The participant's, if their channel gives one."""
    preview: str | None
    """The start of their latest message; or of the operator's answer to it, the message that
    failed, or the reply that was not delivered."""
    question: Question | None = None
    assignee: str | None
    participant_wrote_last: bool | None = None
    """Of a hand-off: false from an operator's reply until the participant's next message."""
    cause: str | None = None
    """Why the first of its turns failed, or of its parts was not delivered."""
    count: int
    """How many turns have failed, or parts were not delivered. Otherwise 1."""
    message_ids: list[str] = []
    """The paused message, the first hundred that have failed, or that of the first part."""
    delivery_ids: list[str] = []
    """The first hundred parts."""


class Waiting(BaseModel):
    """All of the key's items, but for hand-offs in which an operator wrote last."""

    total: int
    mine: int
    unassigned: int


class InboxPage(Page[Item]):
    counts: dict[Reason, int]
    """The items of each reason, on the route and of the assignee that were asked for."""
    waiting: Waiting
    version: str
    """Changes when something begins or ends waiting, or is assigned."""
    at: datetime
    """The gateway's time, to measure waits against."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Wanted:
    route: str | None
    reason: Reason | None
    assignee: str | None
    """A name, `me` or `none`."""
    cursor: str | None
    limit: int


@dataclass(eq=False, repr=False)
class Inbox:
    settings: Settings
    store: Store
    closing: asyncio.Event

    async def page(self, caller: Caller, wanted: Wanted) -> InboxPage:
        retention_s = self.settings.answer_retention_seconds
        return await self.store.query(read_page, caller, wanted, retention_s)

    async def wait_for_change(self, version: str, seconds: float) -> None:
        """It looks at SQL, so it needs no signal from the process that makes the change."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while await self.store.read(_versions, None) == version:
            if self.closing.is_set() or (now := loop.time()) >= deadline:
                return
            # All who wait wake together, and share one query.
            await asyncio.sleep(min(LOOK_EVERY_S - now % LOOK_EVERY_S, deadline - now))


def read_page(tx: Tx, caller: Caller, wanted: Wanted, retention_s: float) -> InboxPage:
    positions, limited = _positions(wanted.cursor), caller.routes is not None
    values = {"reach": sorted(caller.routes or ()), "route": wanted.route}
    tally = tx.all(_tally(limited), **values)
    names = [row.assignee for row in tally if row.assignee]
    assignee = operator_named(caller, names, wanted.assignee)
    counts = Counter[Kind]()
    for row in tally:
        if wanted.route in (None, row.route) and (not wanted.assignee or row.assignee == assignee):
            counts[row.kind] += row.size
    statement = _firsts(limited, bool(wanted.route), bool(wanted.assignee))
    ranked = []
    for kind, count in counts.items():
        if wanted.reason in (None, _reason(kind)):
            since, after_id = positions[kind]
            where = {"kind": kind, "since": since, "id": after_id, "assignee": assignee or ""}
            rows = tx.all(statement, **values, **where, most=min(count, wanted.limit + 1))
            ranked += [(_rank(row, place), row) for place, row in enumerate(rows)]
    shown = [row for _, row in sorted(ranked)[: wanted.limit]]
    positions |= {row.kind: (row.since, row.id) for row in shown}
    pressing = [row for row in tally if row.kind != "attended"]
    return InboxPage(
        items=_describe(tx, shown, retention_s),
        next_cursor=_cursor(positions) if len(ranked) > len(shown) else None,
        counts={
            reason: sum(count for kind, count in counts.items() if _reason(kind) == reason)
            for reason in get_args(Reason)
        },
        waiting=Waiting(
            total=sum(row.size for row in pressing),
            mine=sum(row.size for row in pressing if row.assignee == caller.name),
            unassigned=sum(row.size for row in pressing if row.assignee is None),
        ),
        version=_versions(tx, [None])[0],
        at=moment(tx.now),
    )


def dismiss(tx: Tx, thread: ThreadName, record_ids: list[int]) -> list[int]:
    """Take failed turns out of the inbox, and return those that were in it."""
    tx.lock([thread.digest])
    ids = tx.scalars(_FAILED_IN_THREAD, thread=thread.digest, route=thread.route, ids=record_ids)
    waiting.end(tx, ids)
    return sorted(ids)


def dismiss_all(tx: Tx, caller: Caller, route: str, before: float) -> int:
    statement = _FAILED_BEFORE if caller.routes is None else _FAILED_BEFORE_IN_REACH
    ids = tx.scalars(statement, route=route, before=before, reach=sorted(caller.routes or ()))
    waiting.end(tx, ids)
    return len(ids)


@cache
def _tally(limited: bool) -> Select[str, str, str | None, int]:
    """The number of items of each kind, route and assignee."""
    rows = select(*waits.c["generation_id", "kind", "route"]).distinct()
    items = (rows.where(_IN_REACH) if limited else rows).subquery()
    keys = items.c.kind, items.c.route, assignments.c.assignee
    return (
        select(*keys, func.count().label("size"))
        .outerjoin(assignments, assignments.c.generation_id == items.c.generation_id)
        .group_by(*keys)
    )


@cache
def _firsts(limited: bool, on_route: bool, by_assignee: bool) -> Select[Any]:
    """The first wait of each item of one kind, longest first, from a position on."""
    position = tuple_(bindparam("since", type_=Time), bindparam("id", type_=Id))
    filters: list[tuple[bool, ColumnElement[bool]]] = [
        (on_route, _ON_ROUTE),
        (by_assignee, func.coalesce(_ASSIGNEE, "") == bindparam("assignee")),
        (limited, _IN_REACH),
    ]
    return (
        select(waits)
        .where(waits.c.kind == bindparam("kind"), tuple_(waits.c.since, waits.c.id) > position)
        .where(*(condition for applies, condition in filters if applies), _FIRST_OF_ITS_ITEM)
        .order_by(waits.c.since, waits.c.id)
        .limit(bindparam("most"))
    )


def _reason(kind: Kind) -> Reason:
    return "handoff" if kind == "attended" else kind


def _rank(row: Row, place: int) -> tuple[int, float, int]:
    """Neither an outage nor conversations that wait on their participants may bury a question."""
    if row.kind in _FAILURES and place >= FAILURES_AHEAD:
        return 2, row.since, row.id
    return int(row.kind == "attended"), row.since, row.id


def _cursor(positions: dict[Kind, tuple[float, int]]) -> str:
    return ",".join("{}_{}".format(*positions[kind]) for kind in _KINDS)


def _positions(cursor: str | None) -> dict[Kind, tuple[float, int]]:
    """Each kind has its own, so that no item is passed over as those ahead of it leave."""
    if cursor is None:
        return dict.fromkeys(_KINDS, _START)
    found = [each for part in cursor.split(",") if (each := _POSITION.fullmatch(part))]
    if len(found) != len(_KINDS):
        raise InvalidRequestError("cursor: must be a next_cursor of the inbox")
    return {kind: (float(at[1]), int(at[2])) for kind, at in zip(_KINDS, found, strict=True)}


def _versions(tx: Tx, callers: list[None]) -> list[str]:
    [summary] = tx.all(_VERSION)
    return [tx.digest("inbox", *map(str, summary))[:16]] * len(callers)


def _describe(tx: Tx, firsts: Sequence[Row], retention_s: float) -> list[Item]:
    if not firsts:
        return []
    owners = read_generations(tx, list({row.generation_id for row in firsts}))
    thread_ids = contents.get(tx, [row.thread_id_ref for row in owners.values()])
    shown, assigned = previews(tx, list(owners), retention_s), assignees(tx, list(owners))
    ids = defaultdict(list)
    for row in tx.all(_OF_GENERATIONS, ids=list(owners)):
        ids[row.generation_id, row.kind, row.route].append(str(row.id))
    records = live_records(tx, [r.id for r in firsts if r.kind in ("question", "failed_turn")])
    parts = {p.id: p for p in read_parts(tx, [r.id for r in firsts if r.kind == "undelivered"])}
    refs = {n: row.text_ref or row.answer_ref for n, row in records.items()}
    refs |= {n: row.text_ref for n, row in parts.items()}
    texts, items = openings(tx, refs.values()), []
    for row in firsts:
        owner = owners[row.generation_id]
        own, preview = ids[owner.id, row.kind, row.route], shown[owner.id]
        item = Item(
            route=row.route,
            thread_id=thread_ids[owner.thread_id_ref].decode(),
            handle=handle_of(owner.id, owner.thread),
            reason=_reason(row.kind),
            since=moment(row.since),
            name=preview.name,
            preview=preview.latest if row.kind == "attended" else preview.message,
            assignee=assigned.get(owner.id),
            count=len(own),
        )
        if row.kind == "question":
            item.question, item.message_ids = open_question(tx, records[row.id]), own
        elif row.kind == "failed_turn":
            item.cause, item.message_ids = records[row.id].reason, own[:MOST_IDS]
        elif row.kind == "undelivered":
            item.cause, item.delivery_ids = parts[row.id].reason, own[:MOST_IDS]
            item.message_ids = [str(parts[row.id].record_id)]
        else:
            item.participant_wrote_last = row.kind == "handoff"
        if row.kind in _FAILURES:
            item.preview = texts.get(refs[row.id])
        items.append(item)
    return items
