"""The Chat API and the Workspace Events API, called as the app."""

import re
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import to_json
from yarl import URL

from bridge.channels.base import BadCredentials, ChannelError, Deferred, Refused, UnknownOutcome
from bridge.channels.http import Response
from bridge.channels.network import Network
from bridge.channels.oauth import AccessToken
from bridge.channels.service_accounts import ServiceAccount
from bridge.values.json_text import json_object

BOT, READER = "chat.bot", "chat.app.messages.readonly"

_ADVICE = {
    403: "the app is not in that space, or may not do this there",
    404: "there is no such space or message, or that person has not added the app",
}


class _Detail(BaseModel):
    reason: str = ""


class _Error(BaseModel):
    status: str = ""
    message: str = ""
    details: list[_Detail] = []


class _Failure(BaseModel):
    error: _Error = _Error()


class Exists(Refused):
    """What was to be made is there already."""


class ChatApi:
    def __init__(
        self, network: Network, api_url: str, account: ServiceAccount, name: str = "Google Chat"
    ) -> None:
        self._name, base = name, URL(api_url)
        self._root = f"{base.raw_path.rstrip('/')}/v1/"
        # Each send has a query of its own, so a whole URL would be parsed every time.
        self._url = partial(
            URL.build, scheme=base.scheme, authority=base.raw_authority, encoded=True
        )
        # One for each scope, so that one which is not approved costs the replies nothing.
        self._tokens = {
            scope: AccessToken(
                network,
                account.token_url,
                partial(account.grant, f"https://www.googleapis.com/auth/{scope}"),
            )
            for scope in (BOT, READER)
        }

    async def write(
        self, method: str, path: str, body: object = None, scope: str = BOT
    ) -> dict[str, Any]:
        """`path` has its query, and is encoded already."""
        got = await self._call(method, path, scope, None if body is None else to_json(body))
        if (answer := json_object(got.body)) is None:
            raise UnknownOutcome(f"that is not the {self._name} API; check its URL")
        return answer

    async def read(self, path: str, query: Mapping[str, str], scope: str = BOT) -> bytes:
        pairs = "&".join(f"{name}={quote(value, safe='')}" for name, value in query.items())
        try:
            return (await self._call("GET", f"{quote(path, safe='/:=')}?{pairs}", scope)).body
        except UnknownOutcome as error:
            raise Deferred(str(error), retry_after_s=error.retry_after_s) from None

    async def get(self, path: str, scope: str = BOT, **query: str) -> dict[str, Any]:
        return json_object(await self.read(path, query, scope)) or {}

    async def each(self, path: str, **query: str) -> AsyncIterator[dict[str, Any]]:
        """Every item of a list, from all its pages."""
        while True:
            page = await self.get(path, BOT, **query)
            for item in page.get(path, ()):
                yield item
            if not (token := page.get("nextPageToken")):
                return
            query["pageToken"] = token

    async def _call(
        self, method: str, path: str, scope: str, body: bytes | None = None
    ) -> Response:
        path, _, query = path.partition("?")
        url = self._url(path=self._root + path, query_string=query)
        got = await self._tokens[scope].call(method, url, body)
        if got.status != 200:
            raise _error(got, self._name)
        return got


def _error(got: Response, api: str) -> ChannelError:
    # Google's own sentence may quote a space or our text, so only its code is kept.
    error = (got.parsed(_Failure) or _Failure()).error
    code = re.findall(r"^[A-Z_]{1,40}\Z", error.status)
    message = " ".join([f"{api} answered {got.status}", *code])
    if got.status == 401:
        return BadCredentials(f"{message}: make a new key for the service account")
    if any(detail.reason == "SERVICE_DISABLED" for detail in error.details):
        return BadCredentials(f"{message}: enable the {api} API in the key's project")
    if error.message.startswith("Google Chat app not found"):
        return BadCredentials(f"{message}: save the Chat API's Configuration in the key's project")
    if code == ["ALREADY_EXISTS"]:
        return Exists(message)
    advice = _ADVICE.get(got.status)
    refusal = Refused(f"{message}: {advice}" if advice else message)
    return got.failure(message, refusal=refusal, passing=code == ["ABORTED"])
