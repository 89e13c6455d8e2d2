"""Putting a gateway together from its settings, and running it."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import structlog

from bridge.admin.branching import Branching
from bridge.admin.deliveries import Deliveries
from bridge.admin.events import Events
from bridge.admin.inbox import Inbox
from bridge.admin.keys import Keys
from bridge.admin.monitoring import Monitoring
from bridge.admin.processes import Role
from bridge.admin.records import Records, Streams
from bridge.admin.rerunning import Reruns
from bridge.admin.routes import RouteAdmin
from bridge.admin.sending import Sending
from bridge.admin.takeover import Takeover
from bridge.admin.waking import Waking
from bridge.agents.base import AgentContext
from bridge.agents.pools import ByCaller
from bridge.agents.registry import Agents
from bridge.channels.network import Network
from bridge.config.routes import RouteFile, load_route_file
from bridge.config.settings import Secrets, Settings, load_secrets
from bridge.delivery.sender import Delivery
from bridge.erasure.command import ForgetCommand
from bridge.erasure.eraser import Eraser
from bridge.erasure.plans import Planner
from bridge.erasure.redaction import Redactor
from bridge.erasure.requests import Erasures
from bridge.erasure.retention import Retention
from bridge.erasure.routes import forget_route
from bridge.history import Storage
from bridge.intake.intake import Intake
from bridge.lanes.backends import open_coordination
from bridge.lanes.base import Coordination, Signals
from bridge.lanes.leases import Leases
from bridge.people.commands import LinkCommands
from bridge.people.directory import People
from bridge.runtime.file_budget import FileBudget
from bridge.runtime.metrics import Metrics
from bridge.runtime.news import Announcer, Subject
from bridge.runtime.routing import Routing
from bridge.runtime.sealing import Sealer
from bridge.runtime.tracing import Tracing
from bridge.runtime.watchdog import Watchdog
from bridge.senders.deciding import Senders
from bridge.senders.opt_outs import withheld
from bridge.senders.screening import Screening
from bridge.store import Store, open_store
from bridge.team.answering import TeamAnswers
from bridge.team.telling import Telling
from bridge.threads.locking import ThreadLocks
from bridge.turn.results import OnTurn
from bridge.values.errors import BridgeError, ConfigError, UnavailableError
from bridge.webchat.controls import Controls
from bridge.webchat.conversations import Conversations
from bridge.webchat.signing_in import SignIns
from bridge.webchat.visitors import Visitors

log = structlog.get_logger()

_LOCK_RETRY_S = 0.25


class Gateway:
    """Everything that the doors and the worker call. `stack` closes what it goes on to open."""

    def __init__(
        self,
        stack: AsyncExitStack,
        settings: Settings,
        secrets: Secrets,
        route_file: RouteFile,
        store: Store,
        coordination: Coordination,
    ) -> None:
        self.settings, self.store = settings, store
        self.storage = storage = Storage(store, settings.files_url or "database")
        self.lanes = lanes = coordination.lanes
        self.signals = signals = coordination.signals
        self.jobs = coordination.jobs
        self.metrics = metrics = Metrics()
        self.tracing = tracing = Tracing()
        self.sealer = sealer = Sealer(secrets.secret_key, secrets.old_secret_keys)
        self.announcer = announcer = Announcer(lanes, signals, self.jobs)
        self.agents, self.routing = agents, routing = wire(
            stack, settings, route_file, store, sealer
        )
        self.leases = leases = Leases(lanes, settings.lease_seconds, metrics.count_lost_lease)
        stack.push_async_callback(leases.close)
        self.watchdog = Watchdog(settings, store, metrics, leases.keep_from_thread)
        locks = ThreadLocks(settings, store, leases)
        try:
            routing.add_from_file(route_file.routes)
            routing.check_teams_in_file()
        except ConfigError as error:
            raise ConfigError(f"{route_file.path}: {error}") from error
        store.witness = telling = Telling(routing, announcer, settings.public_url)
        stack.push_async_callback(telling.close)
        intake = Intake(settings, store, announcer, metrics, tracing)
        answers = TeamAnswers(settings, store, announcer, routing)
        self.intake = Screening(settings, store, announcer, intake, routing, answers.take)
        self.delivery = Delivery(
            settings, store, announcer, routing, sealer, metrics, tracing, withheld
        )
        self.senders = Senders(settings, store, announcer, routing)
        self.eraser = Eraser(settings, store, storage, lanes, locks, announcer, agents)
        self.redactor = Redactor(settings, store, storage, locks, announcer, self.eraser)
        self.retention = Retention(settings, store, routing, self.eraser)
        self.branching = Branching(settings, store, storage, locks, announcer, agents, self.eraser)
        intake.commands["/forget"] = ForgetCommand(settings, store, announcer, self.eraser)
        self.monitoring = Monitoring(settings, store, lanes, routing, metrics)
        self.records = Records(settings, store, signals)
        self.streams = Streams(store, signals, self.records)
        self.inbox = Inbox(settings, store, self.streams.closing)
        self.visitors = Visitors(settings, store, sealer, metrics)
        self.conversations = Conversations(settings, store, storage, routing, self.streams)
        self.controls = Controls(settings, store, announcer, self.intake)
        self.sign_ins = SignIns(settings, store, storage, self.eraser)
        self.sending = Sending(store, locks, announcer, routing, self.delivery, self.storage)
        self.events = Events(settings, store, announcer, self.records)
        self.waking = Waking(settings, store, announcer, routing, self.delivery)
        self.takeover = Takeover(store, announcer, routing)
        self.reruns = Reruns(settings, store, announcer)
        self.deliveries = Deliveries(store, announcer, routing)
        forget = partial(forget_route, settings, store, leases, announcer, self.eraser)
        self.routes = RouteAdmin(store, signals, routing, sealer, forget)
        self.people = People(settings, store, storage, announcer, routing)
        planner = Planner(settings.turn_timeout_seconds)
        self.erasures = Erasures(
            settings,
            store,
            storage,
            announcer,
            routing,
            agents,
            self.eraser,
            self.redactor,
            planner,
        )
        linking = LinkCommands(settings, store, announcer, routing)
        intake.commands |= {"/link": linking.link, "/unlink": linking.unlink}
        self.keys = Keys(store, secrets.admin_key)
        self.keyed_downloads = FileBudget(settings.max_file_megabytes * 2**20)
        self.open_downloads = FileBudget(settings.max_file_megabytes * 2**20)
        self.on_turn: OnTurn | None = None


@asynccontextmanager
async def open_gateway(
    settings: Settings, route_file: RouteFile | None = None, clock: Callable[[], float] = time.time
) -> AsyncIterator[Gateway]:
    route_file = route_file or load_route_file(settings.config)
    secrets = load_secrets(settings)
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(settings.store_url, clock=clock))
        await _join_deployment(store, shared=settings.redis_url is not None)
        # It may have waited for a restore, which brings its own salt.
        await store.load_salt()
        coordination = await stack.enter_async_context(
            open_coordination(
                settings.redis_url,
                namespace=f"threadbridge:{store.digest('namespace')[:8]}",
                lease_s=settings.lease_seconds,
            )
        )
        gateway = Gateway(stack, settings, secrets, route_file, store, coordination)
        await gateway.routing.refresh()
        following = asyncio.create_task(
            _follow_routes(gateway.settings, gateway.signals, gateway.routing)
        )
        try:
            yield gateway
        finally:
            following.cancel()
            await asyncio.wait([following])


async def _join_deployment(store: Store, *, shared: bool) -> None:
    """Lanes kept in one process's memory order nothing in another, so such a process runs alone."""
    if await store.engine.try_deployment_lock(shared=shared):
        return
    log.warning(
        "gateway.waiting",
        why="another process is using this database, and they can share it only if both have "
        "BRIDGE_REDIS_URL; this one takes over when the other ends",
    )
    while not await store.engine.try_deployment_lock(shared=shared):  # noqa: ASYNC110
        await asyncio.sleep(_LOCK_RETRY_S)


async def _follow_routes(settings: Settings, signals: Signals, routing: Routing) -> None:
    changed = asyncio.Event()
    with signals.watch(Subject.ROUTES, None, lambda *_: changed.set()):
        await signals.subscribe(Subject.ROUTES)
        while True:
            # The signal may be lost, so look now and then as well.
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), settings.sweep_seconds)
            changed.clear()
            with suppress(UnavailableError):
                await routing.refresh()


def wire(
    stack: AsyncExitStack, settings: Settings, route_file: RouteFile, store: Store, sealer: Sealer
) -> tuple[Agents, Routing]:
    """No agent is loaded and no route is added yet. `stack` closes what they go on to open."""
    # Whoever writes the route file runs this machine; a key's holder may not.
    trusted = Network(allow_private=True)
    guarded = Network(allow_private=settings.allow_private_urls)
    folder = route_file.path.absolute().parent if route_file.path else Path.cwd()
    agents = Agents(
        route_file.agents,
        AgentContext(folder=folder, network=trusted),
        2 * settings.max_concurrent_turns,
    )
    for resource in (trusted, guarded, agents):
        stack.push_async_callback(resource.close)
    routing = Routing(
        store,
        agents=agents.configs,
        sealer=sealer,
        public_url=settings.public_url,
        trusted=trusted,
        guarded=guarded,
    )
    routing.subscribe(route_file.webhooks)
    return agents, routing


def bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    # Accepted sockets inherit it. asyncio's own loop would leave each answer waiting 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve_doors(gateway: Gateway, stopping: asyncio.Event, listener: socket.socket) -> None:
    await resolve_name("bridge.routes.server:run_doors")(gateway, stopping, listener)


async def host(
    gateway: Gateway,
    stopping: asyncio.Event,
    *,
    doors: Callable[[], Coroutine[Any, Any, None]] | None,
    worker: bool,
) -> None:
    """Each half is started by its import string, so a process imports only the half it runs."""
    asyncio.get_running_loop().set_default_executor(ByCaller())
    try:
        async with gateway.watchdog.watching(), asyncio.TaskGroup() as group:
            role: Role = "web+worker" if doors and worker else "worker" if worker else "web"
            group.create_task(gateway.monitoring.report_until(stopping, role))
            if worker:
                group.create_task(
                    resolve_name("bridge.workers.worker:run_worker")(gateway, stopping)
                )
            if doors:
                group.create_task(doors())
    except* BridgeError as failures:
        raise failures.exceptions[0] from None
