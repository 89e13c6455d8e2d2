"""Slack's Web API, and what the app must be allowed and subscribed to."""

import io
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import SecretStr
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
from bridge.values.json_text import json_object
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import File

SCOPES = (
    "app_mentions:read",
    "channels:history",
    "channels:read",
    "chat:write",
    "files:read",
    "files:write",
    "groups:history",
    "groups:read",
    "im:history",
    "im:read",
    "im:write",
    "mpim:history",
    "mpim:read",
    "reactions:read",
    "reactions:write",
    "users:read",
)
_EVENTS = (
    "app_mention",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
    "reaction_added",
    "reaction_removed",
)
_NAME_CHARS = 35

_DOMAINS = ("slack.com", "slack-edge.com", "slack-files.com")
_RETRIABLE = {
    "ratelimited",
    "rate_limited",
    "request_timeout",
    "team_added_to_org",
    "org_login_required",
}
# Slack says of these that part of the operation may have succeeded.
_UNCLEAR = {"internal_error", "fatal_error"}
_DEAD_TOKEN = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_NEW_TOKEN = "copy the token again from the app's settings"
_ADVICE = {
    "invalid_auth": _NEW_TOKEN,
    "token_revoked": _NEW_TOKEN,
    "account_inactive": "install the app again",
    "missing_scope": "add the scopes of the manifest, and install the app again",
    "not_in_channel": "invite the app to the channel",
    "channel_not_found": "there is no such channel, or the app is not in it",
    "messages_tab_disabled": "turn on the Messages tab under App Home",
}


class WebApi:
    def __init__(self, network: Network, api_url: str, token: SecretStr) -> None:
        base = URL(api_url)
        self._network = network
        self._url = cache(base.joinpath)
        self._bearer = {"Authorization": f"Bearer {token.get_secret_value()}"}
        self._json = self._bearer | {"Content-Type": "application/json; charset=utf-8"}
        own = [base, base.with_host(f"files.{base.host}")]
        self._gets_token, self._hosts = Origins(own), Origins(own, _DOMAINS)

    async def post(self, method: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Call a method that takes JSON."""
        url, body = self._url(method), to_json(fields)
        return _accepted(await self._network.call("POST", url, data=body, headers=self._json))

    async def ask(self, method: str, **fields: str | int) -> dict[str, Any]:
        """Call a method that takes only a form. Repeating it does no harm."""
        try:
            return _accepted(await self._form(method, fields))
        except UnknownOutcome as error:
            raise Deferred(str(error)) from None

    async def scopes(self) -> set[str] | None:
        """What the token may do, if Slack says."""
        response = await self._form("auth.test", {})
        if "bot_id" not in _accepted(response):
            raise Refused("the token is not a bot's: use the Bot User OAuth Token, xoxb-…")
        listed = response.headers.get("X-OAuth-Scopes")
        return None if listed is None else set(re.findall(r"[^,\s]+", listed))

    async def upload(self, file: File) -> str:
        """Store a file where nobody sees it yet, and return its id."""
        if not file.data:
            raise Refused("Slack takes no empty file")
        slot = await self.ask(
            "files.getUploadURLExternal", filename=file.name or "file", length=len(file.data)
        )
        if (url := slot["upload_url"]) not in self._hosts:
            raise Refused("the upload URL is not on one of Slack's hosts")
        try:
            got = await self._network.call("POST", url, data=io.BytesIO(file.data))
            if got.status != 200:
                raise got.failure(f"Slack answered {got.status} to the upload")
        except UnknownOutcome as error:
            raise Deferred(str(error)) from None
        return str(slot["file_id"])

    async def download(self, file_id: str) -> File:
        # Asked afresh, since an event from a channel shared with another company has only the id.
        info = (await self.ask("files.info", file=file_id))["file"]
        url = info.get("url_private_download") or info.get("url_private", "")
        if url not in self._gets_token:
            raise Refused("the file is a link to another service, and Slack has no copy")
        if info.get("size", 0) > MAX_FILE_BYTES:
            raise Refused(f"the file is larger than {MAX_FILE_BYTES // 2**20} MB")
        got = await self._network.download(
            url, trusted=self._hosts.__contains__, credentials=self._bearer
        )
        is_page = got.headers.get("Content-Type", "").startswith("text/html")
        if is_page and len(got.body) != info.get("size"):
            raise Refused("Slack sent its sign-in page for the file: the app needs files:read")
        media_type = info.get("mimetype") or "application/octet-stream"
        return File(data=got.body, name=info.get("name") or "file", media_type=media_type)

    async def _form(self, method: str, fields: Mapping[str, str | int]) -> Response:
        url = self._url(method)
        return await self._network.call("POST", url, data=fields, headers=self._bearer)


def manifest(name: str, webhook_url: str | None) -> dict[str, Any]:
    """A manifest for "Create New App": for the Events API, or with no URL for Socket Mode."""
    name = name.strip()[:_NAME_CHARS]
    handle = re.sub(r"[^a-z0-9._-]+", "-", name.lower()).strip("-") or "assistant"
    url = {"request_url": webhook_url} if webhook_url else {}
    return {
        "display_information": {"name": name or handle},
        "features": {
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
            "bot_user": {"display_name": handle, "always_online": True},
        },
        "oauth_config": {"scopes": {"bot": list(SCOPES)}},
        "settings": {
            "event_subscriptions": {"bot_events": list(_EVENTS), **url},
            "interactivity": {"is_enabled": True, **url},
            "socket_mode_enabled": not webhook_url,
            "token_rotation_enabled": False,
        },
    }


def _accepted(response: Response) -> dict[str, Any]:
    answer = json_object(response.body) or {}
    if answer.get("ok"):
        return answer
    code = str(answer.get("error", ""))
    raise _error(response, code if re.fullmatch(r"[a-z0-9_]{1,64}", code) else "")


def _error(response: Response, code: str) -> ChannelError:
    message = f"Slack answered {code or response.status}"
    if code in _UNCLEAR:
        return UnknownOutcome(message)
    advice = _ADVICE.get(code) if code else "that is not its Web API; check api_url"
    advised = f"{message}: {advice}" if advice else message
    if not code and response.status == 200:
        return UnknownOutcome(advised)
    if code in _DEAD_TOKEN:
        return BadCredentials(advised)
    if code == "service_unavailable":
        return Unavailable(message, retry_after_s=response.retry_after_s)
    return response.failure(message, refusal=Refused(advised), passing=code in _RETRIABLE)
