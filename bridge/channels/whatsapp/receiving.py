"""Webhooks, and the check that Meta is set up to send them."""

import hmac
from collections.abc import Sequence
from urllib.parse import parse_qsl

from bridge.channels.base import Ack, ChannelContext, ChannelError, Received, Webhook
from bridge.channels.whatsapp import events
from bridge.channels.whatsapp.config import Settings, Template
from bridge.channels.whatsapp.reacting import Reacting
from bridge.values.errors import UnauthorizedError

# The narrowest of a number's callback URLs is the one that Meta uses.
_CALLBACKS = ("phone_number", "whatsapp_business_account", "application")


class WhatsAppChannel(Reacting):
    redelivers = True

    def __init__(self, settings: Settings, context: ChannelContext) -> None:
        super().__init__(settings, context)
        self._secret = settings.app_secret.get_secret_value().encode()
        self._url, self._path = context.webhook_url, f"/hooks/{context.route}"

    async def receive(self, webhook: Webhook) -> Received:
        if webhook.method == "GET":
            return self._handshake(dict(parse_qsl(webhook.query)))
        given = webhook.headers.get("x-hub-signature-256", "")
        expected = "sha256=" + hmac.digest(self._secret, webhook.body, "sha256").hex()
        if not (given.isascii() and hmac.compare_digest(given, expected)):
            raise UnauthorizedError("the signature is missing, or was not made with app_secret")
        return Received(events.read(events.parse(webhook.body), self._settings.phone_number_id))

    def _handshake(self, query: dict[str, str]) -> Received:
        given = query.get("hub.verify_token", "").encode(errors="replace")
        expected = self._settings.verify_token.get_secret_value().encode()
        if query.get("hub.mode") != "subscribe" or not hmac.compare_digest(given, expected):
            raise UnauthorizedError("the verify token is missing or wrong")
        return Received(ack=Ack(body=query.get("hub.challenge", "").encode(errors="replace")))

    async def check(self) -> Sequence[str]:
        try:
            problems = await self._check_number()
            if account := self._settings.business_account_id:
                problems += await self._check_account(account, self._settings.template)
        except ChannelError as error:
            return [str(error)]
        return problems

    async def _check_number(self) -> list[str]:
        # Meta verifies the proof, which is the one way to test app_secret before a webhook comes.
        token = self._settings.token.get_secret_value().encode()
        number = await self._graph.get(
            self._settings.phone_number_id,
            fields="status,webhook_configuration",
            appsecret_proof=hmac.digest(self._secret, token, "sha256").hex(),
        )
        problems = []
        if (status := number.get("status", "CONNECTED")) != "CONNECTED":
            problems.append(f"the number is {status}, not CONNECTED: see WhatsApp Manager")
        callbacks = number.get("webhook_configuration", {})
        url = next(filter(None, map(callbacks.get, _CALLBACKS)), "").partition("?")[0]
        if not (url == self._url if self._url else url.endswith(self._path)):
            ours = self._url or f"the gateway's {self._path}"
            problems.append(f"Meta does not send this number's webhooks here: set them to {ours}")
        return problems

    async def _check_account(self, account: str, template: Template | None) -> list[str]:
        problems = []
        if not (await self._graph.get(account, "subscribed_apps")).get("data"):
            problems.append(f"no app is subscribed to the account: POST /{account}/subscribed_apps")
        if template:
            found = await self._graph.get(account, "message_templates", name=template.name)
            wanted = {"name": template.name, "language": template.language, "status": "APPROVED"}
            if not any(wanted.items() <= each.items() for each in found.get("data", ())):
                problems.append(
                    f"the template {template.name} is not approved in {template.language}: "
                    "see WhatsApp Manager"
                )
        return problems
