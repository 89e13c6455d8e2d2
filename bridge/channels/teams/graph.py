"""Files that Teams gives a bot no link to, read through Microsoft Graph."""

import base64
import mimetypes
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from cachetools import LRUCache
from yarl import URL

from bridge.channels.base import ChannelError, Refused
from bridge.channels.http import Origins
from bridge.channels.jwts import CLAIMS, unverified
from bridge.channels.network import Network
from bridge.channels.oauth import AccessToken
from bridge.channels.teams import addresses
from bridge.channels.teams.activities import Attached, within
from bridge.channels.teams.connector import Connector
from bridge.values.json_text import json_object
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import Attachment, File, Inbound

SHARED = "shared "
"""With its sender's id and its link, it is the ref of such a file. The link opens nothing."""

_MAX_REMEMBERED = 10_000
_OPEN_FILES = {f"{what}.{how}.All" for what in ("Files", "Sites") for how in ("Read", "ReadWrite")}


class Graph:
    def __init__(
        self, network: Network, connector: Connector, url: str, token: AccessToken
    ) -> None:
        self._network, self._connector, self._token = network, connector, token
        self._root, self._hosts = f"{url.rstrip('/')}/v1.0", Origins([url], ["sharepoint.com"])
        self._groups = LRUCache[str, str](_MAX_REMEMBERED)

    async def attachments(self, message: Inbound) -> list[Attachment]:
        """Of a message in a group or a channel, whose activity may have no sign of them."""
        details = message.target.details
        chat, _, thread = details["conversation"].partition(addresses.IN_THREAD)
        path = ["chats", chat, "messages"]
        if team := details.get("team"):
            path = ["teams", await self._group(message, team), "channels", chat, "messages"]
            path += [thread, "replies"] * (thread not in ("", message.handle))
        listed = (await self._get(*path, message.handle)).get("attachments") or ()
        return [
            _shared(message.sender.id, each["contentUrl"], each.get("name"))
            for each in listed
            if each.get("contentType") == "reference" and each.get("contentUrl")
        ]

    async def fetch(self, attachment: Attachment) -> File:
        sender, _, link = attachment.ref.removeprefix(SHARED).partition(" ")
        share = base64.urlsafe_b64encode(link.encode()).decode().rstrip("=")
        item = await self._get("shares", f"u!{share}", "driveItem")
        # Our token opens all the company's files, and anyone can attach a link to any of them.
        if str(within(item, "createdBy", "user", "id")).lower() != sender:
            raise Refused("only a file that its sender uploaded is read")
        if not isinstance(url := item.get("@microsoft.graph.downloadUrl"), str):
            raise Refused("what was shared is not a file")
        if item.get("size", 0) > MAX_FILE_BYTES:
            raise Refused(f"the file is larger than {MAX_FILE_BYTES // 2**20} MB")
        got = await self._network.download(url, trusted=self._hosts.__contains__)
        return File(data=got.body, name=attachment.name, media_type=attachment.media_type)

    async def check(self) -> Sequence[str]:
        try:
            claims = unverified(await self._token.get(), CLAIMS)
        except ChannelError as error:
            return [f"read_files: {error}"]
        # Microsoft does not promise that its tokens can be read.
        if claims and _OPEN_FILES.isdisjoint(claims.get("roles", ())):
            return ["read_files needs an administrator to grant the app Graph's Files.Read.All"]
        return []

    async def _group(self, message: Inbound, team: str) -> str:
        """Graph knows a team by another id than activities have."""
        if not (group := self._groups.get(team)):
            group = self._groups[team] = await self._connector.group_of(message.target, team)
        return group

    async def _get(self, *path: str) -> dict[str, Any]:
        url = URL("/".join([self._root, *(quote(step, safe="!") for step in path)]), encoded=True)
        got = await self._token.call("GET", url)
        if got.status != 200:
            advice = ": check the app's Graph permissions" * (got.status in (401, 403))
            raise got.failure(f"Graph answered {got.status}{advice}")
        return json_object(got.body) or {}


def attachment(attached: Attached, sender: str) -> Attachment | None:
    """None unless it is a file whose activity has no link that opens it."""
    link = within(attached.content, "downloadUrl")
    closed = attached.content_type == "reference" or (link and "tempauth=" not in str(link))
    url = attached.content_url
    return _shared(sender, url, attached.name) if closed and url else None


def _shared(sender: str, link: str, name: str | None) -> Attachment:
    media_type = mimetypes.guess_type(name or "")[0] or "application/octet-stream"
    return Attachment(ref=f"{SHARED}{sender} {link}", name=name or "file", media_type=media_type)
