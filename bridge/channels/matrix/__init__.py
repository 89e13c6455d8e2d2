"""Matrix, as an ordinary client of a homeserver. It reads no end-to-end encryption."""

from typing import Annotated, Literal

from pydantic import AnyHttpUrl, Field, SecretStr

from bridge.channels.base import Channel, ChannelConfig, ChannelContext, Rate, credential
from bridge.channels.matrix.client import Client
from bridge.channels.matrix.rooms import Inviters
from bridge.channels.matrix.syncing import SyncingChannel

__all__ = ["MatrixConfig"]


_TOKEN = credential(r"[!-~]+", "be the access_token that the homeserver gave at login")


class MatrixConfig(ChannelConfig):
    kind: Literal["matrix"] = "matrix"
    homeserver: AnyHttpUrl
    token: Annotated[SecretStr, _TOKEN]
    invitations: Inviters = "anyone"
    # Synapse's defaults, under its names for them.
    messages_per_second: float = Field(0.2, gt=0, allow_inf_nan=False)
    burst_count: int = Field(10, ge=1)
    encrypted_notice: str = Field(
        "I cannot read encrypted messages. Please create a room with encryption turned off, "
        "and invite me to it.",
        min_length=1,
    )

    def open(self, context: ChannelContext) -> Channel:
        client = Client(context.network, str(self.homeserver), self.token.get_secret_value())
        rate = Rate(interval_s=1 / self.messages_per_second, burst=self.burst_count)
        return SyncingChannel(client, rate, self.invitations, self.encrypted_notice)
