"""Google Chat: an app or a Workspace add-on with an HTTP endpoint, and a service account."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, AnyHttpUrl, SecretStr

from bridge.channels.base import Channel, ChannelConfig, ChannelContext
from bridge.channels.google_chat.events import Reader
from bridge.channels.google_chat.receiving import (
    Gatekeeper,
    SubscribedChannel,
    SubscribedReadingChannel,
    ThreadReadingChannel,
    WebhookChannel,
)
from bridge.channels.google_chat.rest import ChatApi
from bridge.channels.google_chat.subscriptions import Subscriptions
from bridge.channels.service_accounts import ServiceAccount
from bridge.values.errors import ConfigError

__all__ = ["GoogleChatConfig"]


def _key_file(given: SecretStr) -> SecretStr:
    ServiceAccount.read(given)
    return given


def _number(given: str) -> str:
    if not (given.isascii() and given.isdigit()):
        raise ValueError("must be the project's number, which is all digits, and not its id")
    return given


def _topic(given: str) -> str:
    if not (
        found := re.fullmatch(
            r"(?://pubsub\.googleapis\.com)?/?(projects/[^/\s]+/topics/[^/\s]+)/?", given
        )
    ):
        raise ValueError("must be a Pub/Sub topic's full name: projects/PROJECT/topics/TOPIC")
    return found[1]


class GoogleChatConfig(ChannelConfig):
    kind: Literal["google-chat"] = "google-chat"
    service_account_key: Annotated[SecretStr, AfterValidator(_key_file)]
    project_number: Annotated[str, AfterValidator(_number)]
    url_audience: bool = False
    read_threads: bool = False
    events_topic: Annotated[str, AfterValidator(_topic)] | None = None
    webhook_url: AnyHttpUrl | None = None
    api_url: AnyHttpUrl = AnyHttpUrl("https://chat.googleapis.com")
    events_url: AnyHttpUrl = AnyHttpUrl("https://workspaceevents.googleapis.com")
    keys_url: AnyHttpUrl = AnyHttpUrl("https://www.googleapis.com")

    def open(self, context: ChannelContext) -> Channel:
        if not (url := str(self.webhook_url or context.webhook_url or "")):
            raise ConfigError(
                "Google Chat's tokens and buttons name the webhook's public URL: "
                "set BRIDGE_PUBLIC_URL"
            )
        account, network = ServiceAccount.read(self.service_account_key), context.network
        gatekeeper = Gatekeeper(
            network,
            str(self.keys_url),
            self.project_number,
            url,
            url_audience=self.url_audience,
            pusher=self.events_topic and account.email,
        )
        api = ChatApi(network, str(self.api_url), account)
        reader = Reader(reads_threads=self.read_threads)
        if self.events_topic:
            events = ChatApi(network, str(self.events_url), account, "Google Workspace Events")
            subscribed = SubscribedReadingChannel if self.read_threads else SubscribedChannel
            return subscribed(
                api, url, gatekeeper, reader, Subscriptions(api, events, self.events_topic)
            )
        kind = ThreadReadingChannel if self.read_threads else WebhookChannel
        return kind(api, url, gatekeeper, reader)
