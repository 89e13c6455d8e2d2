"""What an erasure request is to erase, and its transactions. Any worker can repeat any.

A request is resolved to digests and row ids as it is made, so it never stores an address.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import bindparam, delete, func, select, true, update

from bridge.erasure import receipts
from bridge.erasure.blanking import blank_departed
from bridge.erasure.closing import close_generations, drop_context, drop_people, erase_person_states
from bridge.erasure.eraser import THREADS_A_BATCH
from bridge.erasure.receipts import Counts, Digests, Findings, NotErasedError, Outside, Receipt
from bridge.people import reach as reaching
from bridge.people.reach import (
    ALIASED,
    FORMER_MEMBERS,
    LINKS_OF_PEOPLE,
    OF_SENDERS,
    OF_THREADS,
    Reach,
    former_people,
)
from bridge.runtime.happenings import happened
from bridge.runtime.news import News
from bridge.senders import pairings
from bridge.store import Tx, contents
from bridge.store.sql import among, typed_row
from bridge.store.tables.base import Time
from bridge.store.tables.people import erasures, former_links, link_codes, links, numbers, people
from bridge.store.tables.threads import authors, generations, records, states
from bridge.threads import schedules
from bridge.threads.generations import GENERATIONS, GenerationRow, lock_open_generation
from bridge.threads.links import PersonRow, lock_people, note_departures
from bridge.threads.names import ThreadName, person_by_id, with_absorbed
from bridge.threads.staleness import forgetting_with
from bridge.values.times import moment

_THE_ERASURE = erasures.c.id == bindparam("id")
READ = select(erasures).where(_THE_ERASURE)
_SAVE = update(erasures).where(_THE_ERASURE).values(work=bindparam("work"))
_COMPLETE = _SAVE.values(receipt=bindparam("receipt"), done_at=bindparam("now"))

_PEOPLE = select(people).where(among(people.c.id, "ids"))
_MARK_ERASING = update(people).where(among(people.c.id, "ids")).values(erasing=true())

_CUTOFF = bindparam("cutoff", type_=Time)
_DELETE_STATES = delete(states).where(receipts.THEIR_STATE).returning(states.c.value_ref)
_DELETE_DOUBTFUL_STATES = (
    delete(states)
    .where(among(states.c.subject, "ids"), states.c.route == bindparam("route"))
    .where(states.c.writer.is_(None))
    .returning(states.c.value_ref)
)
_UNLINK = (
    delete(links)
    .where(among(links.c.sender, "senders"), links.c.linked_at <= _CUTOFF)
    .returning(links)
)
_DELETE_TRACES = [
    delete(former_links).where(
        among(former_links.c.sender, "senders"), former_links.c.left_id < bindparam("before_id")
    ),
    delete(link_codes).where(
        among(link_codes.c.sender, "senders"), link_codes.c.record_id < bindparam("before_id")
    ),
]
# A number that is still in use keeps its row, which is what shields it from a later holder.
_FORGET_NUMBERS = delete(numbers).where(
    among(numbers.c.sender, "senders"),
    ~select(generations.c.id).where(generations.c.sender == numbers.c.sender).exists(),
    ~select(links.c.thread).where(links.c.thread == numbers.c.thread).exists(),
)

_BY_THREAD = select(people).where(among(people.c.thread, "threads"))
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


@typed_row
class ErasureRow(NamedTuple):
    id: int
    key: str
    receipt: str
    work: str
    done_at: float | None


class Plan(BaseModel):
    generations: list[int]
    """In the order of their erasure."""
    redacted: list[int] = []
    """The generations of people whom they had left, which go on without their words."""
    people: list[int] = []
    senders: list[str] = []
    cutoff: float
    """State and links from after it are left alone."""
    reapplied: bool = False
    before_id: int = 0
    """Group messages from this record on are left alone."""
    closed: int = 0
    erased: int = 0
    """How far into `generations` each has got."""
    released: bool = False
    counts: Counter[str] = Counter()
    outside: Outside = Outside()
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Planner:
    turn_timeout_s: float

    def begin(self, tx: Tx, receipt: Receipt, plan: Plan) -> tuple[int, list[News]]:
        """Store a request, and at once put the first of its threads and its state out of reach."""
        [row_id] = tx.new_ids(1)
        plan.before_id = plan.before_id or row_id
        tx.run(_MARK_ERASING, ids=plan.people)
        plan.counts["pairings"] += pairings.erase_of_senders(
            tx, senders=plan.senders, before_id=plan.before_id
        )
        news = self._close_more(tx, plan)
        plan.counts += receipts.count(
            tx, receipts.IN_GROUPS, senders=plan.senders, before_id=plan.before_id
        )
        plan.outside.note_groups(tx, plan.senders, plan.before_id)
        _erase_states(tx, plan)
        news += _blank_left_behind(tx, plan)
        stored = {"receipt": receipt.model_dump_json(), "work": plan.model_dump_json()}
        tx.insert(erasures, [{"id": row_id, "key": receipt.id, **stored}])
        return row_id, news

    def next_threads(self, tx: Tx, row_id: int, erased: int, tried: int) -> tuple[Plan, list[News]]:
        """Note how many generations are erased, and once all that are closed have been tried, close
        the next. Those between the plan's `erased` and `closed` are then owed their teardown."""
        with _editing(tx, row_id) as plan:
            plan.erased, plan.error = max(plan.erased, erased), None
            onward = max(plan.erased, tried) == plan.closed
            return plan, self._close_more(tx, plan) if onward else []

    def release(self, tx: Tx, row_id: int) -> list[News]:
        """Erase state and remove the links, closing with them whatever thread they have led
        messages to since the request."""
        lock_people(tx)
        with _editing(tx, row_id) as plan:
            if plan.released:
                return []
            persons = tx.all(_PEOPLE, ids=plan.people)
            threads, theirs = (
                [row.thread for row in persons],
                tx.all(LINKS_OF_PEOPLE, ids=plan.people),
            )
            tx.lock([*threads, *(link.thread for link in theirs)])
            late = [row.id for row in tx.all(OF_THREADS, threads=threads)]
            plan.generations += late
            news = self._close_more(tx, plan, len(late))
            # A turn in a group may have saved state since the request, from what it read before.
            plan.cutoff = plan.cutoff if plan.reapplied else tx.now
            _erase_states(tx, plan)
            chosen = {"senders": plan.senders, "cutoff": plan.cutoff, "before_id": plan.before_id}
            note_departures(tx, removed := tx.all(_UNLINK, **chosen))
            drop_people(tx, persons)
            for statement in (*_DELETE_TRACES, _FORGET_NUMBERS):
                tx.run(statement, **chosen)
            plan.counts["links"] += len({link.address_ref for link in (*theirs, *removed)})
            plan.counts["people"] += len(persons)
            plan.released = True
            return news

    def complete(self, tx: Tx, row_id: int, findings: Findings) -> None:
        """Call it once all is read back. A receipt that is applied again stays as it was."""
        with _editing(tx, row_id) as plan:
            row = read(tx, row_id)
            receipt = Receipt.model_validate_json(row.receipt)
            if receipt.verified_at is None:
                receipt.verified_at = moment(tx.now)
                receipt.counts = Counts(**plan.counts, checkpoints=findings.checkpoints)
                receipt.read_back = ["database", *findings.read_back]
                receipt.told_to_forget = findings.told_to_forget
                receipt.agents_may_hold = findings.agents_may_hold
                receipt.unreached_agents = findings.unreached_agents
                receipt.team_chats = sorted(plan.outside.team_chats)
                only_route = receipt.routes[0] if len(receipt.routes) == 1 else None
                happened(tx, "erasure.done", only_route, erasure_id=row.key, routes=receipt.routes)
            plan.outside = Outside()
            stored = {"receipt": receipt.model_dump_json(), "work": row.work}
            tx.run(_COMPLETE, id=row_id, now=row.done_at or tx.now, **stored)

    def _close_more(self, tx: Tx, plan: Plan, most: int = THREADS_A_BATCH) -> list[News]:
        ids = plan.generations[plan.closed : plan.closed + most]
        if not ids:
            return []
        plan.closed += len(ids)
        # Counted first, because closing withdraws the outbox's parts.
        plan.counts += receipts.count(tx, receipts.IN_GENERATIONS, ids=ids)
        plan.outside.note_posts(tx, "generation_id", ids)
        news = close_generations(tx, ids, self.turn_timeout_s)
        plan.outside.note_erased(tx, rows := tx.all(GENERATIONS, ids=ids))
        readers = {
            reader.id
            for row in rows
            if (row.context_of or row.person_id) not in plan.people
            for reader in forgetting_with(tx, row)
        }
        plan.outside.note_lasting(tx, readers)
        return news


@dataclass(frozen=True, slots=True)
class Scope:
    digests: Digests
    plan: Plan
    routes: set[str]
    unread_routes: Sequence[str] = ()


def verify(tx: Tx, row_id: int) -> None:
    """Read the database back."""
    plan = Plan.model_validate_json(read(tx, row_id).work)
    left = receipts.count(tx, receipts.OF_OWNERS, ids=plan.generations + plan.people)
    left += receipts.count(
        tx, receipts.OF_SENDERS, senders=plan.senders, cutoff=plan.cutoff, before_id=plan.before_id
    )
    if left:
        raise NotErasedError(f"rows remain in {', '.join(sorted(left))}")


def note_error(tx: Tx, row_id: int, error: str) -> None:
    with _editing(tx, row_id) as plan:
        plan.error, plan.released = error, False


def read(tx: Tx, row_id: int) -> ErasureRow:
    row: ErasureRow = tx.all(READ, id=row_id)[0]
    return row


@contextmanager
def _editing(tx: Tx, row_id: int) -> Iterator[Plan]:
    tx.lock([tx.digest("erasure", str(row_id))])
    plan = Plan.model_validate_json(read(tx, row_id).work)
    yield plan
    tx.run(_SAVE, id=row_id, work=plan.model_dump_json())


def _blank_left_behind(tx: Tx, plan: Plan) -> list[News]:
    """All at once, so that no turn repeats what is still to go."""
    news, senders = [], set(plan.senders)
    persons = [p for p in former_people(tx, Reach(senders=senders)) if p.id not in plan.people]
    for person in persons:
        kin = [person.id, person.merged_into or person.id]
        contents.erase(tx, refs := tx.scalars(_DELETE_DOUBTFUL_STATES, ids=kin, route=person.route))
        plan.counts["states"] += len(refs)
        if not (row := lock_open_generation(tx, person.thread)) or row.id > person.left_id:
            continue
        told, turns = blank_departed(tx, row, senders, person.left_id, plan.before_id)
        news.append(told)
        plan.counts["group_messages"] += turns
        plan.redacted.append(row.id)
        plan.outside.note_redacted(tx, row.id)
    return news


def _erase_states(tx: Tx, plan: Plan) -> None:
    plan.counts["schedules"] += schedules.erase_of_senders(tx, plan.senders, plan.before_id)
    refs = tx.scalars(_DELETE_STATES, senders=plan.senders, cutoff=plan.cutoff)
    contents.erase(tx, refs)
    plan.counts["states"] += len(refs) + erase_person_states(tx, plan.people)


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
    persons = tx.all(_BY_THREAD, threads=digests.people)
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
