"""The processes behind `serve`, `web` and `worker`."""

import asyncio
import gc
import os
import shlex
import signal
import socket
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
import uvloop

from bridge.config.logs import configure_logs
from bridge.config.routes import RouteFile, load_route_file
from bridge.config.settings import ADMIN_KEY_FILE, Settings
from bridge.gateway import bind, host, open_gateway, serve_doors
from bridge.runtime.tracing import export_traces
from bridge.turn.results import OnTurn
from bridge.values.errors import BridgeError, ConfigError

log = structlog.get_logger()

# Turns make many short-lived objects and few cycles.
_GC_THRESHOLD = 20_000
_EXIT_S = 5
# Set by Heroku, Fly.io, Cloud Run, Railway and Render.
_PASSING_DISKS = ("DYNO", "FLY_APP_NAME", "K_SERVICE", "RAILWAY_REPLICA_ID", "RENDER")


def run(address: tuple[str, int] | None, *, worker: bool, on_turn: OnTurn | None = None) -> None:
    """`on_turn` is for a developer at the terminal."""
    settings = _with_usual_proxies(Settings.load())
    configure_logs(settings.log_level, readable=bool(on_turn))
    if not (address and worker) and not settings.redis_url:
        raise ConfigError(
            "web and worker find each other through Redis: set BRIDGE_REDIS_URL, "
            "or run both in one process with `threadbridge serve`"
        )
    _require_a_lasting_disk(settings)
    export_traces()
    route_file = load_route_file(settings.config)
    status, stopping = 1, asyncio.Event()
    try:
        with suppress(asyncio.CancelledError):
            _run_to_its_end(_run(settings, route_file, address, worker, stopping, on_turn))
        if not stopping.is_set():
            raise BridgeError("the gateway's own tasks were cancelled, perhaps by an agent")
        status = 0
    finally:
        # Python waits for every thread that is no daemon, and meanwhile the database stays locked.
        last_resort = threading.Timer(_EXIT_S, os._exit, [status])
        last_resort.daemon = True
        last_resort.start()


class _Loop(uvloop.Loop):
    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        """On the caller's threads. libuv has two for all look-ups, which an agent could use up."""
        return await self.run_in_executor(None, partial(socket.getaddrinfo, host, port, **options))


def _run_to_its_end(main: Coroutine[Any, Any, None]) -> None:
    # Not `uvloop.run`: its clean-up waits for every task, even an agent's that will not end.
    loop = _Loop()
    task = loop.create_task(main)
    task.add_done_callback(lambda _: loop.stop())
    while not task.done():
        # asyncio gives these to whoever awaits the task that raised them, but also stops the loop.
        # They are an agent's, since signals have handlers.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    task.result()


def _with_usual_proxies(settings: Settings) -> Settings:
    """The known hosts always have a proxy. Elsewhere nothing tells one from a visitor's header."""
    if "proxies" in settings.model_fields_set or not any(map(os.environ.get, _PASSING_DISKS)):
        return settings
    # Fly.io appends the app's own address after the visitor's.
    return settings.model_copy(update={"proxies": 2 if os.environ.get("FLY_APP_NAME") else 1})


def _require_a_lasting_disk(settings: Settings) -> None:
    chosen = settings.database_url or "data_dir" in settings.model_fields_set
    if not chosen and (mark := next(filter(os.environ.get, _PASSING_DISKS), None)):
        raise ConfigError(
            f"{mark} is set, so this host discards its disk at each deploy, and with it every "
            "conversation: set BRIDGE_DATABASE_URL to a PostgreSQL database, or BRIDGE_DATA_DIR "
            "to a mounted volume"
        )


async def _run(
    settings: Settings,
    route_file: RouteFile,
    address: tuple[str, int] | None,
    worker: bool,
    stopping: asyncio.Event,
    on_turn: OnTurn | None,
) -> None:
    loop, starting = asyncio.get_running_loop(), asyncio.current_task()

    def stop(number: int) -> None:
        if starting:
            starting.cancel()
        elif stopping.is_set() and number == signal.SIGINT:
            os._exit(130)
        stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop, number)
    async with open_gateway(settings, route_file) as gateway:
        if worker:
            try:
                gateway.agents.load_all()
            except ConfigError as error:
                raise ConfigError(f"{route_file.path}: {error}") from error
        else:
            gateway.agents.load_erasers()
        listener = bind(*address) if address else None
        if address and listener:
            _greet(settings, route_file, address[0], listener.getsockname()[1])
            if on_turn:
                _list_addresses(route_file, listener.getsockname()[1])
        starting, gateway.on_turn = None, on_turn
        gc.set_threshold(_GC_THRESHOLD)
        # By then each half has been imported.
        loop.call_later(0.1, gc.freeze)
        gateway.watchdog.own_process()
        doors = partial(serve_doors, gateway, stopping, listener) if listener else None
        await host(gateway, stopping, doors=doors, worker=worker)


def _greet(settings: Settings, route_file: RouteFile, host_name: str, port: int) -> None:
    log.info("doors.listening", host=host_name, port=port, routes=list(route_file.routes))
    if not settings.admin_key and not settings.on_sqlite:
        log.warning("doors.no_admin_key", why="set BRIDGE_ADMIN_KEY to use the admin doors")
    elif route_file.path is None:
        key_file = shlex.quote(str(settings.data_dir / ADMIN_KEY_FILE))
        key = "$BRIDGE_ADMIN_KEY" if settings.admin_key else f"$(cat {key_file})"
        print(
            "Send a first message:\n"
            f'  curl -H "Authorization: Bearer {key}" '
            f"http://127.0.0.1:{port}/api/conversations/demo/messages "
            """-d '{"user": "me", "text": "Hello", "wait_seconds": 5}'""",
            file=sys.stdout,
            flush=True,
        )


def _list_addresses(route_file: RouteFile, port: int) -> None:
    chats = [name for name, route in route_file.routes.items() if route.channel.kind == "web"]
    paths = [*(f"chat/{name}" for name in chats), "console"]
    print("Ready:", *(f"http://127.0.0.1:{port}/{path}" for path in paths), flush=True)
