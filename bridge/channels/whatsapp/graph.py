"""Calls to Meta's Graph API, and what its error codes mean."""

import io
from collections.abc import Mapping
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
from bridge.channels.network import Network
from bridge.channels.whatsapp.config import Settings
from bridge.values.json_text import json_object

WINDOW_CLOSED = 131047

# The token has expired or been revoked, or Meta has locked the account.
_DEAD_ACCOUNT = {0, 190, 368, 131031}
_OUT_OF_SERVICE = {2, 131016, 131057, 133004}
_PER_RECIPIENT = 131056
_PER_RECIPIENT_WAIT_S = 6
_BAD_TOKEN = "the token is wrong or has expired; use a system user's permanent token"
_NO_PERMISSION = "the token lacks a permission for this number"
_BLOCKED = "Meta has restricted the account"
# Meta's own messages can quote a number or a text, so errors are told in these words.
_PASSING = {
    1: "an unknown fault at Meta",
    2: "Meta is unavailable",
    4: "the app's call rate is used up",
    80007: "the account's call rate is used up",
    130429: "the number's throughput is used up",
    131000: "an unknown fault at Meta",
    131016: "Meta is unavailable",
    _PER_RECIPIENT: "too many messages to this recipient",
    131057: "the account is in maintenance",
    133004: "Meta is unavailable",
}
_LASTING = {
    0: _BAD_TOKEN,
    3: _NO_PERMISSION,
    10: _NO_PERMISSION,
    100: "a parameter or an id is wrong",
    190: _BAD_TOKEN,
    **dict.fromkeys(range(200, 300), _NO_PERMISSION),
    368: _BLOCKED,
    130497: "the account may not write to this country",
    131005: _NO_PERMISSION,
    131008: "a parameter is missing",
    131009: "a parameter is wrong",
    131021: "the recipient is the sender",
    131026: "the recipient is not on WhatsApp, or cannot take this message",
    131030: "the recipient is not on the test number's list",
    131031: _BLOCKED,
    131042: "the account's payment method needs attention",
    WINDOW_CLOSED: "the 24-hour window has closed, and only a template can be sent",
    131048: "the number has reached its spam limit",
    131049: "Meta withheld the message",
    131050: "the recipient has opted out of marketing",
    131051: "the type of message is not supported",
    131053: "the file's type or size is not supported",
    132000: "the variables are not those of the template's body; the route's has exactly one",
    132001: "no approved template has this name and language",
    132005: "the text is too long for the template; lower template.max_chars",
    132015: "the template is paused",
    132016: "the template is disabled",
    133010: "the number is not registered with the Cloud API",
}


class _Error(BaseModel):
    code: int
    message: str = ""


class _Failure(BaseModel):
    error: _Error


class Rejection(Refused):
    def __init__(self, message: str, meta_code: int) -> None:
        super().__init__(message)
        self.meta_code = meta_code


def explain(code: int) -> str:
    meaning = _PASSING.get(code) or _LASTING.get(code)
    return f"WhatsApp error {code}: {meaning}" if meaning else f"WhatsApp error {code}"


class Graph:
    def __init__(self, network: Network, settings: Settings) -> None:
        self._network = network
        self._base = URL(str(settings.api_url))
        self._number = self._base / settings.phone_number_id
        self._messages = self._number / "messages"
        self._bearer = {"Authorization": f"Bearer {settings.token.get_secret_value()}"}
        self._json = self._bearer | {"Content-Type": "application/json"}
        self._own = Origins([self._base, "https://lookaside.fbsbx.com"])
        self._stores = Origins(settings.media_origins, ("fbsbx.com", "fbcdn.net", "whatsapp.net"))

    async def post(self, fields: Mapping[str, Any]) -> Any:
        body = to_json({"messaging_product": "whatsapp", **fields})
        return _answer(
            await self._network.call("POST", self._messages, data=body, headers=self._json)
        )

    async def get(self, *path: str, **query: str) -> Any:
        url = self._base.joinpath(*path).with_query(query)
        return _answer(await self._network.call("GET", url, headers=self._bearer))

    async def upload(self, data: bytes, media_type: str) -> str:
        form = aiohttp.FormData({"messaging_product": "whatsapp", "type": media_type})
        form.add_field("file", io.BytesIO(data), filename="file", content_type=media_type)
        url = self._number / "media"
        try:
            answer = _answer(await self._network.call("POST", url, data=form, headers=self._bearer))
            return str(answer["id"])
        except (UnknownOutcome, KeyError):
            # Whatever became of the upload, the recipient has seen nothing.
            raise Deferred("the file's upload got no clear answer") from None

    async def download(self, media_id: str) -> bytes:
        # The link lasts five minutes, so every attempt asks for a new one.
        url = (await self.get(media_id)).get("url")
        if not isinstance(url, str):
            raise Refused("WhatsApp offers no download of the file")
        got = await self._network.download(
            url,
            trusted=lambda hop: hop in self._own or hop in self._stores,
            credentials=self._bearer if url in self._own else None,
        )
        return got.body


def _answer(response: Response) -> dict[str, Any]:
    if response.status != 200:
        raise _error(response)
    if (answer := json_object(response.body)) is None:
        raise UnknownOutcome("the answer is not the Cloud API's; check api_url")
    return answer


def _error(response: Response) -> ChannelError:
    error = failure.error if (failure := response.parsed(_Failure)) else _Error(code=-1)
    message = explain(error.code) if error.code >= 0 else f"WhatsApp answered {response.status}"
    if "appsecret_proof" in error.message:
        message = "app_secret is not the secret of the app that the token belongs to"
    if error.code in _DEAD_ACCOUNT or response.status == 401:
        return BadCredentials(message)
    if error.code in _OUT_OF_SERVICE and response.status < 500:
        return Unavailable(message, retry_after_s=response.retry_after_s)
    # Throttling comes as HTTP 400 and some refusals as 500, so a known code decides.
    refusal = Rejection(message, error.code)
    if error.code in _LASTING:
        return refusal
    usual_s = _PER_RECIPIENT_WAIT_S if error.code == _PER_RECIPIENT else None
    wait_s = response.retry_after_s or usual_s
    return response.failure(message, refusal=refusal, passing=error.code in _PASSING, wait_s=wait_s)
