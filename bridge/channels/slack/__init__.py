"""Slack: by the Events API with a signing secret, or by Socket Mode with an app token."""

from typing import Annotated, Literal, Self

from pydantic import AnyHttpUrl, SecretStr, model_validator

from bridge.channels.base import Channel, ChannelConfig, ChannelContext, credential
from bridge.channels.slack.events import Reader
from bridge.channels.slack.people import People
from bridge.channels.slack.receiving import SocketChannel, WebhookChannel
from bridge.channels.slack.web import WebApi, manifest

__all__ = ["SlackConfig", "manifest"]

# Slack's three credentials are easily swapped, so each pattern shuts out the others.
_TOKEN = credential(
    r"(?!xapp-|xox[pe])[\w-]+", "be the Bot User OAuth Token, xoxb-…, with rotation off"
)
_SECRET = credential(r"(?!xapp-|xox)[!-~]+", "be the Signing Secret, from Basic Information")
_APP_TOKEN = credential(r"xapp-[\w-]+", "be an App-Level Token, xapp-…, from Basic Information")


class SlackConfig(ChannelConfig):
    kind: Literal["slack"] = "slack"
    token: Annotated[SecretStr, _TOKEN]
    signing_secret: Annotated[SecretStr | None, _SECRET] = None
    old_signing_secret: Annotated[SecretStr | None, _SECRET] = None
    app_token: Annotated[SecretStr | None, _APP_TOKEN] = None
    dm_memory: Literal["shared", "per-thread"] = "shared"
    link_previews: bool = False
    api_url: AnyHttpUrl = AnyHttpUrl("https://slack.com/api")

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if (self.signing_secret is None) == (self.app_token is None):
            raise ValueError(
                "set exactly one of signing_secret (Events API) and app_token (Socket Mode)"
            )
        return self

    def open(self, context: ChannelContext) -> Channel:
        api = WebApi(context.network, str(self.api_url), self.token)
        reader = Reader(
            People(api), api, threads_apart=self.dm_memory == "per-thread", listens=context.listens
        )
        if self.app_token:
            app = WebApi(context.network, str(self.api_url), self.app_token)
            return SocketChannel(api, self.link_previews, reader, app, context.network)
        assert self.signing_secret
        return WebhookChannel(api, self.link_previews, reader, self.signing_secret)
