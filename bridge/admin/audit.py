"""The audit log: who did what, and when, without content or addresses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Select, Text, bindparam, or_, select

from bridge.admin.keys import key_names
from bridge.runtime.callers import Caller, reached_since
from bridge.runtime.teams import Team
from bridge.store import Row, Tx
from bridge.store.pages import NO_CURSOR, Page, paginate
from bridge.store.sql import among
from bridge.store.tables.audit import audit, audit_routes
from bridge.store.tables.base import Id
from bridge.store.tables.people import erasures
from bridge.threads.generations import sender_digest
from bridge.values.actions import BY_PARTICIPANTS, LEFT_TO_WORKERS, AuditAction
from bridge.values.times import moment

Outcome = Literal["unfinished", "pending", "accepted", "done", "failed"]

_FURTHER_ROUTES = select(audit_routes).where(among(audit_routes.c.entry_id, "ids"))
_PENDING = select(erasures.c.key).where(among(erasures.c.key, "keys"), erasures.c.done_at.is_(None))
_BY_PARTICIPANT = or_(*(audit.c.action == each.value for each in BY_PARTICIPANTS))
_IN_CHAT = audit.c.action == AuditAction.ANSWER_IN_CHAT.value
_BY_ACTOR = {
    "admin": audit.c.key_id.is_(None) & ~_BY_PARTICIPANT & ~_IN_CHAT,
    "team": _IN_CHAT,
    "participant": _BY_PARTICIPANT,
    "key": audit.c.key_id == bindparam("key_id"),
}


class AuditEntry(BaseModel):
    id: str
    at: datetime
    actor: str
    """`admin`, the id of a key, `team` for someone in the team's chat, or `participant` for a
    `/forget` or an opt-out's word."""
    actor_name: str | None = None
    """The key's name, even once it is revoked. For `team`, the approver's id while a route lists
    it: only their digest is stored."""
    action: str
    """The door's operation id."""
    route: str | None
    """The one that it named, or else the only one that it reached."""
    routes: list[str] = []
    """All that it named or reached, of those that the reader's key reaches."""
    digests: list[str]
    """Of the threads and addresses that it named or found. A thread's is the one that logs use."""
    ids: list[str]
    """Of the messages, deliveries, keys and erasures that it named."""
    key_names: dict[str, str] = {}
    """Of the keys among `ids`."""
    status: int | None
    """The HTTP status. None while it runs, or if its process died."""
    code: str | None = None
    """The problem's, if it met one."""
    outcome: Outcome | None = None
    """An erasure is `pending` until it has its receipt. Other work that was left to the workers,
    such as a scheduled send, is `accepted`."""


def list_entries(
    tx: Tx,
    caller: Caller,
    teams: Mapping[str, Team],
    route: str | None,
    actions: Sequence[AuditAction],
    actor: str | None,
    cursor: int | None,
    limit: int,
) -> Page[AuditEntry]:
    routes = [route] if route else caller.routes
    caller.require_routes(routes or ())
    key_id = int(actor) if actor and actor.isdigit() else None
    everywhere, *on_a_route = _pages(bool(actions), actor if key_id is None else "key")
    values = {
        "actions": [each.value for each in actions],
        "key_id": key_id,
        "cursor": cursor or NO_CURSOR,
        "most": limit + 1,
    }
    found = tx.all(everywhere, **values) if routes is None else []
    since = reached_since(tx, caller)
    for name in routes or ():
        for page in on_a_route:
            found += tx.all(page, route=name, since=since.get(name, 0), **values)
    rows, next_cursor = paginate(sorted(set(found), key=lambda row: -row.id), limit)
    entries = _describe(tx, caller, rows)
    _name_approvers(tx, teams, entries)
    return Page(items=entries, next_cursor=next_cursor)


def _name_approvers(tx: Tx, teams: Mapping[str, Team], entries: Sequence[AuditEntry]) -> None:
    named = {
        sender_digest(tx, team.route.name, approver): approver
        for team in teams.values()
        for approver in team.approvers
    }
    for entry in entries:
        if entry.action == AuditAction.ANSWER_IN_CHAT:
            entry.actor = "team"
            entry.actor_name = next(filter(None, map(named.get, entry.digests)), None)


@cache
def _pages(by_action: bool, actor: str | None) -> list[Select[Any]]:
    """A page of all entries, one of those whose `route` is a route, and one of the rest of its."""
    entries = select(audit).limit(bindparam("most"))
    if by_action:
        entries = entries.where(among(audit.c.action, "actions"))
    if actor:
        entries = entries.where(_BY_ACTOR[actor])
    further = entries.join(audit_routes, audit_routes.c.entry_id == audit.c.id)
    route, since = bindparam("route", type_=Text), bindparam("since", type_=Id)
    pages = [
        (entries, audit.c.id),
        (entries.where(audit.c.route == route, audit.c.id > since), audit.c.id),
        (
            further.where(audit_routes.c.route == route, audit_routes.c.entry_id > since),
            audit_routes.c.entry_id,
        ),
    ]
    return [page.where(id_ < bindparam("cursor")).order_by(id_.desc()) for page, id_ in pages]


def _describe(tx: Tx, caller: Caller, rows: Sequence[Row]) -> list[AuditEntry]:
    ids = [each for row in rows for each in row.ids.split()]
    pending = set(tx.scalars(_PENDING, keys=ids))
    names = key_names(tx, [*ids, *(str(row.key_id) for row in rows)])
    further = defaultdict(list)
    for each in tx.all(_FURTHER_ROUTES, ids=[row.id for row in rows]):
        further[each.entry_id].append(each.route)
    entries = []
    for row in rows:
        routes = sorted(
            each for each in (row.route, *further[row.id]) if each and caller.reaches(each)
        )
        only_route = routes[0] if len(routes) == 1 else None
        by_participant = row.action in BY_PARTICIPANTS
        entries.append(
            AuditEntry(
                id=str(row.id),
                at=moment(row.at),
                actor="participant" if by_participant else str(row.key_id or "admin"),
                actor_name=names.get(str(row.key_id)),
                action=row.action,
                route=row.route if row.route in routes else only_route,
                routes=routes,
                digests=row.digests.split(),
                ids=row.ids.split(),
                key_names={each: names[each] for each in row.ids.split() if each in names},
                status=row.status,
                code=row.code,
                outcome=_outcome(row, pending),
            )
        )
    return entries


def _outcome(row: Row, pending: set[str]) -> Outcome:
    if row.status is None:
        return "unfinished"
    if row.status >= 400:
        return "accepted" if row.code in LEFT_TO_WORKERS else "failed"
    if row.action in (AuditAction.REQUEST_ERASURE, AuditAction.ERASE_PERSON):
        return "done" if pending.isdisjoint(row.ids.split()) else "pending"
    return "accepted" if row.status == 202 else "done"
