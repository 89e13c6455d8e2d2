"""Where the team is told what happens: `[[webhooks]]`, and a route's `team`."""

from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b
from typing import Annotated, get_args

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)

from bridge.channels.signing import SigningSecret
from bridge.values.happenings import EventType
from bridge.values.threads import is_slug
from bridge.values.validation import fold

_STRICT = ConfigDict(
    extra="forbid",
    frozen=True,
    str_strip_whitespace=True,
    coerce_numbers_to_str=True,
    hide_input_in_errors=True,
)


def _some(cause: str) -> BeforeValidator:
    """A list that is not empty, or one item in its place."""

    def listed(typed: object) -> object:
        if typed in ([], (), ""):
            raise ValueError(cause)
        return [typed] if isinstance(typed, str | int) else typed

    return BeforeValidator(listed)


def _slug(name: str) -> str:
    if not is_slug(name):
        raise ValueError("must be 1 to 64 of a-z, 0-9 and -")
    return name


Slug = Annotated[str, AfterValidator(_slug)]


class WebhookConfig(BaseModel):
    model_config = _STRICT

    url: AnyHttpUrl = Field(repr=False)
    secret: SigningSecret
    events: Annotated[
        tuple[Annotated[EventType, BeforeValidator(fold)], ...],
        _some("is empty; leave it out to get every type"),
    ] = get_args(EventType)
    name: Slug | None = None

    @property
    def filed_as(self) -> str:
        """The route under which its events wait. It follows the URL and not the place in the file,
        so that no edit sends one endpoint's backlog to another."""
        url = self.url
        endpoint = f"{url.scheme}://{url.host}:{url.port}{url.path}?{url.query or ''}"
        return self.name or f"webhook-{blake2b(endpoint.encode(), digest_size=3).hexdigest()}"


def check_webhook_names(webhooks: Sequence[WebhookConfig], routes: Sequence[str]) -> None:
    taken = Counter(routes)
    for number, webhook in enumerate(webhooks):
        if taken[webhook.filed_as] and webhook.name:
            raise ValueError(f"webhooks.{number}.name: a route or another webhook has this name")
        if taken[webhook.filed_as]:
            raise ValueError(f"webhooks.{number}.url: is given twice; join the two, or name each")
        taken[webhook.filed_as] += 1


class TeamConfig(BaseModel):
    model_config = _STRICT

    route: Annotated[Slug, BeforeValidator(fold)]
    address: str
    approvers: Annotated[tuple[str, ...], _some("is empty, so nobody could answer")]
