"""The proof that a webhook is Meta's, and the handshake that sets it up."""

import hmac
from collections.abc import Callable, Sequence
from urllib.parse import parse_qsl

from bridge.channels.base import Ack, ChannelContext, Received, Webhook
from bridge.channels.meta.config import AppSettings
from bridge.values.errors import UnauthorizedError
from bridge.values.messages import Event


class Webhooks:
    def __init__(
        self,
        settings: AppSettings,
        context: ChannelContext,
        read: Callable[[bytes], Sequence[Event]],
    ) -> None:
        self._secret = settings.app_secret.get_secret_value().encode()
        self._verify_token = settings.verify_token.get_secret_value().encode()
        self._url, self._path = context.webhook_url, f"/hooks/{context.route}"
        self._read = read

    def receive(self, webhook: Webhook) -> Received:
        if webhook.method == "GET":
            return self._handshake(dict(parse_qsl(webhook.query)))
        given = webhook.headers.get("x-hub-signature-256", "")
        expected = "sha256=" + hmac.digest(self._secret, webhook.body, "sha256").hex()
        if not (given.isascii() and hmac.compare_digest(given, expected)):
            raise UnauthorizedError("the signature is missing, or was not made with app_secret")
        return Received(self._read(webhook.body))

    def check(self, callback_url: str, whose: str) -> list[str]:
        """What is wrong with the URL that Meta has."""
        url = callback_url.partition("?")[0]
        if url == self._url if self._url else url.endswith(self._path):
            return []
        ours = self._url or f"the gateway's {self._path}"
        return [f"Meta does not send this {whose}'s webhooks here: set them to {ours}"]

    def _handshake(self, query: dict[str, str]) -> Received:
        given = query.get("hub.verify_token", "").encode(errors="replace")
        if query.get("hub.mode") != "subscribe" or not hmac.compare_digest(
            given, self._verify_token
        ):
            raise UnauthorizedError("the verify token is missing or wrong")
        return Received(ack=Ack(body=query.get("hub.challenge", "").encode(errors="replace")))
