"""Matrix, as an ordinary client of a homeserver. It reads no end-to-end encryption."""

import re
from typing import Literal

from pydantic import AnyHttpUrl, ConfigDict, Field, SecretStr, field_validator

from bridge.channels.base import Channel, ChannelConfig, ChannelContext, Rate
from bridge.channels.matrix.client import Client
from bridge.channels.matrix.rooms import Inviters
from bridge.channels.matrix.syncing import SyncingChannel

__all__ = ["MatrixConfig"]


class MatrixConfig(ChannelConfig):
    model_config = ConfigDict(hide_input_in_errors=True)

    kind: Literal["matrix"] = "matrix"
    homeserver: AnyHttpUrl
    token: SecretStr
    invitations: Inviters = "anyone"
    # Synapse's defaults, under its names for them.
    messages_per_second: float = Field(0.2, gt=0, allow_inf_nan=False)
    burst_count: int = Field(10, ge=1)
    encrypted_notice: str = Field(
        "I cannot read encrypted messages. Please create a room with encryption turned off, "
        "and invite me to it.",
        min_length=1,
    )

    @field_validator("token")
    @classmethod
    def _is_a_token(cls, token: SecretStr) -> SecretStr:
        value = token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", value):
            raise ValueError("must be the access_token that the homeserver gave at login")
        return SecretStr(value)

    def open(self, context: ChannelContext) -> Channel:
        client = Client(context.network, str(self.homeserver), self.token.get_secret_value())
        rate = Rate(interval_s=1 / self.messages_per_second, burst=self.burst_count)
        return SyncingChannel(client, rate, self.invitations, self.encrypted_notice)
