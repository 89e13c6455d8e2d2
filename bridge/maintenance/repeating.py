"""Repeating what was erased after a backup, from the file that `erasures receipts` keeps.

It has one JSON object a line: the receipt of an erasure request, or the audit log's entry for a
delete, a redaction, an unlink, a revocation or an opt-out. Row ids rise, so an entry reaches only
rows with lower ids.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json
from sqlalchemy import bindparam, delete, or_, select

from bridge.admin.audit import AuditEntry
from bridge.admin.keys import withdraw_route
from bridge.erasure.closing import drop_context, erase_person_states
from bridge.erasure.receipts import Receipt
from bridge.gateway import Gateway
from bridge.maintenance.archive import Say
from bridge.people.linking import unlink
from bridge.people.reach import of_link
from bridge.senders import opt_outs
from bridge.store import Row, Tx, contents
from bridge.store.sql import among
from bridge.store.tables.audit import audit
from bridge.store.tables.base import Id
from bridge.store.tables.routes import routes
from bridge.store.tables.threads import aliases, generations, states
from bridge.threads.ids import parse_id
from bridge.threads.links import linked
from bridge.threads.names import ThreadName
from bridge.threads.notes import erase_notes
from bridge.threads.state import NOBODY
from bridge.values.actions import BY_PARTICIPANTS, AuditAction
from bridge.values.errors import InvalidRequestError, NotFoundError
from bridge.values.validation import explain

Deed = Receipt | AuditEntry

_ENTRY_ID = bindparam("entry_id", type_=Id)
_SEEN_THROUGH = select(audit.c.id).where(audit.c.id == _ENTRY_ID, audit.c.status.is_not(None))
_ALIASED = select(aliases.c.generation_id).where(among(aliases.c.thread, "digests"))
_NAMED = select(generations).where(
    or_(among(generations.c.thread, "digests"), generations.c.id.in_(_ALIASED)),
    generations.c.id < _ENTRY_ID,
)
_ROUTE = select(routes.c.id).where(routes.c.name == bindparam("name"), routes.c.id < _ENTRY_ID)
_DROP_OWN_STATES = (
    delete(states)
    .where(states.c.subject == NOBODY, among(states.c.sender, "digests"))
    .where(states.c.value_ref < _ENTRY_ID)
    .returning(states.c.value_ref)
)


def read_receipts(paths: Iterable[Path]) -> list[Deed]:
    """Oldest first, and each once, so exports may overlap. One bad line refuses them all."""
    found = {}
    for path in paths:
        with path.open(encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        deed = _parse(line)
                        found[deed.id] = deed
                except ValueError as error:
                    cause = explain(error) if isinstance(error, ValidationError) else error
                    raise InvalidRequestError(
                        f"{path}, line {number}, is not a receipt: {cause}"
                    ) from None
    return sorted(found.values(), key=lambda d: d.asked_at if isinstance(d, Receipt) else d.at)


def _parse(line: str) -> Deed:
    fields = from_json(line)
    if not (isinstance(fields, dict) and "action" in fields):
        return Receipt.model_validate(fields)
    entry = AuditEntry.model_validate(fields)
    if entry.action not in _REPEATS or parse_id(entry.id) is None:
        raise ValueError(f"this Threadbridge cannot repeat {entry.action!r}")
    return entry


async def repeat_erasures(gateway: Gateway, deeds: Sequence[Deed], say: Say) -> None:
    for number, deed in enumerate(deeds, 1):
        say(f"Applying receipt {number:,} of {len(deeds):,}")
        if isinstance(deed, Receipt):
            await gateway.erasures.reapply(deed)
        elif not await gateway.store.query(_seen_through, deed):
            await _REPEATS[deed.action](gateway, deed)


def _seen_through(tx: Tx, entry: AuditEntry) -> bool:
    return tx.first(_SEEN_THROUGH, entry_id=int(entry.id)) is not None


def _named(tx: Tx, entry: AuditEntry) -> list[Row]:
    return tx.all(_NAMED, digests=entry.digests, entry_id=int(entry.id))


async def _delete_threads(gateway: Gateway, entry: AuditEntry) -> None:
    # A person whose thread began after the backup has no generation to close.
    await gateway.store.transact(drop_context, entry.digests)
    if rows := await gateway.store.query(_named, entry):
        await gateway.eraser.delete_now([row.thread for row in rows])


async def _forget_participant(gateway: Gateway, entry: AuditEntry) -> None:
    def erase_states(tx: Tx) -> None:
        people = [row.person_id for row in _named(tx, entry) if row.person_id]
        erase_person_states(tx, people)
        refs = tx.scalars(_DROP_OWN_STATES, digests=entry.digests, entry_id=int(entry.id))
        contents.erase(tx, refs)

    await gateway.store.transact(erase_states)
    await _delete_threads(gateway, entry)


async def _redact(gateway: Gateway, entry: AuditEntry) -> None:
    for row in await gateway.store.query(_named, entry):
        digest = row.thread
        thread = ThreadName(route="", thread_id="", digest=digest, family=(digest,), routes=())
        # One at a time, since some of them are newer than the backup.
        for message_id in entry.ids:
            with suppress(NotFoundError):
                await gateway.redactor.redact(thread, [message_id])


async def _delete_notes(gateway: Gateway, entry: AuditEntry) -> None:
    owners = [row.id for row in await gateway.store.query(_named, entry)]
    await gateway.store.transact(erase_notes, owners, list(filter(None, map(parse_id, entry.ids))))
    await gateway.store.scrub()


async def _unlink(gateway: Gateway, entry: AuditEntry) -> None:
    def unlink_again(tx: Tx) -> None:
        for link, _ in linked(tx, entry.digests).values():
            # The address was stored as it was linked.
            if link.address_ref < int(entry.id):
                unlink(tx, of_link(tx, link), gateway.settings.turn_timeout_seconds)

    await gateway.store.transact(unlink_again)


async def _delete_route(gateway: Gateway, entry: AuditEntry) -> None:
    store, named = gateway.store, {"name": entry.route, "entry_id": int(entry.id)}
    if entry.route and await store.query(lambda tx: tx.first(_ROUTE, **named)):
        await gateway.routes.delete(entry.route)
    elif entry.route:
        # A key can be older than its route, and so be in a backup that the route is not in.
        await store.transact(withdraw_route, entry.route, int(entry.id))


async def _revoke_key(gateway: Gateway, entry: AuditEntry) -> None:
    for key_id in filter(None, map(parse_id, entry.ids)):
        with suppress(NotFoundError):
            await gateway.keys.revoke(key_id)


async def _revoke_sender(gateway: Gateway, entry: AuditEntry) -> None:
    await gateway.senders.revoke(entry.route or "", list(filter(None, map(parse_id, entry.ids))))


async def _opt_out(gateway: Gateway, entry: AuditEntry) -> None:
    source: opt_outs.Source = "sender" if entry.action in BY_PARTICIPANTS else "operator"
    made = int(entry.id), entry.at.timestamp()
    route = gateway.routing.known.get(name := entry.route or "")
    await gateway.store.transact(
        lambda tx: opt_outs.add(
            tx, name, opt_outs.account_of(tx, route), entry.digests, source, made
        )
    )


async def _opt_in(gateway: Gateway, entry: AuditEntry) -> None:
    await gateway.store.transact(opt_outs.remove, entry.digests, int(entry.id))


_REPEATS: dict[str, Callable[[Gateway, AuditEntry], Awaitable[None]]] = {
    AuditAction.DELETE_THREAD: _delete_threads,
    AuditAction.FORGET_COMMAND: _forget_participant,
    AuditAction.REDACT_MESSAGES: _redact,
    AuditAction.DELETE_NOTE: _delete_notes,
    AuditAction.UNLINK_ADDRESS: _unlink,
    AuditAction.UNLINK_COMMAND: _unlink,
    AuditAction.DELETE_ROUTE: _delete_route,
    AuditAction.REVOKE_KEY: _revoke_key,
    AuditAction.REVOKE_SENDER: _revoke_sender,
    AuditAction.ADD_OPT_OUT: _opt_out,
    AuditAction.OPT_OUT_WORD: _opt_out,
    AuditAction.REMOVE_OPT_OUT: _opt_in,
    AuditAction.OPT_IN_WORD: _opt_in,
}
