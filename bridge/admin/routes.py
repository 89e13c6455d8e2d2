"""Making, changing and deleting routes at the doors."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from sqlalchemy import bindparam, delete, select, true, update

from bridge.admin.keys import withdraw_route
from bridge.admin.processes import sealing_otherwise
from bridge.config.masking import masked, unmasked
from bridge.config.routes import RouteConfig
from bridge.erasure.routes import Step
from bridge.lanes.base import Signals
from bridge.runtime.callers import ADMIN, Caller
from bridge.runtime.keeping import KEPT
from bridge.runtime.news import Subject
from bridge.runtime.routing import SEAL_PURPOSE, BrokenRoute, Route, Routing
from bridge.runtime.sealing import Sealer
from bridge.runtime.teams import resolve_team
from bridge.store import Row, Store, Tx, contents
from bridge.store.sql import upsert
from bridge.store.tables.routes import cursors, route_deletions, routes
from bridge.values.errors import (
    ConfigError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    PreconditionFailedError,
)
from bridge.values.threads import check_route_name

_NAMED = routes.c.name == bindparam("name")
_BY_NAME = select(routes).where(_NAMED)
_BY_ID = select(routes).where(routes.c.id == bindparam("id"), routes.c.deleting)
_SET_CONFIG = update(routes).where(_NAMED).values(config_ref=bindparam("ref"))
_MARK_DELETING = update(routes).where(_NAMED).values(deleting=true())
_DELETE = delete(routes).where(routes.c.id == bindparam("id"))
_DELETE_CURSOR = delete(cursors).where(cursors.c.route == bindparam("name"))
_NOTE_DELETION = upsert(route_deletions)


class RouteView(BaseModel):
    name: str
    source: Literal["file", "doors"]
    etag: str | None
    """Of a route made at the doors. Send it as `If-Match` to change only what you have seen."""
    config: dict[str, Any] | None
    """As in the route file, with credentials masked. Null if it is broken and cannot be read."""
    broken: str | None
    """Why it cannot be opened. It then takes no messages, until it is mended."""


class RouteDeleted(BaseModel):
    route_name: str
    threads_erased: int
    keys_revoked: list[str]
    """The ids of the keys that were limited to this route alone."""


@dataclass(frozen=True, slots=True)
class Expected:
    """The `If-Match` and `If-None-Match` of a request."""

    match: str | None = None
    none_match: str | None = None

    def check(self, ref: int | None) -> None:
        if self.match is not None and not _matches(self.match, ref):
            raise PreconditionFailedError(
                f"the route has been {'changed' if ref else 'deleted'} since you read it",
                code="route_changed",
            )
        if self.none_match is not None and _matches(self.none_match, ref):
            raise PreconditionFailedError(
                "there is already a route with this name", code="route_exists"
            )


_ANYTHING = Expected()


@dataclass(eq=False, repr=False)
class RouteAdmin:
    store: Store
    signals: Signals
    routing: Routing
    sealer: Sealer
    forget_route: Callable[[str, Step, Step], Awaitable[int]]

    async def list_all(self) -> list[RouteView]:
        await self.routing.refresh()
        every: dict[str, Route | BrokenRoute] = {**self.routing.known, **self.routing.broken}
        return [_describe(every[name]) for name in sorted(every)]

    async def show(self, name: str) -> RouteView:
        await self.routing.refresh()
        return _describe(self.routing.broken.get(name) or await self.routing.get(name))

    async def put(
        self,
        name: str,
        table: dict[str, Any],
        expected: Expected = _ANYTHING,
        caller: Caller = ADMIN,
    ) -> tuple[RouteView, bool]:
        """Returns the route, and whether it is new. The table is never searched for `${…}`."""
        self._check_changeable(name)
        if not self.sealer.ready:
            raise ConflictError("set BRIDGE_SECRET_KEY to make routes here", code="no_secret_key")
        while True:
            row, stored = await self.store.query(_read, name)
            expected.check(row.config_ref if row and not row.deleting else None)
            if row and row.deleting:
                raise ConflictError("the route is still being deleted", code="route_deleting")
            whole, config = unmasked(table, self._current(stored))
            try:
                route = self.routing.build(name, config)
                await self._check_team(route, caller)
            except ConfigError as error:
                raise InvalidRequestError(str(error)) from None
            sealed = self.sealer.seal(SEAL_PURPOSE, to_json(whole)).encode()
            # Over the row that was read and no other, since its credentials may have been kept.
            if ref := await self.store.transact(_put, name, sealed, row):
                await self._announce()
                return _describe(route, ref), row is None

    async def seal_again(self, report_every_s: float) -> None:
        """Move stored routes from the old keys to the current one, once every process seals under
        that. Sooner, one might not open them, and two would move them back and forth."""
        sealer, moved = self.sealer, False
        if not (sealer.ready and sealer.old):
            return
        if await self.store.query(sealing_otherwise, sealer.mark, report_every_s):
            return
        for name, sealed in (await self.routing.stored()).items():
            if sealer.current.unseal(SEAL_PURPOSE, sealed.decode()):
                continue
            row, stored = await self.store.query(_read, name)
            plain = stored and sealer.unseal(SEAL_PURPOSE, stored.decode())
            if plain and row and not row.deleting:
                fresh = sealer.seal(SEAL_PURPOSE, plain).encode()
                moved |= bool(await self.store.transact(_put, name, fresh, row))
        if moved:
            await self._announce()
            # The old key may have leaked, so nothing that it opens is left in the files.
            await self.store.scrub()

    async def delete(self, name: str, expected: Expected = _ANYTHING) -> RouteDeleted:
        """Stop the route's intake, forget its threads, then drop it. The sweep resumes this."""
        self._check_changeable(name)
        row, revoked = await self.store.transact(_mark_deleting, name, expected)
        await self._announce()
        return RouteDeleted(
            route_name=name,
            threads_erased=await self.finish_deleting(row.id),
            keys_revoked=list(map(str, revoked)),
        )

    async def finish_deleting(self, route_id: int) -> int:
        store = self.store

        def read() -> Awaitable[Row | None]:
            return store.query(lambda tx: tx.first(_BY_ID, id=route_id))

        async def drop() -> None:
            await store.transact(contents.erase_owned, [route_id])
            await store.scrub()
            await store.transact(_drop, row)

        row = await read()
        return await self.forget_route(row.name, read, drop) if row else 0

    async def _check_team(self, route: Route, caller: Caller) -> None:
        if team := route.config.team:
            # Or a key could post through an account that it may not use.
            caller.require_routes([team.route])
            await self.routing.refresh()
            resolve_team(route.name, team, {**self.routing.known, route.name: route})

    def _current(self, stored: bytes | None) -> RouteConfig | None:
        """A route that can no longer be read can still be replaced."""
        try:
            return self.routing.open_config(stored) if stored else None
        except (ConfigError, ValidationError):
            return None

    def _check_changeable(self, name: str) -> None:
        if check_route_name(name) in self.routing.from_file:
            raise ConflictError("this route comes from the route file", code="route_read_only")
        if name in self.routing.subscribers:
            raise ConflictError("a webhook in the route file has this name", code="route_read_only")

    async def _announce(self) -> None:
        self.signals.send(Subject.ROUTES, "")
        await self.routing.refresh()


def _describe(route: Route | BrokenRoute, config_ref: int | None = None) -> RouteView:
    ref = config_ref or route.config_ref
    return RouteView(
        name=route.name,
        source="doors" if ref else "file",
        etag=f'"{ref}"' if ref else None,
        config=masked(route.config) if route.config else None,
        broken=route.cause if isinstance(route, BrokenRoute) else None,
    )


def _matches(header: str, ref: int | None) -> bool:
    """A proxy that compresses weakens the tag, and a shell takes its quotes off."""
    tags = {each.strip().removeprefix("W/").strip('"') for each in header.split(",")}
    return ref is not None and not tags.isdisjoint(("*", str(ref)))


def _read(tx: Tx, name: str) -> tuple[Row | None, bytes | None]:
    row = tx.first(_BY_NAME, name=name)
    return row, row and contents.get(tx, [row.config_ref]).get(row.config_ref)


def _put(tx: Tx, name: str, sealed: bytes, row: Row | None) -> int | None:
    """The new ref, or None if the route is no longer `row`."""
    tx.lock([tx.digest("route", name)])
    if tx.first(_BY_NAME, name=name) != row:
        return None
    if row is None:
        [route_id] = tx.new_ids(1)
        ref = contents.put_one(tx, route_id, sealed)
        tx.insert(routes, [{"id": route_id, "name": name, "config_ref": ref}])
    else:
        contents.erase(tx, [row.config_ref])
        ref = contents.put_one(tx, row.id, sealed)
        tx.run(_SET_CONFIG, name=name, ref=ref)
    return ref


def _mark_deleting(tx: Tx, name: str, expected: Expected) -> tuple[Row, list[int]]:
    tx.lock([tx.digest("route", name)])
    if (row := tx.first(_BY_NAME, name=name)) is None:
        raise NotFoundError(f"there is no route named {name}")
    if row.deleting:
        return row, []
    expected.check(row.config_ref)
    tx.run(_MARK_DELETING, name=name)
    return row, withdraw_route(tx, name)


def _drop(tx: Tx, row: Row) -> None:
    if tx.run(_DELETE, id=row.id):
        tx.run(_DELETE_CURSOR, name=row.name)
        tx.run(_DELETE_CURSOR, name=row.name + KEPT)
        tx.run(_NOTE_DELETION, route=row.name, last_id=next(tx.new_ids(1)))
