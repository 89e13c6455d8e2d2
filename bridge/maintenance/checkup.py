"""What `threadbridge doctor` looks at. It takes no lock and changes nothing."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Literal

from bridge.admin.health import find_faults
from bridge.admin.processes import live_reports, report_of, sealing_otherwise
from bridge.agents.registry import Agents
from bridge.channels.base import Checks
from bridge.channels.rotating import old_values
from bridge.config.masking import mask_urls
from bridge.config.routes import ALLOW_CHOICES, RouteFile, load_route_file
from bridge.config.settings import Secrets, Settings, load_secrets
from bridge.config.team import WebhookConfig
from bridge.gateway import wire
from bridge.history import Storage
from bridge.maintenance.files import check_marks
from bridge.maintenance.formats import CURRENT, open_existing, sqlite_path, stored_format
from bridge.maintenance.restore import WORKSPACE
from bridge.runtime.metrics import Metrics
from bridge.runtime.routing import SEAL_PURPOSE, Route, Routing
from bridge.runtime.sealing import Sealer
from bridge.store import Store, open_store
from bridge.store.migrations import REVISIONS
from bridge.values.errors import BridgeError, LanesUnavailableError
from bridge.values.failures import describe
from bridge.values.times import moment

_PROVIDER_S = 20
_SHORTEST_KEY = 16


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "problem"]
    detail: str
    mend: str | None = None


async def examine() -> AsyncIterator[Finding]:
    try:
        settings = Settings.load()
    except BridgeError as error:
        yield Finding("settings", "problem", str(error), "Correct it in the environment or .env.")
        return
    for finding in _settings(settings):
        yield finding
    yield await _redis(settings)
    async with AsyncExitStack() as stack:
        finding, store = await _database(settings, stack)
        yield finding
        if store:
            yield await _files(settings, store)
        try:
            route_file = load_route_file(settings.config)
        except BridgeError as error:
            mend = "Correct the file, or set the variable in the environment or .env."
            yield Finding("route file", "problem", str(error), mend)
            return
        found = str(route_file.path or "none, so there is one route, demo")
        yield Finding("route file", "ok", found)
        async for finding in _agents_and_routes(settings, route_file, store, stack):
            yield finding


def _settings(settings: Settings) -> Iterator[Finding]:
    yield Finding("settings", "ok", "valid")
    if (leftover := settings.data_dir / WORKSPACE).exists():
        detail = f"{leftover} holds a copy of a backup, which no erasure reaches"
        yield Finding("data folder", "problem", detail, "Remove it, unless a restore is running.")
    for name, key, without_it in (
        ("BRIDGE_ADMIN_KEY", settings.admin_key, "no admin door can be used"),
        ("BRIDGE_SECRET_KEY", settings.secret_key, "nothing can be encrypted or signed"),
    ):
        mend = f"Set {name} to the output of `openssl rand -hex 24`, the same on every host."
        if key is None and not settings.on_sqlite:
            yield Finding("keys", "warning", f"{name} is not set, so {without_it}", mend)
        elif key and len(key.get_secret_value()) < _SHORTEST_KEY:
            yield Finding("keys", "warning", f"{name} is short enough to guess", mend)


async def _redis(settings: Settings) -> Finding:
    if settings.redis_url is None:
        return Finding("redis", "ok", "not set, so one `threadbridge serve` runs everything")
    from bridge.lanes.backends import eviction_policy
    from bridge.lanes.redis_link import ClusterModeError, RedisLink

    try:
        link = RedisLink(settings.redis_url)
        try:
            await link.check()
        finally:
            await link.aclose()
    except ClusterModeError as error:
        return Finding("redis", "problem", str(error), "Correct BRIDGE_REDIS_URL.")
    except LanesUnavailableError as error:
        mend = "Start Redis, or correct the host, port and password in BRIDGE_REDIS_URL."
        return Finding("redis", "problem", str(error), mend)
    except BridgeError as error:
        return Finding("redis", "problem", str(error), "Correct BRIDGE_REDIS_URL.")
    mend = "Set `maxmemory-policy noeviction` in redis.conf, or at the host that runs it."
    match await eviction_policy(settings.redis_url):
        case "noeviction":
            return Finding("redis", "ok", "answers, and evicts nothing")
        case None:
            return Finding("redis", "warning", "answers, but hides its eviction policy", mend)
        case policy:
            detail = f"its eviction policy, {policy}, can drop a running turn's lease"
            return Finding("redis", "problem", detail, mend)


async def _database(settings: Settings, stack: AsyncExitStack) -> tuple[Finding, Store | None]:
    name = f"SQLite at {sqlite_path(settings)}" if settings.on_sqlite else "PostgreSQL"
    try:
        found = await stored_format(settings)
        if found == CURRENT:
            store = await stack.enter_async_context(open_existing(settings))
            return Finding("database", "ok", f"{name}, format {found}"), store
    except BridgeError as error:
        mend = "Correct BRIDGE_DATABASE_URL, and see that the database exists and is running."
        return Finding("database", "problem", str(error), mend), None
    if found is None:
        return Finding("database", "ok", f"{name}; the first start will set it up"), None
    detail = f"{name} has format {found}, and this Threadbridge has {CURRENT}"
    if found in REVISIONS:
        return Finding("database", "warning", detail, "Back up, then `threadbridge migrate`."), None
    return Finding("database", "problem", detail, "Upgrade Threadbridge."), None


async def _files(settings: Settings, store: Store) -> Finding:
    try:
        await check_marks(Storage(store, settings.files_url or "database"))
    except BridgeError as error:
        return Finding("files", "problem", str(error), "Check BRIDGE_FILES_URL, and access to it.")
    return Finding("files", "ok", "in their own store" if settings.files_url else "in the database")


async def _agents_and_routes(
    settings: Settings, route_file: RouteFile, store: Store | None, stack: AsyncExitStack
) -> AsyncIterator[Finding]:
    keys = load_secrets(settings) if store else Secrets(None, None)
    sealer = Sealer(keys.secret_key, keys.old_secret_keys)
    if store is None:
        # The file's routes can be checked all the same.
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        store = await stack.enter_async_context(open_store(f"sqlite:///{scratch}/empty.db"))
    agents, routing = wire(stack, settings, route_file, store, sealer)
    for name in route_file.agents:
        yield _agent(agents, name)
    for name, config in route_file.routes.items():
        try:
            routing.add_from_file({name: config})
        except BridgeError as error:
            yield Finding(f"route {name}", "problem", str(error), f"Correct {route_file.path}.")
    await routing.refresh()
    for finding in (faults := await _faults(settings, store, routing)):
        yield finding
    async for finding in old_keys(settings, store, routing):
        yield finding
    for webhook in route_file.webhooks:
        yield _webhook(webhook, faults)
    for findings in await asyncio.gather(*map(_route, routing.known.values())):
        for finding in findings:
            yield finding
    for route in routing.known.values():
        # An api route's doors take a key.
        if route.config.channel.kind != "api" and route.config.allow in (None, "everyone"):
            yield _open_route(route)


async def old_keys(settings: Settings, store: Store, routing: Routing) -> AsyncIterator[Finding]:
    """Whether each can be dropped, and what would end with it."""
    for route in routing.known.values():
        for key in old_values(route.config.channel):
            mend = f"Remove it once only the new {key} is in use, and what is under way has ended."
            yield Finding(f"route {route.name}", "warning", f"still accepts old_{key}", mend)
    if not (routing.sealer.ready and routing.sealer.old):
        return
    others = await store.query(sealing_otherwise, routing.sealer.mark, settings.sweep_seconds)
    stored = await routing.stored()
    ends = "the links to files that were sent under it"
    if chats := [name for name, r in routing.known.items() if r.config.channel.kind == "web"]:
        gone = "anonymous visitors who have not been back since"
        ends += f", and the chats of {gone} ({', '.join(chats)})"
    for number, old in enumerate(routing.sealer.old, 1):
        check = f"old key {number}"
        held = [
            name for name, sealed in stored.items() if old.unseal(SEAL_PURPOSE, sealed.decode())
        ]
        if old.mark == routing.sealer.mark:
            yield Finding(check, "ok", "can be dropped, since it is BRIDGE_SECRET_KEY itself")
        elif others:
            detail = f"keep it: these processes have another BRIDGE_SECRET_KEY: {', '.join(others)}"
            yield Finding(check, "warning", detail, "Restart them with these settings.")
        elif held:
            detail = f"keep it: dropping it would break these routes: {', '.join(sorted(held))}"
            mend = "A running worker with these settings seals them again within seconds."
            yield Finding(check, "warning", detail, mend)
        else:
            detail = f"can be dropped. That ends {ends}. Earlier backups need it for their routes"
            yield Finding(check, "ok", detail)


async def _faults(settings: Settings, store: Store, routing: Routing) -> list[Finding]:
    """As `status` shows them. Redis has its own check, and the gateway need not have started."""
    own = report_of("doctor", "web", moment(store.clock()), routing, Metrics())
    faults = await store.query(
        lambda tx: find_faults(tx, settings, live_reports(tx, own, settings.sweep_seconds), True)
    )
    return [
        Finding(f"route {fault.route}", "problem", fault.detail, fault.mend)
        for fault in faults
        if fault.route
    ]


def _webhook(webhook: WebhookConfig, faults: list[Finding]) -> Finding:
    """Nothing is sent to it, since a receiver could take a trial for a real event."""
    check, url = f"webhook {webhook.filed_as}", mask_urls(str(webhook.url))
    if any(each.check == f"route {webhook.filed_as}" for each in faults):
        return Finding(check, "warning", f"{url} is not taking its events")
    return Finding(check, "ok", f"{url} gets {', '.join(webhook.events)}")


def _open_route(route: Route) -> Finding:
    check, detail = f"access to {route.name}", "open to everyone"
    if route.agent.calls_tools:
        detail += ", and its agent can call tools"
    if route.config.allow or (route.read_back and not route.agent.calls_tools):
        return Finding(check, "ok", detail)
    return Finding(check, "warning", detail, f"Set its `allow` to {ALLOW_CHOICES}.")


def _agent(agents: Agents, name: str) -> Finding:
    try:
        kind = agents[name].config.kind
    except Exception as error:
        detail = str(error) if isinstance(error, BridgeError) else describe(error)
        return Finding(f"agent {name}", "problem", detail, "Correct its table, or its code.")
    return Finding(f"agent {name}", "ok", f"{kind}, loads")


async def _route(route: Route) -> list[Finding]:
    check, kind = f"route {route.name}", route.config.channel.kind
    if not isinstance(route.channel, Checks):
        return [Finding(check, "ok", f"{kind}; there is no provider to ask")]
    try:
        async with asyncio.timeout(_PROVIDER_S):
            problems = await route.channel.check()
    except TimeoutError:
        problems = [f"no answer in {_PROVIDER_S} s: check the network, and the provider's URL"]
    except Exception as error:
        problems = [str(error) if isinstance(error, BridgeError) else describe(error)]
    return [Finding(check, "problem", f"{kind}: {problem}") for problem in problems] or [
        Finding(check, "ok", f"{kind}; the provider accepts its credentials")
    ]
