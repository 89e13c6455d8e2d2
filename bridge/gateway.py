"""Putting a gateway together from its settings."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import structlog

from bridge.admin.branching import Branching
from bridge.admin.bubbles import Bubbles
from bridge.admin.keys import Keys
from bridge.admin.monitoring import Monitoring
from bridge.admin.records import Records
from bridge.admin.routes import RouteAdmin
from bridge.admin.sending import Sending
from bridge.admin.streams import Streams
from bridge.admin.takeover import Takeover
from bridge.admin.visitors import Visitors
from bridge.config.route_file import RouteFile, load_route_file
from bridge.config.secrets import Secrets, load_secrets
from bridge.config.settings import Settings
from bridge.core.core import Core, Subject
from bridge.core.holds import Holds
from bridge.core.metrics import Metrics
from bridge.core.sealing import Sealer
from bridge.core.tracing import Tracing
from bridge.core.wiring import wire
from bridge.delivery.sender import Delivery
from bridge.erasure.command import ForgetCommand
from bridge.erasure.eraser import Eraser
from bridge.erasure.redaction import Redactor
from bridge.erasure.retention import Retention
from bridge.history import Storage
from bridge.lanes.backends import open_coordination
from bridge.people.commands import LinkCommands
from bridge.people.directory import People
from bridge.people.erasures import Erasures
from bridge.senders.deciding import Senders
from bridge.senders.opt_outs import withheld
from bridge.senders.screening import ScreenedIntake
from bridge.store import Store, open_store
from bridge.values.errors import ConfigError, UnavailableError

log = structlog.get_logger()

_LOCK_RETRY_S = 0.25


class Gateway:
    """Everything that the doors and the worker call."""

    def __init__(self, core: Core, secrets: Secrets) -> None:
        self.core = core
        self.intake = ScreenedIntake(core)
        self.delivery = Delivery(core, withheld)
        self.senders = Senders(core)
        self.eraser = Eraser(core)
        self.redactor = Redactor(core, self.eraser)
        self.retention = Retention(core, self.eraser)
        self.branching = Branching(core, self.eraser)
        self.intake.commands["/forget"] = ForgetCommand(core, self.eraser)
        self.monitoring = Monitoring(core)
        self.records = Records(core)
        self.streams = Streams(core, self.records)
        self.visitors = Visitors(core)
        self.bubbles = Bubbles(core, self.streams)
        self.sending = Sending(core, self.delivery)
        self.takeover = Takeover(core)
        self.routes = RouteAdmin(core, self.eraser)
        self.people = People(core)
        self.erasures = Erasures(core, self.eraser, self.redactor)
        linking = LinkCommands(core)
        self.intake.commands |= {"/link": linking.link, "/unlink": linking.unlink}
        self.keys = Keys(core.store, secrets.admin_key)


@asynccontextmanager
async def open_gateway(
    settings: Settings, route_file: RouteFile | None = None
) -> AsyncIterator[Gateway]:
    route_file = route_file or load_route_file(settings.config)
    secrets = load_secrets(settings)
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(settings.store_url))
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
        metrics, sealer = Metrics(), Sealer(secrets.secret_key)
        agents, routing = wire(stack, settings, route_file, store, sealer)
        holds = Holds(coordination.lanes, settings.lease_seconds, metrics)
        stack.push_async_callback(holds.close)
        try:
            routing.add_from_file(route_file.routes)
        except ConfigError as error:
            raise ConfigError(f"{route_file.path}: {error}") from error
        core = Core(
            settings=settings,
            store=store,
            storage=Storage(store, settings.files_url or "database"),
            lanes=coordination.lanes,
            holds=holds,
            signals=coordination.signals,
            jobs=coordination.jobs,
            routing=routing,
            agents=agents,
            sealer=sealer,
            metrics=metrics,
            tracing=Tracing(),
        )
        await routing.refresh()
        following = asyncio.create_task(_follow_routes(core))
        try:
            yield Gateway(core, secrets)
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


async def _follow_routes(core: Core) -> None:
    changed = asyncio.Event()
    with core.signals.watch(Subject.ROUTES, None, lambda *_: changed.set()):
        await core.signals.subscribe(Subject.ROUTES)
        while True:
            # The signal may be lost, so look now and then as well.
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), core.settings.sweep_seconds)
            changed.clear()
            with suppress(UnavailableError):
                await core.routing.refresh()
