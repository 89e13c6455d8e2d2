"""The app's Workspace Events subscriptions. An app can have them only space by space."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import structlog
from cachetools import LRUCache

from bridge.channels.base import BadCredentials, ChannelError, Refused
from bridge.channels.google_chat.changes import DELETED, TYPES
from bridge.channels.google_chat.rest import READER, ChatApi, Exists

log = structlog.get_logger()

_CHAT = "//chat.googleapis.com/"
# One whose events say who reacted lasts four hours, and each worker looks once an hour.
_RENEW_WITHIN = timedelta(hours=2.5)
_MAX_REMEMBERED = 10_000
_NEEDS = (
    f"an administrator must approve {READER}, and Chat must be a Pub/Sub Publisher on the topic"
)


class Subscriptions:
    def __init__(self, chat: ChatApi, events: ChatApi, topic: str) -> None:
        self._chat, self._events, self._topic = chat, events, topic
        self._tried = LRUCache[str, None](_MAX_REMEMBERED)

    def for_new(self, space: str) -> Callable[[], Awaitable[None]] | None:
        """The call that subscribes to a space, the first time. `renew` makes up for a failure."""
        if space in self._tried:
            return None
        self._tried[space] = None
        return partial(self._create, space)

    async def renew(self) -> None:
        """A space that refuses is passed over, unless all do."""
        ours, kept, refusal = await self._listed(), False, None
        async for space in self._chat.each("spaces", pageSize="1000"):
            try:
                await self._keep(space["name"], ours.get(space["name"]))
            except BadCredentials:
                raise
            except Refused as error:
                refusal = Refused(f"events_topic: {error}: {_NEEDS}")
            else:
                kept, self._tried[space["name"]] = True, None
        if refusal and not kept:
            raise refusal
        if refusal:
            log.warning("google_chat.space_unsubscribed", error=str(refusal))

    async def check(self) -> Sequence[str]:
        try:
            ours = await self._listed()
            if reasons := {each.get("suspensionReason") for each in ours.values() if _halted(each)}:
                return [
                    f"events_topic: suspended for {', '.join(sorted(map(str, reasons)))}: {_NEEDS}"
                ]
            if not ours:
                for space in (await self._chat.get("spaces", pageSize="1")).get("spaces", ()):
                    await self._create(space["name"], "?validateOnly=true")
        except ChannelError as error:
            return [f"events_topic: {error}" + f": {_NEEDS}" * (type(error) is Refused)]
        return []

    async def _listed(self) -> dict[str, dict[str, Any]]:
        found = self._events.each(
            "subscriptions", filter=f'event_types:"{DELETED}"', pageSize="100"
        )
        return {each["targetResource"].removeprefix(_CHAT): each async for each in found}

    async def _keep(self, space: str, known: Mapping[str, Any] | None) -> None:
        if not known:
            return await self._create(space)
        if known["notificationEndpoint"]["pubsubTopic"] != self._topic:
            # A subscription's topic cannot be changed.
            await self._events.write("DELETE", f"{known['name']}?allowMissing=true")
            return await self._create(space)
        if _halted(known):
            await self._operate("POST", f"{known['name']}:reactivate", {})
        if datetime.fromisoformat(known["expireTime"]) - datetime.now(UTC) < _RENEW_WITHIN:
            # No time is the longest that there is.
            await self._operate("PATCH", f"{known['name']}?updateMask=ttl", {"ttl": "0s"})
        return None

    async def _create(self, space: str, query: str = "") -> None:
        subscription = {
            "targetResource": _CHAT + space,
            "eventTypes": TYPES,
            "notificationEndpoint": {"pubsubTopic": self._topic},
            "payloadOptions": {"includeResource": True},
        }
        with suppress(Exists):
            await self._operate("POST", f"subscriptions{query}", subscription)

    async def _operate(self, method: str, path: str, body: object) -> None:
        if "error" in await self._events.write(method, path, body, READER):
            raise Refused("Google could not set the subscription up")


def _halted(subscription: Mapping[str, Any]) -> bool:
    return subscription.get("state") == "SUSPENDED"
