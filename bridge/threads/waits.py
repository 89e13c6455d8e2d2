"""What waits for an operator. The inbox reads only these rows, so it is as quick in a large store.

| Kind | Id | Begins when | Ends when |
| --- | --- | --- | --- |
| `question` | a record's | its turn asks an operator | it is no longer paused |
| `failed_turn` | a record's | it fails | it is retried, dismissed or expires |
| `undelivered` | a part's | it fails or is held | it is retried, discarded or erased |
| `handoff` | a generation's | it turns manual, or is then written to | an operator writes |
| `attended` | a generation's | an operator writes in one | it is written to, or handed back |

Whoever makes one of those changes calls this module in the same transaction.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from sqlalchemy import bindparam, case, delete, func, literal_column, select, update

from bridge.store import Tx
from bridge.store.sql import among, checked, upsert
from bridge.store.tables.base import Time
from bridge.store.tables.inbox import waits
from bridge.store.tables.people import links
from bridge.store.tables.threads import generations, records, thread_index

Kind = Literal["question", "handoff", "attended", "failed_turn", "undelivered"]

MOST_IDS = 100
"""How many of a thread's failures are named at a time."""

_NOW = bindparam("now", type_=Time)
_BEGIN = upsert(waits)
_END = delete(waits).where(among(waits.c.id, "ids"))
_END_ALL = delete(waits).where(among(waits.c.generation_id, "ids"))
_END_ON_ROUTE = _END_ALL.where(waits.c.route == bindparam("route"))
_BY_ID = select(waits).where(among(waits.c.id, "ids"))
_FAILED = (
    select(waits.c.id, waits.c.route)
    .where(waits.c.generation_id == bindparam("id"), checked(waits.c.kind == "failed_turn"))
    .order_by(waits.c.id)
    .limit(MOST_IDS)
)
_ONE = update(waits).where(waits.c.id == bindparam("id"))
_ATTEND = _ONE.values(kind="attended", since=_NOW)
_HEAR = _ONE.values(
    kind="handoff",
    route=bindparam("route"),
    since=case((waits.c.kind == literal_column("'attended'"), _NOW), else_=waits.c.since),
)
_LATEST_KIND = (
    select(records.c.kind)
    .where(records.c.generation_id == bindparam("id"), records.c.due_at.is_(None))
    .order_by(records.c.id.desc())
    .limit(1)
)
_LATEST_ROUTE = (
    select(thread_index.c.route)
    .where(thread_index.c.generation_id == bindparam("id"))
    .where(thread_index.c.route != bindparam("route"))
    .order_by(thread_index.c.position.desc())
    .limit(1)
)
_LINKED_ROUTE = (
    select(func.min(links.c.route))
    .join(generations, generations.c.person_id == links.c.person_id)
    .where(generations.c.id == bindparam("id"), links.c.route != bindparam("route"))
)


def begin(tx: Tx, kind: Kind, waiting: Iterable[tuple[int, int, str]]) -> None:
    """Each is the id of what waits, its generation's id, and its route."""
    rows = [
        {"id": own_id, "generation_id": owner, "kind": kind, "route": route, "since": tx.now}
        for own_id, owner, route in waiting
    ]
    tx.each(_BEGIN, rows)


def end(tx: Tx, ids: Sequence[int]) -> None:
    if ids:
        tx.run(_END, ids=list(ids))


def end_all(tx: Tx, generation_ids: list[int]) -> None:
    tx.run(_END_ALL, ids=generation_ids)


def is_waiting(tx: Tx, own_id: int) -> bool:
    return tx.first(_BY_ID, ids=[own_id]) is not None


def failed_turns(tx: Tx, generation_id: int) -> list[tuple[int, str]]:
    """Each record's id and route."""
    return [(row.id, row.route) for row in tx.all(_FAILED, id=generation_id)]


def hand_off(tx: Tx, generation_id: int, route: str | None = None) -> None:
    """A generation has turned manual: on `route`, or else on the one that it was last used on."""
    if route := route or _other_route(tx, generation_id, ""):
        attended = tx.scalars(_LATEST_KIND, id=generation_id) == ["operator"]
        begin(tx, "attended" if attended else "handoff", [(generation_id, generation_id, route)])


def hear(tx: Tx, written_to: Iterable[tuple[int, str]]) -> None:
    """A participant has written in each of these generations, manual or not, on that route."""
    tx.each(_HEAR, [{"id": n, "route": route, "now": tx.now} for n, route in written_to])


def attend(tx: Tx, generation_id: int) -> None:
    """An operator has written in a generation, manual or not."""
    tx.run(_ATTEND, id=generation_id, now=tx.now)


def pass_on(tx: Tx, earlier_ids: list[int], generation_id: int) -> None:
    """The hand-offs of threads that are linked go on as one, in their person's."""
    if rows := tx.all(_BY_ID, ids=[*earlier_ids, generation_id]):
        longest = min(rows, key=lambda row: (row.kind == "attended", row.since))
        end(tx, earlier_ids)
        tx.run(_BEGIN, **longest._asdict() | {"id": generation_id, "generation_id": generation_id})


def leave_route(tx: Tx, generation_ids: list[int], route: str) -> None:
    """These generations outlive a route. Only a hand-off can be ended on another."""
    for row in tx.all(_BY_ID, ids=generation_ids):
        if row.route == route and (other := _other_route(tx, row.id, route)):
            tx.run(_BEGIN, **row._asdict() | {"route": other})
    tx.run(_END_ON_ROUTE, ids=generation_ids, route=route)


def _other_route(tx: Tx, generation_id: int, route: str) -> str | None:
    named = {"id": generation_id, "route": route}
    found: list[str | None] = tx.scalars(_LATEST_ROUTE, **named)
    found = found or tx.scalars(_LINKED_ROUTE, **named)
    return found[0]
