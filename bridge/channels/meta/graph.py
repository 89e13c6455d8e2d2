"""Calls to Meta's Graph API, and what to do about each kind of error."""

import hmac
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from pydantic import BaseModel
from pydantic_core import to_json
from yarl import URL

from bridge.channels.base import (
    BadCredentials,
    ChannelError,
    Deferred,
    Refused,
    Unavailable,
    UnknownOutcome,
)
from bridge.channels.http import Origins, Response
from bridge.channels.meta.config import AppSettings
from bridge.channels.network import Network
from bridge.values.json_text import json_object
from bridge.values.messages import File

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_MEDIA_DOMAINS = ("fbsbx.com", "fbcdn.net", "whatsapp.net", "cdninstagram.com")
_JSON = {"Content-Type": "application/json"}
NO_PERMISSION = "the token lacks a permission for this account"
PASSING = {
    1: "an unknown fault at Meta",
    2: "Meta is unavailable",
    4: "the app's call rate is used up",
}
LASTING = {
    **dict.fromkeys((3, 10, *range(200, 300)), NO_PERMISSION),
    100: "a parameter or an id is wrong",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Codes:
    """One product's errors. Meta's own messages can quote an address or a text, so they are told
    in these words. A subcode that is listed here stands in for its code."""

    product: str
    passing: Mapping[int, str]
    lasting: Mapping[int, str]
    dead_account: Collection[int]
    out_of_service: Collection[int]
    window_closed: Collection[int]
    waits_s: Mapping[int, float] = field(default_factory=dict)
    phrases: Mapping[str, int] = field(default_factory=dict)
    """The subcodes that Meta sometimes leaves out, by words of their messages, in lower case."""

    def explain(self, code: int) -> str:
        named = f"{self.product} error {code}"
        meaning = self.passing.get(code) or self.lasting.get(code)
        return f"{named}: {meaning}" if meaning else named


class _Error(BaseModel):
    code: int
    error_subcode: int | None = None
    message: str = ""


class _Failure(BaseModel):
    error: _Error


class Rejection(Refused):
    def __init__(self, message: str, meta_code: int) -> None:
        super().__init__(message)
        self.meta_code = meta_code


class WindowClosed(Rejection):
    """The person last wrote too long ago."""


class Graph:
    def __init__(self, network: Network, settings: AppSettings, codes: Codes, node: str) -> None:
        """`node` is what messages are sent as."""
        self._network, self._settings, self._codes = network, settings, codes
        self._base = URL(str(settings.api_url))
        self._node = self._base / node
        self._messages = self._node / "messages"
        self._bearer = bearer(settings.token.get_secret_value())
        self._own = Origins([self._base, "https://lookaside.fbsbx.com"])
        self._stores = Origins(settings.media_origins, _MEDIA_DOMAINS)

    async def post(self, fields: Mapping[str, Any]) -> Any:
        body, headers = to_json(fields), await self._authorized() | _JSON
        return self._answer(
            await self._network.call("POST", self._messages, data=body, headers=headers)
        )

    async def get(self, *path: str, **query: str) -> Any:
        url = self._base.joinpath(*path).with_query(query)
        return self._answer(await self._network.call("GET", url, headers=await self._authorized()))

    async def own_app(self) -> str:
        """The id of the app that the token belongs to. Meta verifies the proof, which is the one
        way to test app_secret before a webhook comes."""
        secret, token = self._settings.app_secret, self._settings.token
        proof = hmac.digest(
            secret.get_secret_value().encode(), token.get_secret_value().encode(), "sha256"
        )
        return str((await self.get("app", fields="id", appsecret_proof=proof.hex())).get("id"))

    async def data_for(self, app: str, *path: str, **query: str) -> Any:
        """What only the app itself may read."""
        headers = bearer(f"{app}|{self._settings.app_secret.get_secret_value()}")
        url = self._base.joinpath(*path).with_query(query)
        return self._answer(await self._network.call("GET", url, headers=headers)).get("data", {})

    async def upload(self, edge: str, form: aiohttp.FormData, id_field: str) -> str:
        try:
            url = self._node / edge
            got = await self._network.call("POST", url, data=form, headers=await self._authorized())
            return str(self._answer(got)[id_field])
        except (UnknownOutcome, KeyError):
            # Whatever became of the upload, the recipient has seen nothing.
            raise Deferred("the file's upload got no clear answer") from None
        except Rejection as rejection:
            product = self._codes.product
            raise Refused(f"{product} did not take a file of this type ({rejection})") from None

    async def download(self, url: str, *, with_token: bool) -> Response:
        return await self._network.download(
            url,
            trusted=lambda hop: hop in self._own or hop in self._stores,
            credentials=await self._authorized() if with_token and url in self._own else None,
        )

    async def _authorized(self) -> dict[str, str]:
        return self._bearer

    def _answer(self, response: Response) -> dict[str, Any]:
        if response.status != 200:
            raise _error(response, self._codes)
        if (answer := json_object(response.body)) is None:
            raise UnknownOutcome("the answer is not the Graph API's; check api_url")
        return answer


def media_type_of(file: File) -> str:
    """Bare, and fit for an upload's header."""
    found = _MEDIA_TYPE.match(file.media_type.strip().lower())
    return found[0] if found else "application/octet-stream"


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _error(response: Response, codes: Codes) -> ChannelError:
    error = failure.error if (failure := response.parsed(_Failure)) else _Error(code=-1)
    said = (code for words, code in codes.phrases.items() if words in error.message.lower())
    subcode = error.error_subcode or next(said, None)
    code = subcode if subcode and subcode in codes.lasting else error.code
    message = codes.explain(code) if code >= 0 else f"{codes.product} answered {response.status}"
    if "appsecret_proof" in error.message:
        message = "app_secret is not the secret of the app that the token belongs to"
    if code in codes.dead_account or response.status == 401:
        return BadCredentials(message)
    if code in codes.out_of_service and response.status < 500:
        return Unavailable(message, retry_after_s=response.retry_after_s)
    # Throttling comes as HTTP 400 and some refusals as 500, so a known code decides.
    refusal = (WindowClosed if code in codes.window_closed else Rejection)(message, code)
    if code in codes.lasting:
        return refusal
    wait_s = response.retry_after_s or codes.waits_s.get(code)
    return response.failure(message, refusal=refusal, passing=code in codes.passing, wait_s=wait_s)
