"""The `web` channel: the gateway's own chat page, which reads its replies from their records."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    model_validator,
)
from yarl import URL

from bridge.channels.api import ApiChannel
from bridge.channels.base import Channel, ChannelConfig, ChannelContext, credential
from bridge.channels.web_labels import LABELS
from bridge.values.languages import language_tag
from bridge.values.messages import Target
from bridge.values.validation import fold

SIGNED_IN = "user:"
"""Opens the address of a visitor whom the site has vouched for."""

_ORIGIN = re.compile(r"https?://(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*(:[0-9]+)?")
_COLOUR = re.compile(r"#?([0-9a-f]{3}|[0-9a-f]{6})")
_LOGO = re.compile(r"(?i)https?://[^\s/]+/\S*|data:image/[\w.+-]+[;,].+")


def _origin(typed: str) -> str:
    """It goes into a header, so nothing but an origin may pass."""
    if typed == "*":
        return typed
    url = URL(typed)
    bare = url.absolute and url.raw_path_qs == "/" and not url.user
    if not bare or not _ORIGIN.fullmatch(origin := str(url.origin())):
        raise ValueError("an origin is a scheme and a host with no path, as in https://example.com")
    return origin


def _colour(typed: str) -> str:
    if not (found := _COLOUR.fullmatch(typed.lower())):
        raise ValueError("a colour is three or six hex digits, as in #3558d4")
    return "#" + "".join(digit * (6 // len(found[1])) for digit in found[1])


def _logo(typed: str) -> str:
    if not _LOGO.fullmatch(typed):
        raise ValueError("a logo is an image's https:// or data: URL")
    return typed


def _language(typed: str) -> str:
    if not (tag := language_tag(typed)):
        raise ValueError("must be a language tag, such as de or pt-BR")
    return tag


Language = Annotated[str, AfterValidator(_language)]
Title = Annotated[str, Field(min_length=1, max_length=80)]
Greeting = Annotated[str, Field(max_length=2000)]
Starters = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=200)], ...], Field(max_length=8)
]


class Wording(BaseModel):
    """The chat in one language: these three, and any of its labels."""

    model_config = ConfigDict(extra="allow", frozen=True, str_strip_whitespace=True)
    __pydantic_extra__: dict[str, Annotated[str, Field(min_length=1, max_length=500)]]

    title: Title | None = None
    greeting: Greeting | None = None
    starters: Starters | None = None

    @model_validator(mode="after")
    def _known_labels(self) -> Self:
        if unknown := sorted(self.__pydantic_extra__.keys() - LABELS["en"].keys()):
            raise ValueError(f"no label is named {unknown[0]}; there are {', '.join(LABELS['en'])}")
        return self


_IdentitySecret = Annotated[SecretStr | None, credential(r".{32,}", "have at least 32 characters")]


class WebConfig(ChannelConfig):
    kind: Literal["web"] = "web"
    title: Title = "Chat"
    greeting: Greeting = ""
    starters: Starters = ()
    colour: Annotated[str, AfterValidator(_colour)] = "#3558d4"
    logo: Annotated[str, Field(max_length=20_000), AfterValidator(_logo)] | None = None
    position: Annotated[Literal["right", "left"], BeforeValidator(fold)] = "right"
    labels: dict[Language, Wording] = {}
    origins: tuple[Annotated[str, AfterValidator(_origin)], ...] = ()
    identity_secret: _IdentitySecret = None
    old_identity_secret: _IdentitySecret = None
    files: bool = True
    messages_per_hour: int = Field(2000, ge=0, le=10**9)
    network_messages_per_hour: int = Field(240, ge=0, le=10**9)
    network_connections: int = Field(200, ge=1)
    proxies: int | None = Field(None, ge=0, le=10)

    @model_validator(mode="before")
    @classmethod
    def _in_either_spelling(cls, typed: object) -> object:
        if not isinstance(typed, dict):
            return typed
        return {"colour" if key == "color" else key: value for key, value in typed.items()}

    def open(self, context: ChannelContext) -> Channel:
        return WebChannel()


class WebChannel(ApiChannel):
    def target(self, typed: str) -> Target:
        typed = typed.strip()
        # A site's own ids may differ in letter case alone.
        exact = typed[len(SIGNED_IN) :] if typed.lower().startswith(SIGNED_IN) else None
        return super().target(typed.lower() if exact is None else SIGNED_IN + exact)
