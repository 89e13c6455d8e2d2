"""The `api` channel: messages come through the doors, and replies may go to a signed callback."""

import base64
from collections.abc import Awaitable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import AnyHttpUrl, model_validator
from pydantic_core import to_json, to_jsonable_python
from yarl import URL

from bridge.channels.base import (
    Channel,
    ChannelConfig,
    ChannelContext,
    Outgoing,
    Pace,
    Refused,
)
from bridge.channels.http import Response
from bridge.channels.network import Network
from bridge.channels.signing import Signer, SigningSecret
from bridge.values.errors import InvalidRequestError
from bridge.values.forms import ShownForm
from bridge.values.limits import MAX_ADDRESS_CHARS
from bridge.values.messages import Part, Reply, Target

_UNPACED = Pace()


class ApiConfig(ChannelConfig):
    kind: Literal["api"] = "api"
    callback_url: AnyHttpUrl | None = None
    callback_secret: SigningSecret | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.callback_url is None) != (self.callback_secret is None):
            raise ValueError("callback_url and callback_secret must be set together")
        return self

    def open(self, context: ChannelContext) -> Channel:
        if self.callback_url is None or self.callback_secret is None:
            return ApiChannel()
        url = URL(str(self.callback_url), encoded=True)
        return CallbackChannel(context.network, url, Signer(self.callback_secret))


class ApiChannel:
    """Sends nothing: the caller reads the answer from its record."""

    def target(self, typed: str) -> Target:
        user = typed.strip()
        if not user:
            raise InvalidRequestError("the user id is blank")
        if len(user) > MAX_ADDRESS_CHARS:
            raise InvalidRequestError(f"the user id is longer than {MAX_ADDRESS_CHARS} characters")
        return Target(user)

    def render(self, reply: Reply) -> Sequence[Part]:
        return ()

    def draw(self, reply: Reply) -> Sequence[Part]:
        return self.render(reply)

    def draw_form(self, form: ShownForm) -> Sequence[Part]:
        return ()

    def pace(self, target: Target) -> Pace:
        return _UNPACED

    async def send(self, outgoing: Outgoing) -> str | None:
        raise Refused("the route no longer has a callback_url")


class CallbackChannel(ApiChannel):
    def __init__(self, network: Network, url: URL, signer: Signer) -> None:
        self._network = network
        self._url = url
        self._signer = signer

    def render(self, reply: Reply) -> Sequence[Part]:
        labels = [choice.label for choice in reply.choices]
        extra = {"choices": labels} if labels else reply.elements()
        files = [Part("", file=file) for file in reply.files]
        return [Part(reply.text, extra or None), *files] if reply.text or extra else files

    def draw_form(self, form: ShownForm) -> Sequence[Part]:
        return [Part(form.text, {"question_id": form.token, "form": to_jsonable_python(form.form)})]

    async def send(self, outgoing: Outgoing) -> str | None:
        await self._deliver(outgoing.key, _event(outgoing))
        return None

    def spell(self, emoji: str) -> str:
        return emoji

    async def react(self, outgoing: Outgoing, handle: str) -> None:
        data = _about(outgoing) | {"emoji": outgoing.part.text}
        event = {"type": "reply.reaction", "timestamp": datetime.now(UTC), "data": data}
        await self._deliver(outgoing.key, event)

    async def _deliver(self, key: str, event: dict[str, Any]) -> None:
        got = await self._post(key, to_json(event))
        if got.status // 100 != 2:
            raise got.failure(f"the callback answered HTTP {got.status}")

    def _post(self, key: str, body: bytes) -> Awaitable[Response]:
        headers = self._signer.headers(key, body)
        return self._network.call("POST", self._url, data=body, headers=headers)


def _about(outgoing: Outgoing) -> dict[str, Any]:
    return {
        "message_id": outgoing.message_id,
        "thread_id": outgoing.thread_id,
        "user": outgoing.target.address,
    }


def _event(outgoing: Outgoing) -> dict[str, Any]:
    part, data = outgoing.part, _about(outgoing)
    if file := part.file:
        data["file"] = {
            "name": file.name,
            "media_type": file.media_type,
            "base64": base64.b64encode(file.data).decode(),
        }
    else:
        data["answer"] = part.text
    data |= part.extra or {}
    kind = "reply.file" if file else "reply.text"
    return {"type": kind, "timestamp": datetime.now(UTC), "data": data}
