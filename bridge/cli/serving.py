"""The processes behind `serve`, `web` and `worker`."""

import asyncio
import gc
import os
import shlex
import signal
import sys
from contextlib import suppress

import structlog
import uvloop

from bridge.config.logs import configure_logs
from bridge.config.route_file import RouteFile, load_route_file
from bridge.config.settings import ADMIN_KEY_FILE, Settings
from bridge.gateway import bind, host, open_gateway
from bridge.runtime.tracing import export_traces
from bridge.values.errors import ConfigError

log = structlog.get_logger()

# Turns make many short-lived objects and few cycles.
_GC_THRESHOLD = 20_000
# Set by Heroku, Fly.io, Cloud Run, Railway and Render.
_PASSING_DISKS = ("DYNO", "FLY_APP_NAME", "K_SERVICE", "RAILWAY_REPLICA_ID", "RENDER")


def run(address: tuple[str, int] | None, *, worker: bool) -> None:
    settings = Settings.load()
    configure_logs(settings.log_level)
    if not (address and worker) and not settings.redis_url:
        raise ConfigError(
            "web and worker find each other through Redis: set BRIDGE_REDIS_URL, "
            "or run both in one process with `threadbridge serve`"
        )
    _require_a_lasting_disk(settings)
    export_traces()
    route_file = load_route_file(settings.config)
    # Not `uvloop.run`: its clean-up waits for every task, even an agent's that will not end.
    loop = uvloop.new_event_loop()
    with suppress(asyncio.CancelledError):
        loop.run_until_complete(_run(settings, route_file, address, worker))


def _require_a_lasting_disk(settings: Settings) -> None:
    chosen = settings.database_url or "data_dir" in settings.model_fields_set
    if not chosen and (mark := next(filter(os.environ.get, _PASSING_DISKS), None)):
        raise ConfigError(
            f"{mark} is set, so this host discards its disk at each deploy, and with it every "
            "conversation: set BRIDGE_DATABASE_URL to a PostgreSQL database, or BRIDGE_DATA_DIR "
            "to a mounted volume"
        )


async def _run(
    settings: Settings, route_file: RouteFile, address: tuple[str, int] | None, worker: bool
) -> None:
    loop, stopping, starting = asyncio.get_running_loop(), asyncio.Event(), asyncio.current_task()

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
        listener = bind(*address) if address else None
        if address and listener:
            _greet(settings, route_file, address[0], listener.getsockname()[1])
        starting = None
        gc.set_threshold(_GC_THRESHOLD)
        # By then each half has been imported.
        loop.call_later(0.1, gc.freeze)
        await host(gateway, stopping, listener=listener, worker=worker)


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
