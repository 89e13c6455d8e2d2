"""Calls to Twilio's REST API, and what its error codes mean."""

import asyncio
import base64
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus

from yarl import URL

from bridge.channels.base import BadCredentials, ChannelError, Refused, UnknownOutcome
from bridge.channels.http import Origins, Response
from bridge.channels.network import Network
from bridge.channels.twilio.config import Settings
from bridge.values.json_text import json_object

WINDOW_CLOSED = 63016

# A file's URL can give 404 for some seconds after its webhook.
_FILE_WAITS_S = (1, 2, 4, 8)
_STORES = ("twiliocdn.com", "s3-external-1.amazonaws.com")
# Twilio's own messages quote the numbers, so errors are told in these words.
_PASSING = {
    20429: "too many requests at once",
    21611: "the number's queue is full",
    30001: "the number's queue is full",
    30003: "the phone is unreachable",
    63018: "the sender's rate is used up",
    63038: "the account's daily messages are used up",
}
_LASTING = {
    11200: "Twilio could not fetch the file; check BRIDGE_PUBLIC_URL",
    12300: "the file's type is not supported",
    20003: "account_sid or token is wrong, or the account is suspended",
    20404: "Twilio knows no such account, message or template",
    21211: "the recipient's number is not valid",
    21408: "the account may not write to this country; see its geographic permissions",
    21606: "the route's number cannot send this message",
    21608: "a trial account writes only to verified numbers",
    21609: "Twilio cannot use the webhook's URL; check BRIDGE_PUBLIC_URL",
    21610: "the recipient has opted out, and must text START first",
    21612: "the route's number cannot reach the recipient",
    21614: "the recipient's number is not a mobile",
    21617: "the text is too long",
    21620: "Twilio cannot use the file's URL; check BRIDGE_PUBLIC_URL",
    21656: "the variables do not fit the template",
    30004: "the recipient blocks the message",
    30005: "the recipient's number is unknown",
    30006: "the recipient is a landline, or its carrier is unreachable",
    30007: "the carrier filtered the message",
    30008: "the carrier gave no reason",
    30032: "the toll-free number is not verified",
    30034: "the number is not registered for A2P 10DLC",
    63003: "the recipient is not on WhatsApp",
    63007: "the route's number is not a WhatsApp sender of this account",
    63015: "the recipient has not joined the sandbox",
    WINDOW_CLOSED: "the 24-hour window has closed, and only a template can be sent",
    63024: "the recipient is not on WhatsApp",
    572006: "a trial account sends only Twilio's own sample texts; upgrade the account",
}


class Rejection(Refused):
    def __init__(self, message: str, twilio_code: int | None) -> None:
        super().__init__(message)
        self.twilio_code = twilio_code


def explain(code: int) -> str:
    meaning = _PASSING.get(code) or _LASTING.get(code)
    return f"Twilio error {code}: {meaning}" if meaning else f"Twilio error {code}"


def encode(fields: Mapping[str, str]) -> str:
    """A form's body. Its names are ours, and need no escapes."""
    return "&".join(
        [f"{name}={quote_plus(text, errors='replace')}" for name, text in fields.items()]
    )


class Rest:
    def __init__(self, network: Network, settings: Settings) -> None:
        self._network = network
        self.accounts = URL(str(settings.api_url)) / "2010-04-01" / "Accounts"
        self.account = self.accounts / settings.account_sid
        login = f"{settings.account_sid}:{settings.token.get_secret_value()}"
        self._basic = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        self._form = self._basic | {"Content-Type": "application/x-www-form-urlencoded"}
        self._own = Origins([self.accounts, "https://api.twilio.com"])
        self._stores = Origins(settings.media_origins, _STORES)

    async def post(self, url: URL, form: str) -> dict[str, Any]:
        body = form.encode()
        return _answer(await self._network.call("POST", url, data=body, headers=self._form))

    async def get(self, url: URL) -> dict[str, Any]:
        return _answer(await self._network.call("GET", url, headers=self._basic))

    async def download(self, url: str) -> bytes:
        # Not as Deferred, which would let a file that is gone hold up its thread for an hour.
        for wait_s in _FILE_WAITS_S:
            try:
                return await self._download(url)
            except Refused as refusal:
                if "HTTP 404" not in str(refusal):
                    raise
            await asyncio.sleep(wait_s)
        return await self._download(url)

    async def _download(self, url: str) -> bytes:
        got = await self._network.download(
            url,
            trusted=lambda hop: hop in self._own or hop in self._stores,
            credentials=self._basic if url in self._own else None,
        )
        return got.body


def _answer(response: Response) -> dict[str, Any]:
    answer = json_object(response.body) or {}
    if response.status // 100 != 2:
        raise _error(response, answer.get("code"))
    if not answer:
        raise UnknownOutcome("the answer is not Twilio's; check api_url")
    return answer


def _error(response: Response, given: object) -> ChannelError:
    code = int(str(given)) if str(given).isdecimal() else None
    message = explain(code) if code else f"Twilio answered {response.status}"
    if response.status == 401:
        return BadCredentials(message)
    return response.failure(message, refusal=Rejection(message, code), passing=code in _PASSING)
