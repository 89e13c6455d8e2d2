"""Calls to the Bot API, and what its refusals mean. The token is in every URL and stays here."""

import asyncio
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import aiohttp
from msgspec import json
from pydantic import BaseModel
from yarl import URL

from bridge.channels.base import BadCredentials, ChannelError, Deferred, Refused, UnknownOutcome
from bridge.channels.http import Response, add_upload
from bridge.channels.network import Network
from bridge.channels.pastes import Calls
from bridge.values.json_text import json_value
from bridge.values.messages import File

_GET_ME_S = 10
_JSON = {"Content-Type": "application/json"}

# Descriptions can quote what was sent, so only these known phrases are repeated in an error.
_KNOWN = re.compile(
    r"bot was blocked by the user|user is deactivated|bot was kicked|bot is not a member"
    r"|bot can't initiate conversation|bot can't send messages to bots|chat not found"
    r"|not enough rights|have no rights|message thread not found|topic_closed|topic_deleted"
    r"|message is too long|message text is empty|text must be non-empty|file is too big"
    r"|file must be non-empty|(wrong|invalid) file_id|too large|too many requests"
    r"|https url must be provided|only on ports 80, 88, 443 or 8443|failed to resolve host"
    r"|is reserved|webhook is active|terminated by other getupdates request",
    re.IGNORECASE,
)


class _Parameters(BaseModel):
    retry_after: float | None = None
    migrate_to_chat_id: int | None = None


class _Failure(BaseModel):
    description: str = ""
    parameters: _Parameters = _Parameters()


class Rejection(Refused):
    """A refusal, with the details that decide whether another form of the call could work."""

    def __init__(self, message: str, status: int, failure: _Failure) -> None:
        super().__init__(message)
        self.status = status
        self.moved_to = failure.parameters.migrate_to_chat_id
        self.changes_nothing = "message is not modified" in failure.description
        self.blames_markup = status == 400 and bool(
            re.search(r"entit|\burl\b", failure.description, re.IGNORECASE)
        )


class Bot:
    def __init__(self, network: Network, api_url: str, token: str, link_previews: bool) -> None:
        base = URL(api_url)
        self.id = int(token.partition(":")[0])
        self.link_previews = link_previews
        self.calls = Calls()
        self._network = network
        self._url = cache((base / f"bot{token}").joinpath)
        self._files = base / "file" / f"bot{token}"
        self._username: str | None = None
        self._asking = asyncio.Lock()

    async def call(self, method: str, fields: Mapping[str, Any]) -> bytes:
        """Make a call and return its answer, unparsed."""
        url, body = self._url(method), json.encode(fields)
        return _accepted(await self._network.call("POST", url, data=body, headers=_JSON))

    async def ask(self, method: str, **fields: Any) -> Any:
        """Make a call and return its result."""
        try:
            return json_value(await self.call(method, fields))["result"]
        except (LookupError, TypeError):
            raise Deferred(f"the answer to {method} is not the Bot API's") from None

    async def upload(self, method: str, fields: Mapping[str, Any], field: str, file: File) -> bytes:
        # Telegram shows a percent-encoded name as it is, so the name goes unquoted.
        form = aiohttp.FormData(quote_fields=False)
        for key, value in fields.items():
            form.add_field(key, json.encode(value).decode())
        add_upload(form, field, file)
        return _accepted(await self._network.call("POST", self._url(method), data=form))

    async def download(self, file_id: str) -> bytes:
        path = (await self.ask("getFile", file_id=file_id)).get("file_path")
        if not path:
            raise Refused("Telegram offers no download of the file")
        origin = self._files.origin()
        url = str(self._files / path.lstrip("/"))
        return (await self._network.download(url, trusted=lambda hop: hop.origin() == origin)).body

    async def username(self) -> str:
        """Our own @name in lower case, asked for once."""
        try:
            async with asyncio.timeout(_GET_ME_S), self._asking:
                if self._username is None:
                    self._username = (await self.ask("getMe"))["username"].lower()
                return self._username
        except TimeoutError:
            raise Deferred("Telegram did not answer getMe") from None


def _accepted(response: Response) -> bytes:
    if response.status == 200 and b'"ok"' in response.body:
        return response.body
    raise _error(response)


def _error(response: Response) -> ChannelError:
    status, failure = response.status, response.parsed(_Failure) or _Failure()
    message = f"Telegram answered {status}"
    if known := _KNOWN.search(failure.description):
        message += f": {known[0]}"
    elif status in {401, 404}:
        return BadCredentials(f"{message}: the token or api_url is wrong")
    if status == 200:
        return UnknownOutcome("the answer is not the Bot API's; check api_url")
    refusal = Rejection(message, status, failure)
    return response.failure(message, refusal=refusal, wait_s=failure.parameters.retry_after)
