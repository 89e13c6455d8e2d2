"""Calls to the Client-Server API, and what its refusals mean."""

import io
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import to_json
from yarl import URL

from bridge.channels.base import BadCredentials, ChannelError, Deferred, Refused, UnknownOutcome
from bridge.channels.http import Response
from bridge.channels.network import Network, is_public
from bridge.values.json_text import json_value
from bridge.values.messages import File

Json = dict[str, Any]

_MXC = re.compile(r"mxc://([A-Za-z0-9\[][A-Za-z0-9.:\[\]-]*)/([\w-]+)", re.ASCII)
_MEANINGS = {
    "M_FORBIDDEN": "the bot is not in the room, or may not do this there",
    "M_LIMIT_EXCEEDED": "too many requests",
    "M_MISSING_TOKEN": "a proxy may be dropping the Authorization header",
    "M_NOT_FOUND": "not found",
    "M_TOO_LARGE": "too large",
    "M_UNKNOWN_TOKEN": "the token is wrong, expired or logged out; log in again for a new one",
    "M_UNRECOGNIZED": "check the homeserver setting",
    "M_USER_DEACTIVATED": "the account is deactivated",
    "": "check the homeserver setting",
}


class _Failure(BaseModel):
    # `error` is left out: it quotes user and room ids.
    errcode: str = ""
    retry_after_ms: float | None = None


class Denied(Refused):
    """A refusal that concerns one room, event or file. The account itself still works."""


class Client:
    def __init__(self, network: Network, homeserver: str, token: str) -> None:
        self._network = network
        self._base = homeserver.rstrip("/") + "/_matrix"
        self._credentials = {"Authorization": f"Bearer {token}"}
        self._user: str | None = None

    async def user(self) -> str:
        """The bot's own id, asked for once."""
        self._user = self._user or (await self.get("account", "whoami"))["user_id"]
        return self._user

    async def get(self, *path: str, **query: str | int) -> Any:
        return await self._call("GET", self._url("client", "v3", *path), params=query)

    async def find(self, *path: str, version: str = "v3", **query: str | int) -> Any:
        """As `get`, but None for what does not exist or is hidden from the bot."""
        with suppress(Denied):
            return await self._call("GET", self._url("client", version, *path), params=query)
        return None

    async def put(self, *path: str, body: Json) -> Any:
        return await self._call("PUT", self._url("client", "v3", *path), data=to_json(body))

    async def post(self, *path: str, body: Json, **query: str) -> Any:
        url = self._url("client", "v3", *path)
        return await self._call("POST", url, data=to_json(body), params=query)

    async def upload(self, file: File, media_type: str) -> str:
        url = self._url("media", "v3", "upload")
        try:
            answer = await self._call("POST", url, media_type, data=io.BytesIO(file.data))
        except UnknownOutcome as error:
            # Nobody sees an upload until a message names it. Synapse hangs up on one that is
            # too large, which would otherwise be tried again and again.
            limits = await self.find("media", "config", version="v1") or {}
            if len(file.data) > (limits.get("m.upload.size") or len(file.data)):
                raise Denied("the file is larger than the homeserver takes") from None
            raise Deferred(f"the upload failed: {error}") from None
        return str(answer["content_uri"])

    async def download(self, mxc: str) -> bytes:
        if not (found := _MXC.fullmatch(mxc)):
            raise Refused("the file is not in a Matrix media repository")
        url = self._url("client", "v1", "media", "download", *found.groups())
        got = await self._network.download(
            str(url),
            trusted=lambda hop: hop.origin() == url.origin() or _may_be_a_cdn(hop),
            credentials=self._credentials,
        )
        return got.body

    def _url(self, *path: str) -> URL:
        return URL("/".join([self._base, *(quote(step, safe="") for step in path)]), encoded=True)

    async def _call(
        self, method: str, url: URL, media_type: str = "application/json", **options: Any
    ) -> Any:
        headers = self._credentials | {"Content-Type": media_type}
        response = await self._network.call(method, url, headers=headers, **options)
        if response.status != 200:
            raise _error(response)
        if (answer := json_value(response.body)) is None:
            raise UnknownOutcome("the answer is not Matrix; check the homeserver setting")
        return answer


def _may_be_a_cdn(hop: URL) -> bool:
    """Only the homeserver chooses a redirect, and each has its own CDN, so there is no list."""
    if hop.scheme != "https":
        return False
    try:
        return is_public(hop.host or "")
    except ValueError:
        return True  # A name, which the network judges when it dials.


def _error(response: Response) -> ChannelError:
    status, failure = response.status, response.parsed(_Failure) or _Failure()
    code = failure.errcode if re.fullmatch(r"M_[A-Z_]{1,40}", failure.errcode) else ""
    message = f"the homeserver answered {status} {code}".strip()
    if code in _MEANINGS and (code or status in {301, 302, 307, 308, 404, 405}):
        message += f": {_MEANINGS[code]}"
    wait_s = response.retry_after_s or (failure.retry_after_ms or 0) / 1000
    if status == 401 or code == "M_USER_DEACTIVATED":
        return BadCredentials(message)
    lasting = Denied if code else Refused
    return response.failure(message, refusal=lasting(message), wait_s=wait_s)
