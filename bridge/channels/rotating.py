"""Changing a webhook's secret. A channel's key `old_NAME` holds a second value for `NAME`."""

from contextlib import suppress
from typing import Any

from bridge.channels.base import (
    Channel,
    ChannelConfig,
    ChannelContext,
    Received,
    TakesWebhooks,
    Webhook,
)
from bridge.values.errors import UnauthorizedError

OLD = "old_"


def old_values(config: ChannelConfig) -> dict[str, Any]:
    """By the key that each stands in for."""
    given = dict(config)
    return {key: old for key in given if (old := given.get(OLD + key))}


def webhooks_of(
    channel: Channel, config: ChannelConfig, context: ChannelContext
) -> TakesWebhooks | None:
    if not isinstance(channel, TakesWebhooks):
        return None
    old = old_values(config)
    earlier = config.model_copy(update=old).open(context) if old else None
    return _EitherSecret(channel, earlier) if isinstance(earlier, TakesWebhooks) else channel


class _EitherSecret:
    """The channel as it was only receives. It never sends, listens or registers."""

    def __init__(self, current: TakesWebhooks, earlier: TakesWebhooks) -> None:
        self._current, self._earlier = current, earlier
        self.redelivers = current.redelivers

    async def receive(self, webhook: Webhook) -> Received:
        try:
            return await self._current.receive(webhook)
        except UnauthorizedError:
            with suppress(UnauthorizedError):
                return await self._earlier.receive(webhook)
            raise
