"""A gateway as an ASGI app, to mount in another or to serve by itself."""

import asyncio
import logging
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from types import FrameType
from typing import Any

from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from bridge.config.routes import route_file_of
from bridge.config.settings import Settings
from bridge.gateway import host, open_gateway
from bridge.values.errors import UnavailableError

_NOT_RUNNING = "the gateway is not running; the app that mounts it needs lifespan=app.lifespan"


class App:
    """The doors, with a worker beside them for as long as `lifespan` lasts."""

    def __init__(self, config: str | Path | Mapping[str, Any] | None, settings: Settings) -> None:
        self._settings = settings
        self._route_file = route_file_of(settings.config if config is None else config)
        self._doors: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self.lifespan).lifespan(scope, receive, send)
            return
        if scope["type"] == "http":
            scope = _from_its_mount(scope)
        doors = self._doors or resolve_name("bridge.routes.problems:problem_response")(
            UnavailableError(_NOT_RUNNING)
        )
        await doors(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        # The logs are the host's to set up, but this one's debug lines quote what is stored.
        logging.getLogger("aiosqlite").setLevel(logging.WARNING)
        stopping, started = asyncio.Event(), asyncio.Event()
        async with open_gateway(self._settings, self._route_file) as gateway:
            gateway.agents.load_all()

            async def doors() -> None:
                self._doors = await resolve_name("bridge.routes.app:open_doors")(gateway)
                started.set()

            running = asyncio.create_task(host(gateway, stopping, doors=doors, worker=True))
            # Without its worker, it must not go on taking messages.
            running.add_done_callback(lambda _: self._close(started))
            try:
                await started.wait()
                if not running.done():
                    with _told_of_shutdown(gateway.streams.close):
                        yield
            finally:
                self._doors = None
                gateway.streams.close()
                stopping.set()
                await running

    def _close(self, started: asyncio.Event) -> None:
        self._doors = None
        started.set()


def create_app(config: str | Path | Mapping[str, Any] | None = None, **settings: Any) -> App:
    """`config` is the route file's path, or its tables, where a `target` may be the object itself.
    `settings` are the `BRIDGE_` ones in lower case, and go ahead of the environment's."""
    return App(config, Settings.load(**settings))


def _from_its_mount(scope: Scope) -> Scope:
    """The pages' addresses are relative, so the doors need not know their prefix."""
    path, root = scope["path"], scope.get("root_path", "")
    within = path.removeprefix(root) if path.startswith(f"{root}/") else path
    return {**scope, "path": within, "root_path": ""}


@contextmanager
def _told_of_shutdown(tell: Callable[[], object]) -> Iterator[None]:
    """A server waits for its open streams before it ends the lifespan, and ASGI has no word for
    that moment. So the server's own signal handlers are wrapped."""
    loop = asyncio.get_running_loop()
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    servers = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(tell)
        servers[signal.Signals(number)](number, frame)

    for number in servers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in servers.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)
