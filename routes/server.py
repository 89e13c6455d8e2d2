"""Serving the doors with uvicorn."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from bridge.gateway import Gateway
from bridge.runtime.news import Subject

from .app import create_app

# Longer than load balancers keep an idle connection, so that they never write to a closed one.
_KEEP_ALIVE_S = 95


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the process's to handle, since a worker may share it."""
        yield


async def run_doors(gateway: Gateway, stopping: asyncio.Event, listener: socket.socket) -> None:
    """Serve on a bound socket until `stopping` is set; then finish the requests under way."""
    for subject in (Subject.CHANGED, Subject.STREAM):
        await gateway.signals.subscribe(subject)
    config = uvicorn.Config(
        create_app(gateway),
        http="httptools",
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
        timeout_graceful_shutdown=max(1, round(gateway.settings.shutdown_grace_seconds)),
    )
    server = _Server(config)
    async with asyncio.TaskGroup() as group:
        group.create_task(server.serve([listener]))
        await stopping.wait()
        server.should_exit = True
        gateway.streams.close()
