"""Calls to Discord's HTTP API, its rate limits, and what its refusals mean."""

import asyncio
import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import aiohttp
from pydantic import BaseModel, Field, SecretStr
from pydantic_core import to_json
from yarl import URL

from bridge.channels.base import BadCredentials, ChannelError, Deferred, Refused, UnknownOutcome
from bridge.channels.http import Origins, Response, add_upload, upload_name
from bridge.channels.network import Network
from bridge.values.json_text import json_value
from bridge.values.messages import File, Target
from bridge.values.waits import safe_wait_s

_CDNS = ("cdn.discordapp.com", "media.discordapp.net")
_LONGEST_PAUSE_S = 2
_BANNED_S = 600
_EVERY_ROUTE = ""
_MEANINGS = {
    10003: "unknown channel",
    10008: "unknown message",
    10013: "unknown user; a server's channel is written channel:ID",
    40005: "the file is too large",
    50001: "the bot cannot see the channel",
    50006: "the message is empty",
    50007: "the user takes no direct messages from the bot",
    50013: "the bot lacks a permission in the channel",
    50033: "invalid recipient; a server's channel is written channel:ID",
    50035: "invalid message",
    50278: "the user shares no server with the bot",
    160002: "the bot may not read the channel's history",
    160005: "the thread is locked",
    200000: "blocked by the server's AutoMod",
}


class _Failure(BaseModel):
    code: int = 0
    retry_after: float | None = None
    everywhere: bool = Field(default=False, alias="global")


class Rejection(Refused):
    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


class Rest:
    def __init__(self, network: Network, api_url: str, token: SecretStr) -> None:
        self._network, self._base = network, URL(api_url)
        self._headers = {
            "Authorization": f"Bot {token.get_secret_value()}",
            "User-Agent": f"DiscordBot (threadbridge, {version('threadbridge')})",
        }
        self._json = self._headers | {"Content-Type": "application/json"}
        # Discord bans an IP address that draws too many 429s, so a spent limit is not tried.
        self._spent_until: dict[str, float] = {}

    async def call(
        self,
        verb: str,
        path: str,
        fields: Mapping[str, Any] | None = None,
        file: File | None = None,
    ) -> Any:
        if fields is None:
            return await self._request(verb, path, headers=self._headers)
        if file is None:
            return await self._request(verb, path, data=to_json(fields), headers=self._json)
        name = upload_name(file)
        payload = to_json({**fields, "attachments": [{"id": "0", "filename": name}]}).decode()
        form = aiohttp.FormData(quote_fields=False)
        form.add_field("payload_json", payload, content_type="application/json")
        add_upload(form, "files[0]", file)
        return await self._request(verb, path, data=form, headers=self._headers)

    async def get(self, path: str, **query: str | int) -> Any:
        try:
            return await self._request("GET", path, params=query, headers=self._headers)
        except UnknownOutcome as error:
            raise Deferred(str(error)) from None

    async def direct_channel(self, target: Target) -> str:
        """The id of a user's direct channel. Asking for it again gives the same one."""
        if channel := target.details.get("channel"):
            return channel
        try:
            opened = await self.call("POST", "users/@me/channels", {"recipient_id": target.address})
        except UnknownOutcome as error:
            raise Deferred(str(error)) from None
        return str(opened["id"])

    async def download(self, url: str) -> bytes:
        hosts = Origins([self._base], _CDNS)
        return (await self._network.download(url, trusted=hosts.__contains__)).body

    async def _request(self, verb: str, path: str, **options: Any) -> Any:
        # A limit belongs to a kind of call in one channel, whichever message it names.
        route = "/".join([verb, *path.split("/")[:3]])
        await self._wait_for(route)
        response = await self._network.call(verb, self._base / path, **options)
        if response.headers.get("X-RateLimit-Remaining") == "0":
            self._spend(route, safe_wait_s(response.headers.get("X-RateLimit-Reset-After")) or 0)
        if response.status == 204:
            return None
        if response.status // 100 != 2:
            raise self._error(response, route)
        if (answer := json_value(response.body)) is None:
            raise UnknownOutcome("the answer is not Discord's; check api_url")
        return answer

    async def _wait_for(self, route: str) -> None:
        until = max(self._spent_until.get(each, 0) for each in (route, _EVERY_ROUTE))
        wait_s = until - time.monotonic()
        if wait_s > _LONGEST_PAUSE_S:
            raise Deferred("Discord's rate limit is spent", retry_after_s=wait_s)
        if wait_s > 0:
            await asyncio.sleep(wait_s)

    def _spend(self, route: str, for_s: float) -> None:
        now = time.monotonic()
        self._spent_until = {key: at for key, at in self._spent_until.items() if at > now}
        self._spent_until[route] = now + for_s

    def _error(self, response: Response, route: str) -> ChannelError:
        status, wait_s = response.status, None
        # A 429 that is not JSON comes from Discord's proxy, and is the ban.
        failure = response.parsed(_Failure) or _Failure.model_validate({"global": True})
        message = f"Discord answered {status}" + (f", code {failure.code}" if failure.code else "")
        if status == 429:
            asked_s = safe_wait_s(failure.retry_after) or response.retry_after_s
            wait_s = asked_s or (_BANNED_S if failure.everywhere else 1)
            self._spend(_EVERY_ROUTE if failure.everywhere else route, wait_s)
        if status == 401:
            return BadCredentials(f"{message}: the token is wrong")
        meaning = _MEANINGS.get(failure.code)
        refusal = Rejection(f"{message}: {meaning}" if meaning else message, failure.code)
        return response.failure(message, refusal=refusal, wait_s=wait_s)
