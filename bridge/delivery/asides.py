"""Sending a notice that must be stored nowhere."""

import asyncio
import secrets

import structlog

from bridge.channels.base import Outgoing
from bridge.core.core import Core
from bridge.core.routing import Route
from bridge.values.failures import describe
from bridge.values.messages import Target

log = structlog.get_logger()


async def send_aside(
    core: Core, route: Route, target: Target, text: str, record_id: int | None, thread_id: str
) -> None:
    """It is tried once, since a retry would need a stored copy."""
    try:
        async with asyncio.timeout(core.settings.settle_seconds):
            for part in route.notice(text):
                await route.channel.send(
                    Outgoing(
                        key=secrets.token_hex(12),
                        target=target,
                        part=part,
                        message_id=str(record_id or ""),
                        thread_id=thread_id,
                    )
                )
    except Exception as error:
        log.warning("aside.unsent", route=route.name, error=describe(error))
