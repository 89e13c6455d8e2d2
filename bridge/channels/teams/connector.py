"""The Bot Connector: our token, the way to a conversation, and what its answers mean."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json
from yarl import URL

from bridge.channels.base import (
    BadCredentials,
    ChannelError,
    Deferred,
    DraftStopped,
    Refused,
    UnknownOutcome,
)
from bridge.channels.http import Response
from bridge.channels.oauth import AccessToken
from bridge.channels.teams import addresses
from bridge.channels.teams.activities import within
from bridge.values.json_text import json_object
from bridge.values.messages import Target

_CONCURRENT_WRITE = 412
_STOPPED = re.compile(r"(?i)cancell?ed by (?:the )?user")
_ADVICE = {
    "BotDisabledByAdmin": "allow the app for this person, in the Teams admin center",
    "BotNotInConversationRoster": "add the app to the team or the chat",
    "ConversationBlockedByUser": "the person has blocked the app",
    "InvalidBotApiHost": "the tenant is in a government cloud, which has another service_url",
    "MessageWritesBlocked": "the person has blocked or removed the app",
    "ConversationNotFound": "there is no such conversation, or the app is not in it",
    "ForbiddenOperationException": "the app is not installed for this person",
}


class Connector:
    def __init__(
        self, token: AccessToken, *, service_url: str, app_id: str, tenant_id: str
    ) -> None:
        self.token, self._tenant_id = token, tenant_id
        self.service_url = service_url.rstrip("/")
        self._bot = {"id": f"28:{app_id}"}

    async def post(self, target: Target, activity: Mapping[str, Any]) -> str:
        """Returns the new message's id, if it has one."""
        return str((await self.call("POST", target, activity=activity)).get("id") or "")

    async def call(
        self, method: str, target: Target, *path: str, activity: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """A call on the conversation's activities, or on the `path` below them."""
        conversation = target.details.get("conversation") or await self._find(target)
        body = activity and {**activity, "from": self._bot, "conversation": {"id": conversation}}
        steps = (quote(step, safe="") for step in (conversation, "activities", *path))
        return await self._call(method, f"{self._conversations(target)}/{'/'.join(steps)}", body)

    async def group_of(self, target: Target, team: str) -> str:
        """The id of a team's Entra group."""
        url = f"{self._service(target)}/v3/teams/{quote(team, safe='')}"
        if not (group := (await self._call("GET", url, None)).get("aadGroupId")):
            raise Refused("Teams did not name the team's group")
        return str(group)

    async def _find(self, target: Target) -> str:
        if addresses.is_group(target):
            return addresses.IN_THREAD.join(filter(None, addresses.chat_and_thread(target)))
        # Teams gives the chat that the person already has with us.
        tenant = target.details.get("tenant") or self._tenant_id
        wanted = {
            "bot": self._bot,
            "members": [{"id": target.address}],
            "tenantId": tenant,
            "channelData": {"tenant": {"id": tenant}},
        }
        try:
            found = await self._call("POST", self._conversations(target), wanted)
        except UnknownOutcome as error:
            raise Deferred(str(error)) from None
        if not found.get("id"):
            raise Refused("Teams opened no chat; check service_url")
        return str(found["id"])

    def _conversations(self, target: Target) -> str:
        return f"{self._service(target)}/v3/conversations"

    def _service(self, target: Target) -> str:
        return target.details.get("service") or self.service_url

    async def _call(self, method: str, url: str, body: object) -> dict[str, Any]:
        got = await self.token.call(method, URL(url, encoded=True), to_json(body) if body else None)
        answer = json_object(got.body) if got.body else None
        if got.status // 100 != 2:
            # A stream that has run out of time has the same code.
            if got.status == 403 and _STOPPED.search(str(within(answer, "error", "message"))):
                raise DraftStopped("the person stopped the stream")
            raise _error(got, _code(answer))
        return answer or {}


def _code(answer: object) -> object:
    """A person's block comes from a service behind the Connector, as JSON within a text."""
    inner = json_object(str(within(answer, "message")).encode(errors="replace"))
    return within(answer, "error", "code") or within(inner, "subCode")


def _error(got: Response, code: object) -> ChannelError:
    code = code if isinstance(code, str) and re.fullmatch(r"[A-Za-z]{1,64}", code) else ""
    message = f"Teams answered {got.status} {code}".rstrip()
    if got.status == 401:
        return BadCredentials(f"{message}: check that app_id and multi_tenant are the Azure Bot's")
    advised = f"{message}: {_ADVICE[code]}" if code in _ADVICE else message
    return got.failure(message, refusal=Refused(advised), passing=got.status == _CONCURRENT_WRITE)
