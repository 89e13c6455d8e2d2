"""Serving the doors with uvicorn."""

import asyncio
import resource
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

import structlog
import uvicorn

from bridge.gateway import Gateway

from .app import open_doors
from .budgets import Budgets
from .connections import Connection

log = structlog.get_logger()

# Longer than load balancers keep an idle connection, so that they never write to a closed one.
_KEEP_ALIVE_S = 95


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the process's to handle, since a worker may share it."""
        yield


async def run_doors(gateway: Gateway, stopping: asyncio.Event, listener: socket.socket) -> None:
    """Serve on a bound socket until `stopping` is set; then finish the requests under way."""
    app = await open_doors(gateway)
    settings = gateway.settings
    budgets = Budgets(
        connections=_possible_connections(settings.max_connections),
        request_bytes=settings.max_request_megabytes * 2**20,
    )
    connection = partial(Connection, budgets, settings.request_read_seconds)
    config = uvicorn.Config(
        app,
        http=cast("type[Connection]", connection),
        ws="none",
        lifespan="off",
        interface="asgi3",
        # An access log would hold thread ids, and so addresses.
        access_log=False,
        log_config=None,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=max(1, round(settings.shutdown_grace_seconds)),
    )
    server = _Server(config)
    async with asyncio.TaskGroup() as group:
        group.create_task(server.serve([listener]))
        ticking = group.create_task(_keep_time(budgets, server))
        await stopping.wait()
        ticking.cancel()
        server.should_exit = True
        gateway.streams.close()


def _possible_connections(wanted: int) -> int:
    """Half of the process's files are kept for the database, providers and agents."""
    allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed == resource.RLIM_INFINITY or allowed >= 2 * wanted:
        return wanted
    with suppress(ValueError, OSError):
        raised = 2 * wanted if ceiling == resource.RLIM_INFINITY else min(2 * wanted, ceiling)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, ceiling))
        allowed = raised
    if allowed < 2 * wanted:
        why = "the limit on open files (ulimit -n) is under twice BRIDGE_MAX_CONNECTIONS"
        log.warning("doors.fewer_connections", connections=allowed // 2, why=why)
    return allowed // 2


async def _keep_time(budgets: Budgets, server: uvicorn.Server) -> None:
    """One timer for all connections, so that a request sets none."""
    unread = 0
    while True:
        await asyncio.sleep(1)
        connections = cast("list[Connection]", list(server.server_state.connections))
        crowded = unread > budgets.large.most_bytes
        unread = sum(connection.tick(crowded=crowded) for connection in connections)
        if budgets.refusals:
            log.warning("doors.refused", **budgets.refusals)
            budgets.refusals.clear()
