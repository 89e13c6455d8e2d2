"""The two ways in: Telegram posts to our webhook, or we poll."""

import asyncio
import hmac
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import structlog
from pydantic import ValidationError

from bridge.channels.base import ChannelError, Deferred, Inbox, Received, Refused, Webhook
from bridge.channels.telegram import events
from bridge.channels.telegram.bot import Bot, Rejection
from bridge.channels.telegram.events import KINDS
from bridge.channels.telegram.payloads import NUMBERED, UPDATE, Update
from bridge.channels.telegram.reacting import ReactingChannel
from bridge.values.errors import InvalidRequestError, UnauthorizedError, UnavailableError
from bridge.values.json_text import json_value

log = structlog.get_logger()

_POLL_S = 50
_COURTESY_S = 3
_MAX_CONNECTIONS = 100
_REMOVE_WEBHOOK = "remove it with the Bot API's deleteWebhook if nothing else needs it"
_CANNOT_POLL = (
    f"the bot has a webhook, so it cannot be polled: {_REMOVE_WEBHOOK}, "
    "or set webhook_secret to take webhooks"
)
_TAKEN = f"the bot has a webhook that is not this route's: {_REMOVE_WEBHOOK}, or use another bot"


class WebhookChannel(ReactingChannel):
    """Takes webhooks at a URL that the operator has registered."""

    redelivers = True

    def __init__(self, bot: Bot, secret: str, route: str) -> None:
        super().__init__(bot)
        self._secret = secret
        self._path = f"/hooks/{route}"

    async def receive(self, webhook: Webhook) -> Received:
        given = webhook.headers.get("x-telegram-bot-api-secret-token", "")
        if not (given.isascii() and hmac.compare_digest(given, self._secret)):
            raise UnauthorizedError("the webhook secret is missing or wrong")
        sent = json_value(webhook.body)
        try:
            update = UPDATE.validator.validate_python(sent)
        except ValidationError:
            return _malformed(sent)
        try:
            event = await events.read(update, self._bot)
        except ChannelError as error:
            raise UnavailableError(f"could not learn the bot's name: {error}") from None
        found = (event,) if event else ()
        if "callback_query" in update:
            return Received(found, afterwards=partial(_stop_spinner, self._bot, update))
        return Received(found)

    async def check(self) -> Sequence[str]:
        try:
            info = await self._bot.ask("getWebhookInfo")
        except ChannelError as error:
            return [str(error)]
        if not info.get("url"):
            return ["no webhook is registered: set BRIDGE_PUBLIC_URL and start the gateway"]
        if not self._is_ours(info["url"]):
            return [_TAKEN]
        problems = []
        if missing := [kind for kind in KINDS if kind not in info.get("allowed_updates", KINDS)]:
            problems.append(f"the webhook leaves out {', '.join(missing)}: register it again")
        if info.get("pending_update_count") and (cause := info.get("last_error_message")):
            problems.append(f"Telegram cannot deliver to the webhook ({cause}): check its URL")
        return problems

    def _is_ours(self, url: str) -> bool:
        # By path alone, so that the gateway can move to another host or tunnel.
        return url.endswith(self._path)


class RegisteringChannel(WebhookChannel):
    """Takes webhooks at a URL that it registers itself."""

    def __init__(self, bot: Bot, secret: str, route: str, url: str) -> None:
        super().__init__(bot, secret, route)
        self._url = url

    async def register(self) -> None:
        current = (await self._bot.ask("getWebhookInfo")).get("url")
        if current and not self._is_ours(current):
            raise Refused(_TAKEN)
        # Even when the URL is unchanged: the secret may be new, and cannot be read back.
        await self._bot.ask(
            "setWebhook",
            url=self._url,
            secret_token=self._secret,
            allowed_updates=KINDS,
            max_connections=_MAX_CONNECTIONS,
        )


class PollingChannel(ReactingChannel):
    async def listen(self, inbox: Inbox) -> None:
        # An offset confirms the batch just stored, and is never kept: after an idle week the ids
        # restart at random, and an old offset would confirm updates that nobody has seen.
        # Telegram holds the cursor, and sends again whatever was not confirmed.
        offset = 0
        while True:
            batch = await self._poll(offset)
            updates = []
            for item in batch:
                try:
                    updates.append(UPDATE.validate_python(item))
                except ValidationError:
                    log.warning("telegram.malformed_update")
            if found := [event for u in updates if (event := await events.read(u, self._bot))]:
                await inbox.put(found)
            presses = [update for update in updates if "callback_query" in update]
            await asyncio.gather(*(_stop_spinner(self._bot, press) for press in presses))
            offset = batch[-1]["update_id"] + 1 if batch else 0

    async def check(self) -> Sequence[str]:
        try:
            return [_CANNOT_POLL] if (await self._bot.ask("getWebhookInfo")).get("url") else []
        except ChannelError as error:
            return [str(error)]

    async def _poll(self, offset: int) -> list[dict[str, int]]:
        try:
            batch: list[dict[str, int]] = await self._bot.ask(
                "getUpdates", offset=offset, timeout=_POLL_S, allowed_updates=KINDS
            )
        except Rejection as rejection:
            if rejection.status != 409:
                raise
            if "webhook" in str(rejection):
                raise Refused(_CANNOT_POLL) from None
            raise Deferred("another program is polling this bot", retry_after_s=5) from None
        return batch


def _malformed(sent: object) -> Received:
    try:
        NUMBERED.validate_python(sent)
    except ValidationError:
        raise InvalidRequestError("the body is not a Telegram update") from None
    # Refusing a real update would block its chat for a day.
    log.warning("telegram.malformed_update")
    return Received()


async def _stop_spinner(bot: Bot, update: Update) -> None:
    with suppress(ChannelError, TimeoutError):
        async with asyncio.timeout(_COURTESY_S):
            await bot.ask("answerCallbackQuery", callback_query_id=update["callback_query"]["id"])
