"""Slack: by the Events API with a signing secret, or by Socket Mode with an app token."""

import re
from typing import Literal, Self

from pydantic import AnyHttpUrl, ConfigDict, SecretStr, field_validator, model_validator
from pydantic_core.core_schema import ValidationInfo

from bridge.channels.base import Channel, ChannelConfig, ChannelContext
from bridge.channels.slack.events import Reader
from bridge.channels.slack.receiving import SocketChannel, WebhookChannel
from bridge.channels.slack.web import WebApi, manifest

__all__ = ["SlackConfig", "manifest"]

# Slack's three credentials are easily swapped, so each pattern shuts out the others.
_CREDENTIALS = {
    "token": (r"(?!xapp-|xox[pe])[\w-]+", "the Bot User OAuth Token, xoxb-…, with rotation off"),
    "signing_secret": (r"(?!xapp-|xox)[!-~]+", "the Signing Secret, from Basic Information"),
    "app_token": (r"xapp-[\w-]+", "an App-Level Token, xapp-…, from Basic Information"),
}


class SlackConfig(ChannelConfig):
    model_config = ConfigDict(hide_input_in_errors=True)

    kind: Literal["slack"] = "slack"
    token: SecretStr
    signing_secret: SecretStr | None = None
    app_token: SecretStr | None = None
    dm_memory: Literal["shared", "per-thread"] = "shared"
    link_previews: bool = False
    api_url: AnyHttpUrl = AnyHttpUrl("https://slack.com/api")

    @field_validator(*_CREDENTIALS)
    @classmethod
    def _is_that_credential(cls, given: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if given is None:
            return None
        pattern, what = _CREDENTIALS[str(info.field_name)]
        if not re.fullmatch(pattern, value := given.get_secret_value().strip(), re.ASCII):
            raise ValueError(f"must be {what}")
        return SecretStr(value)

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if (self.signing_secret is None) == (self.app_token is None):
            raise ValueError(
                "set exactly one of signing_secret (Events API) and app_token (Socket Mode)"
            )
        return self

    def open(self, context: ChannelContext) -> Channel:
        api = WebApi(context.network, str(self.api_url), self.token)
        reader = Reader(threads_apart=self.dm_memory == "per-thread")
        if self.app_token:
            app = WebApi(context.network, str(self.api_url), self.app_token)
            return SocketChannel(api, self.link_previews, reader, app, context.network)
        assert self.signing_secret
        return WebhookChannel(api, self.link_previews, reader, self.signing_secret)
