"""Discord: messages come over the Gateway, and replies leave through the HTTP API."""

from typing import Annotated, Literal

from pydantic import AnyHttpUrl, SecretStr

from bridge.channels.base import Channel, ChannelConfig, ChannelContext, credential
from bridge.channels.discord.listening import GatewayChannel
from bridge.channels.discord.rest import Rest

__all__ = ["DiscordConfig"]


_TOKEN = credential(
    r"(?:Bot +)?([\w.-]+)", "be the token from the Bot page of the Developer Portal"
)


class DiscordConfig(ChannelConfig):
    kind: Literal["discord"] = "discord"
    token: Annotated[SecretStr, _TOKEN]
    link_previews: bool = False
    api_url: AnyHttpUrl = AnyHttpUrl("https://discord.com/api/v10")

    def open(self, context: ChannelContext) -> Channel:
        rest = Rest(context.network, str(self.api_url), self.token)
        return GatewayChannel(rest, self.link_previews, context.network, self.token)
