"""What an erasure is to erase: the digests for its receipt, and the rows that they lead to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, func, select

from bridge.erasure.closing import drop_context
from bridge.erasure.plans import Plan
from bridge.erasure.receipts import Digests, Receipt
from bridge.people import reach as reaching
from bridge.people.reach import (
    ALIASED,
    FORMER_MEMBERS,
    LINKS_OF_PEOPLE,
    OF_SENDERS,
    OF_THREADS,
    Reach,
)
from bridge.store import Tx
from bridge.store.sql import among
from bridge.store.tables.people import links, people
from bridge.store.tables.threads import authors, records
from bridge.threads.generations import GenerationRow
from bridge.threads.links import PersonRow, note_departures
from bridge.threads.names import ThreadName, person_by_id, with_absorbed

_PEOPLE = select(people).where(among(people.c.thread, "threads"))
_LEAVE_OTHERS = (
    delete(links)
    .where(among(links.c.sender, "senders"), links.c.linked_at <= bindparam("cutoff"))
    .where(~among(links.c.person_id, "ids"))
    .returning(links)
)
_FIRST_LATER = (
    select(func.min(authors.c.record_id))
    .join(records, records.c.id == authors.c.record_id)
    .where(among(authors.c.sender, "senders"), records.c.accepted_at > bindparam("cutoff"))
)


@dataclass(frozen=True, slots=True)
class Scope:
    digests: Digests
    plan: Plan
    routes: set[str]
    unread_routes: Sequence[str] = ()


def of_thread(tx: Tx, thread: ThreadName) -> Scope:
    tx.lock(thread.family)
    drop_context(tx, thread.family)
    rows = tx.all(OF_THREADS, threads=list(thread.family))
    plan = Plan(generations=_in_order(rows), cutoff=tx.now)
    return Scope(Digests(threads=sorted(thread.family)), plan, set(thread.routes))


def of_reach(tx: Tx, reach: Reach, searched: Iterable[str] = ()) -> Scope:
    """Its routes include those of the person threads that they have written in and left."""
    persons, left = reach.people | _deserted(tx, reach), reaching.left_behind(tx, reach)
    # A teardown that is owed may still hold their words.
    rows = [*reach.generations.values(), *(row for row in left if row.closed_at)]
    rows += tx.all(OF_THREADS, threads=[person.thread for person in persons.values()])
    digests = Digests(
        threads=sorted(reach.threads | {row.thread for row in rows}),
        senders=sorted(reach.senders),
        people=sorted(person.thread for person in persons.values()),
    )
    drop_context(tx, digests.people)
    plan = Plan(
        generations=_in_order(rows), people=list(persons), senders=digests.senders, cutoff=tx.now
    )
    return Scope(digests, plan, {*searched, *reaching.spanned_routes(tx, reach, rows + left)})


def of_receipt(tx: Tx, receipt: Receipt) -> Plan:
    """What a receipt's digests led to when it was asked for, in a database that never saw it."""
    digests, cutoff = receipt.digests, receipt.asked_at.timestamp()
    threads = digests.threads + digests.people
    rows = tx.all(OF_THREADS, threads=threads) + tx.all(ALIASED, threads=threads)
    rows += tx.all(OF_SENDERS, senders=digests.senders)
    persons = tx.all(_PEOPLE, threads=digests.people)
    drop_context(tx, digests.people)
    # They left these people after the backup was taken.
    staying = {"senders": digests.senders, "cutoff": cutoff, "ids": [each.id for each in persons]}
    note_departures(tx, tx.all(_LEAVE_OTHERS, **staying))
    return Plan(
        generations=_in_order(row for row in rows if row.opened_at <= cutoff),
        people=[person.id for person in persons],
        senders=digests.senders,
        cutoff=cutoff,
        before_id=tx.scalars(_FIRST_LATER, senders=digests.senders, cutoff=cutoff)[0] or 0,
        reapplied=True,
    )


def _deserted(tx: Tx, reach: Reach) -> dict[int, PersonRow]:
    """People whom they have left, and whom no other address would find."""
    ids = {row.merged_into or row.id for row in reaching.former_people(tx, reach)}
    ids -= {link.person_id for link in tx.all(LINKS_OF_PEOPLE, ids=list(ids))}
    ids -= {
        r.person_id for r in tx.all(FORMER_MEMBERS, ids=list(ids)) if r.sender not in reach.senders
    }
    survivors = filter(None, (person_by_id(tx, each) for each in ids))
    return {row.id: row for person in survivors for row in with_absorbed(tx, person)}


def _in_order(rows: Iterable[GenerationRow]) -> list[int]:
    """Person threads first, so that none is rebuilt from the threads that are still to go."""
    return list(dict.fromkeys(row.id for row in sorted(rows, key=lambda row: not row.person_id)))
