"""The settings of any route that is a Meta app's."""

import re
from typing import Annotated

from pydantic import AfterValidator, AnyHttpUrl, SecretStr

from bridge.channels.base import ChannelConfig, credential

VERSION = "v26.0"

_SECRET = credential(".+", "be one line, and not empty")
_Secret = Annotated[SecretStr, _SECRET]


def numeric_id(which: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(r"[0-9]{1,32}", value):
            raise ValueError(f"must be the numeric id {which}")
        return value

    return AfterValidator(check)


class AppSettings(ChannelConfig):
    token: _Secret
    app_secret: _Secret
    old_app_secret: Annotated[SecretStr | None, _SECRET] = None
    verify_token: _Secret
    api_url: AnyHttpUrl = AnyHttpUrl(f"https://graph.facebook.com/{VERSION}")
    media_origins: tuple[AnyHttpUrl, ...] = ()
