"""Erasure requests: durable, waiting for nothing, and ending in a receipt."""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog
from sqlalchemy import bindparam, select

from bridge.agents.registry import Agents
from bridge.config.settings import Settings
from bridge.erasure import plans, receipts
from bridge.erasure.eraser import Eraser, Setbacks, then_rest
from bridge.erasure.plans import ErasureRow, Plan, Planner, Scope
from bridge.erasure.receipts import Erasure, Progress, Receipt, Subject
from bridge.erasure.redaction import Redactor
from bridge.history.storage import Storage
from bridge.people.candidates import choose, person_reach, spellings
from bridge.runtime.callers import ADMIN, Caller, reached_since
from bridge.runtime.news import Announcer, Job, News
from bridge.runtime.routing import Routing
from bridge.store import Store, Tx
from bridge.store.pages import NO_CURSOR, Page, newest_first, paginate
from bridge.store.tables.people import erasures
from bridge.threads.links import lock_people
from bridge.threads.names import name_thread
from bridge.values.errors import ConflictError, NotFoundError
from bridge.values.failures import describe
from bridge.values.frozen import replace
from bridge.values.times import moment

log = structlog.get_logger()

_LOOK_AGAIN_S = 0.05
_BY_KEY = select(erasures).where(erasures.c.key == bindparam("key"))
_PAGE = newest_first(select(erasures), erasures.c.id)


@dataclass(eq=False, repr=False)
class Erasures:
    settings: Settings
    store: Store
    storage: Storage
    announcer: Announcer
    routing: Routing
    agents: Agents
    eraser: Eraser
    redactor: Redactor
    planner: Planner

    async def of_thread(self, caller: Caller, route: str, thread_id: str) -> Erasure:
        caller.require_routes([route])
        thread = await name_thread(self.store, self.routing, route, thread_id)
        return await self._request(caller, "thread", lambda tx: plans.of_thread(tx, thread))

    async def of_person(self, caller: Caller, person_id: str) -> Erasure:
        def scope(tx: Tx) -> Scope:
            lock_people(tx)
            return plans.of_reach(tx, person_reach(tx, caller, person_id))

        return await self._request(caller, "person", scope)

    async def of_address(
        self, caller: Caller, typed: str, route: str | None = None, candidate: str | None = None
    ) -> Erasure:
        """If the address is linked, the whole person is erased."""
        spelled = await spellings(self.store, self.routing, caller, typed, route)

        def scope(tx: Tx) -> Scope:
            lock_people(tx)
            chosen = choose(tx, caller, spelled, candidate)
            found = plans.of_reach(tx, chosen.reach, chosen.searched)
            return replace(found, unread_routes=sorted({*spelled.unread_routes} - found.routes))

        return await self._request(caller, "address", scope)

    async def reapply(self, receipt: Receipt) -> Erasure:
        """Carry out a receipt's erasure in a database restored from before it, with no worker.

        Where the database has already seen that erasure through, this does nothing.
        """
        if receipt.installation != self.store.digest("installation"):
            raise ConflictError("the receipt is from another installation", code="foreign_receipt")

        def begin(tx: Tx) -> tuple[int, list[News]]:
            lock_people(tx)
            if row := tx.first(_BY_KEY, key=receipt.id):
                return row.id, []
            return self.planner.begin(tx, receipt, plans.of_receipt(tx, receipt))

        row_id, news = await self.store.transact(begin)
        await self.announcer.tell(*news)
        await self.finish(row_id)
        return _describe(await self.store.query(plans.read, row_id))

    async def get(self, caller: Caller, key: str) -> Erasure:
        key = key.strip().lower()
        row = await self.store.query(
            lambda tx: tx.first(_BY_KEY, key=key) if key.isalnum() else None
        )
        if row is None:
            raise NotFoundError("there is no such erasure")
        caller.require_routes(_receipt(row).routes)
        return _describe(row)

    async def wait(self, erasure: Erasure) -> Erasure:
        """The erasure once it is done, or as it is after a door's wait."""
        deadline = time.monotonic() + self.settings.sync_door_wait_seconds
        while erasure.status == "pending" and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_AGAIN_S)
            erasure = await self.get(ADMIN, erasure.id)
        return erasure

    async def page(self, caller: Caller, cursor: int | None, limit: int) -> Page[Erasure]:
        found = await self.store.query(
            lambda tx: tx.all(_PAGE, cursor=cursor or NO_CURSOR, most=limit + 1)
        )
        rows, next_cursor = paginate(found, limit)
        since = await self.store.query(reached_since, caller)
        items = [
            _describe(row)
            for row in rows
            if all(caller.reaches(r) and row.id > since.get(r, 0) for r in _receipt(row).routes)
        ]
        return Page(items=items, next_cursor=next_cursor)

    async def finish(self, row_id: int) -> None:
        """The workers' job. Whatever stops it, the sweep offers it again."""
        row = await self.store.query(lambda tx: tx.first(plans.READ, id=row_id))
        if row is None or row.done_at:
            return
        try:
            await self._carry_out(row_id)
        except Exception as error:
            await self.store.transact(plans.note_error, row_id, describe(error))
            raise
        log.info("erasure.done", erasure=row.key)

    async def _carry_out(self, row_id: int) -> None:
        store, setbacks = self.store, Setbacks()
        plan = await self._erase_threads(row_id, setbacks)
        for generation_id in plan.redacted:
            with setbacks.noted():
                await self.redactor.follow_up(generation_id)
        for sender in plan.senders:
            with setbacks.noted():
                await self.redactor.redact_sender(sender, plan.before_id)
        setbacks.raise_first()
        await self.announcer.tell(*await store.transact(self.planner.release, row_id))
        plan = await self._erase_threads(row_id, setbacks)
        setbacks.raise_first()
        await store.scrub()
        await store.query(plans.verify, row_id)
        findings = await receipts.read_back(self.settings, self.storage, self.agents, plan.outside)
        await store.transact(self.planner.complete, row_id, findings)

    async def _erase_threads(self, row_id: int, setbacks: Setbacks) -> Plan:
        erased = tried = 0
        while True:
            plan, news = await self.store.transact(self.planner.next_threads, row_id, erased, tried)
            if not (owed := plan.generations[max(plan.erased, tried) : plan.closed]):
                return plan
            async with then_rest():
                with setbacks.noted():
                    await self.eraser.finish(owed, news)
            tried = plan.closed
            if not setbacks.first:
                erased = tried

    async def _request(
        self, caller: Caller, subject: Subject, find: Callable[[Tx], Scope]
    ) -> Erasure:
        def begin(tx: Tx) -> tuple[ErasureRow, list[News]]:
            scope = find(tx)
            caller.require_routes(scope.routes)
            receipt = Receipt(
                id=secrets.token_hex(12),
                subject=subject,
                asked_by="admin" if caller.key_id is None else f"key:{caller.key_id}",
                asked_at=moment(tx.now),
                installation=self.store.digest("installation"),
                routes=sorted(scope.routes),
                digests=scope.digests,
                unread_routes=list(scope.unread_routes),
            )
            row_id, news = self.planner.begin(tx, receipt, scope.plan)
            return plans.read(tx, row_id), [*news, News("", jobs=((Job.ERASE, row_id, 0),))]

        row, news = await self.store.transact(begin)
        await self.announcer.tell(*news)
        return _describe(row)


def read_receipt(tx: Tx, key: str) -> Receipt:
    """As far as it has got: the routes and digests are there from the start."""
    return _receipt(tx.all(_BY_KEY, key=key)[0])


def _receipt(row: ErasureRow) -> Receipt:
    return Receipt.model_validate_json(row.receipt)


def _describe(row: ErasureRow) -> Erasure:
    receipt, plan = _receipt(row), Plan.model_validate_json(row.work)
    return Erasure(
        id=row.key,
        status="done" if row.done_at else "pending",
        subject=receipt.subject,
        asked_at=receipt.asked_at,
        progress=Progress(threads_done=plan.erased, threads_total=len(plan.generations)),
        error=plan.error,
        receipt=receipt if row.done_at else None,
    )
