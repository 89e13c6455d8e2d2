"""The way in: Google's bearer tokens, and the webhook."""

from collections.abc import Sequence
from typing import Literal

import structlog

from bridge.channels.base import Ack, ChannelError, Received, Webhook
from bridge.channels.google_chat.changes import Changes
from bridge.channels.google_chat.events import BEFORE, Reader, quote_of
from bridge.channels.google_chat.payloads import PAGE
from bridge.channels.google_chat.rest import BOT, READER, ChatApi
from bridge.channels.google_chat.sending import ChatChannel
from bridge.channels.google_chat.subscriptions import Subscriptions
from bridge.channels.jwts import CLAIMS, Verifier, unverified
from bridge.channels.network import Network
from bridge.values.errors import UnauthorizedError
from bridge.values.frozen import replace
from bridge.values.json_text import json_object
from bridge.values.messages import Inbound
from bridge.values.quotes import MAX_QUOTES, Quote

log = structlog.get_logger()

_CHAT = "chat@system.gserviceaccount.com"
_GOOGLE = ("https://accounts.google.com", "accounts.google.com")
# Chat would post anything else as the app's answer.
_ACK = Ack(body=b"{}", media_type="application/json")


class Gatekeeper:
    """Chat signs a token for the project's number itself. One for the URL is a Google ID token,
    which any account can get, so there it is the account that counts."""

    def __init__(
        self,
        network: Network,
        keys_url: str,
        project: str,
        url: str,
        *,
        url_audience: bool,
        pusher: str | None,
    ) -> None:
        """`pusher` is the account that Pub/Sub signs as, if it may push."""
        self._pusher = pusher
        keys = keys_url.rstrip("/")
        self._for_project = Verifier(
            network, f"{keys}/service_accounts/v1/jwk/{_CHAT}", issuers=[_CHAT], audience=project
        )
        self._for_url = Verifier(network, f"{keys}/oauth2/v3/certs", issuers=_GOOGLE, audience=url)
        add_on = f"service-{project}@gcp-sa-gsuiteaddons.iam.gserviceaccount.com"
        self._accounts = (add_on, _CHAT) if url_audience else (add_on,)

    async def admit(self, authorization: str) -> Literal["chat", "pub/sub"]:
        if self._is_for_project(authorization):
            await self._for_project.verify(authorization)
            return "chat"
        claims = (await self._for_url.verify(authorization)).claims
        if claims.get("email_verified") is True:
            if claims.get("email") in self._accounts:
                return "chat"
            if self._pusher and claims.get("email") == self._pusher:
                return "pub/sub"
        if claims.get("email") == _CHAT and _CHAT not in self._accounts:
            reason = "the token names no project: set Authentication Audience to Project Number"
        else:
            reason = "the token is not from this project's add-on; check project_number"
            reason += ", and that Pub/Sub signs as the app's service account" * bool(self._pusher)
        log.warning("google_chat.token_refused", reason=reason)
        raise UnauthorizedError(reason)

    def _is_for_project(self, authorization: str) -> bool:
        # The key's name is quicker to read than the issuer, which either verifier checks.
        if self._for_url.has_key_for(authorization):
            return False
        return (
            self._for_project.has_key_for(authorization)
            or unverified(authorization, CLAIMS).get("iss") == _CHAT
        )

    async def fetch_keys(self) -> None:
        await self._for_project.fetch()
        await self._for_url.fetch()


class WebhookChannel(ChatChannel):
    # Google may try again, and does not promise to.
    redelivers = False

    def __init__(self, api: ChatApi, url: str, gatekeeper: Gatekeeper, reader: Reader) -> None:
        super().__init__(api, url)
        self._gatekeeper, self._reader = gatekeeper, reader

    async def receive(self, webhook: Webhook) -> Received:
        await self._gatekeeper.admit(webhook.headers.get("authorization", ""))
        return Received(self._reader.read(json_object(webhook.body)), _ACK)

    async def check(self) -> Sequence[str]:
        problems = []
        if not self._url.startswith("https://"):
            problems.append("Google Chat calls only https:// URLs; check BRIDGE_PUBLIC_URL")
        try:
            await self._api.read("spaces", {"pageSize": "1"})
        except ChannelError as error:
            problems.append(f"service_account_key: {error}")
        try:
            await self._gatekeeper.fetch_keys()
        except ChannelError as error:
            problems.append(f"Google's signing keys, without which no webhook is taken: {error}")
        return problems


class ThreadReadingChannel(WebhookChannel):
    """With an administrator's approval, an app may read the thread that it is called into."""

    async def complete(self, message: Inbound) -> Inbound:
        if not (message.quotes and message.quotes[0].id.startswith(BEFORE)):
            return message
        space, thread = message.target.details["space"], message.target.details["thread"]
        before = message.quotes[0].id.removeprefix(BEFORE)
        within = f'create_time < "{before}" AND thread.name = {space}/threads/{thread}'
        try:
            # One more than fit, so that the cut is marked.
            talk = await self._talk(space, within, "DESC", MAX_QUOTES + 1)
            if len(talk) > MAX_QUOTES:
                first = await self._talk(space, within, "ASC", 1)
                talk += [each for each in first if each not in talk]
        except ChannelError as error:
            log.warning("google_chat.thread_unavailable", error=str(error))
            return message
        return replace(message, quotes=tuple(reversed(talk)))

    async def check(self) -> Sequence[str]:
        if problems := await super().check():
            return problems
        try:
            named = {"pageSize": "1", "filter": 'space_type = "SPACE"'}
            for space in (await self._api.get("spaces", BOT, **named)).get("spaces", ()):
                await self._api.read(f"{space['name']}/messages", {"pageSize": "1"}, READER)
        except ChannelError as error:
            return [f"read_threads needs an administrator to approve {READER}: {error}"]
        return []

    async def _talk(self, space: str, within: str, order: str, most: int) -> list[Quote]:
        query = {"filter": within, "orderBy": f"create_time {order}", "pageSize": str(most)}
        body = await self._api.read(f"{space}/messages", query, READER)
        page = PAGE.validate_python(json_object(body) or {})
        return [quote_of(each, of_thread=True) for each in page.get("messages", ())]


class SubscribedChannel(WebhookChannel):
    """With an administrator's approval and a topic, it hears edits, deletes and reactions."""

    def __init__(
        self,
        api: ChatApi,
        url: str,
        gatekeeper: Gatekeeper,
        reader: Reader,
        subscriptions: Subscriptions,
    ) -> None:
        super().__init__(api, url, gatekeeper, reader)
        self._subscriptions, self._changes = subscriptions, Changes(api, reader)

    async def receive(self, webhook: Webhook) -> Received:
        if await self._gatekeeper.admit(webhook.headers.get("authorization", "")) == "pub/sub":
            return Received(await self._changes.read(json_object(webhook.body) or {}), _ACK)
        events = self._reader.read(json_object(webhook.body))
        if events and isinstance(first := events[0], Inbound):
            return Received(
                events, _ACK, self._subscriptions.for_new(first.target.details["space"])
            )
        return Received(events, _ACK)

    async def renew(self) -> None:
        await self._subscriptions.renew()

    async def check(self) -> Sequence[str]:
        return await super().check() or await self._subscriptions.check()


class SubscribedReadingChannel(SubscribedChannel, ThreadReadingChannel):
    pass
