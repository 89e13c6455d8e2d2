"""Files, both ways. A picture travels in its message. Any other lives in the person's OneDrive, so
ours wait in the outbox until they allow it there."""

import asyncio
import base64
import hashlib
import io
import mimetypes
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from pydantic import SecretStr

from bridge.channels.base import ChannelError, Outgoing, Pickup, Refused, Reported
from bridge.channels.http import Origins
from bridge.channels.network import Network
from bridge.channels.teams import addresses
from bridge.channels.teams.activities import Activity, Attached, within
from bridge.channels.teams.connector import Connector
from bridge.values.messages import Attachment, DeliveryReport, File, Target

CONSENT = "fileConsent/invoke"

_DOWNLOAD = "application/vnd.microsoft.teams.file.download.info"
_CARD = "application/vnd.microsoft.teams.card.file."
_DOMAINS = ("sharepoint.com", "asm.skype.com", "asyncgw.teams.microsoft.com")
_PICTURE_BYTES = 10**6
_PICTURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
_PAUSES_S = (0.25, 1, 3)
_UNKNOWN = "application/octet-stream"


class Files:
    def __init__(self, network: Network, connector: Connector, *secrets: SecretStr | None) -> None:
        self._network, self._connector = network, connector
        self._hosts = Origins([connector.service_url], _DOMAINS)
        # A download URL is a credential, so it is stored sealed.
        values = (each.get_secret_value().encode() for each in secrets if each)
        keys = (hashlib.sha256(b"teams files:" + value).digest() for value in values)
        self._seal = MultiFernet(Fernet(base64.urlsafe_b64encode(key)) for key in keys)

    def attachment(self, attached: Attached, service_url: str) -> Attachment | None:
        """None if it is not a file that we could fetch."""
        kind, url, name = attached.content_type or "", attached.content_url, attached.name
        # Every bot's Connector is on one host, and that of the message is the one to get our token.
        gets_token = bool(url and re.fullmatch(_in_connector(service_url), url))
        if kind == _DOWNLOAD:
            url, gets_token = within(attached.content, "downloadUrl"), False
            kind = mimetypes.guess_type(name or "")[0] or _UNKNOWN
        elif not kind.startswith(("image/", "audio/", "video/")):
            return None
        if not isinstance(url, str) or not (gets_token or url in self._hosts):
            return None
        return Attachment(
            ref=self._seal.encrypt(f"{gets_token:d}{url}".encode()).decode(),
            name=name or kind.partition("/")[0],
            media_type=kind,
            voice=attached.content_type != _DOWNLOAD and kind.startswith("audio/"),
        )

    async def fetch(self, attachment: Attachment) -> File:
        try:
            opened = self._seal.decrypt(attachment.ref).decode()
        except InvalidToken:
            raise Refused(
                "client_secret has changed since the file came: set old_client_secret"
            ) from None
        gets_token, url = opened[0] == "1", opened[1:]
        own = Origins([url])
        bearer = f"Bearer {await self._connector.token.get()}" if gets_token else None
        got = await self._network.download(
            url,
            trusted=lambda hop: hop in own or hop in self._hosts,
            credentials={"Authorization": bearer} if bearer else {},
        )
        name, kind = attachment.name, attachment.media_type
        if kind.endswith("/*"):
            kind = _picture_type(got.body) or got.headers.get("Content-Type", _UNKNOWN)
            name += "" if "." in name else mimetypes.guess_extension(kind) or ""
        return File(data=got.body, name=name, media_type=kind)

    async def send(self, outgoing: Outgoing, file: File) -> str:
        target = outgoing.target
        if len(file.data) <= _PICTURE_BYTES and (kind := _picture_type(file.data)):
            url = f"data:{kind};base64,{base64.b64encode(file.data).decode()}"
            sent = await self._post(target, contentType=kind, contentUrl=url, name=file.name)
            return addresses.message_name(target, sent)
        if addresses.is_group(target):
            raise Refused("outside a direct chat, a Teams bot can send only pictures up to 1 MB")
        if not file.data:
            raise Refused("Teams takes no empty file")
        if not outgoing.file_url:
            raise Refused("a file for Teams needs BRIDGE_PUBLIC_URL")
        context = {"link": outgoing.file_url.rpartition("/")[2]}
        card = {
            "description": file.name,
            "sizeInBytes": len(file.data),
            "acceptContext": context,
            "declineContext": context,
        }
        name = re.sub(r'[\x00-\x1f"*:<>?/\\|]', "_", file.name).strip(" .") or "file"
        sent = await self._post(target, contentType=f"{_CARD}consent", name=name, content=card)
        return Reported(addresses.message_name(target, sent))

    def pickup(self, activity: Activity, target: Target) -> Pickup | None:
        """What follows from a person's answer to a consent card."""
        link = within(activity.value, "context", "link")
        if not (isinstance(link, str) and activity.reply_to_id):
            return None
        return Pickup(link, partial(self._hand_over, target, activity.reply_to_id, activity.value))

    async def _hand_over(
        self, target: Target, card: str, answer: dict[str, Any], file: File | None
    ) -> DeliveryReport:
        reason = None
        try:
            if answer.get("action") != "accept":
                raise Refused("the person declined the file")
            if file is None:
                raise Refused("the person allowed the file after its offer had expired")
            await self._upload(target, answer.get("uploadInfo"), file)
        except ChannelError as error:
            reason = str(error)
        with suppress(ChannelError):
            await self._connector.call("DELETE", target, card)
        return DeliveryReport(
            provider_id=addresses.message_name(target, card),
            status="failed" if reason else "delivered",
            reason=reason,
        )

    async def _upload(self, target: Target, place: Any, file: File) -> None:
        url = within(place, "uploadUrl")
        if not isinstance(url, str) or url not in self._hosts:
            raise Refused("the upload URL is not on one of Microsoft's hosts")
        await _insist(partial(self._put, url, file.data))
        card = partial(
            self._post,
            target,
            contentType=f"{_CARD}info",
            contentUrl=place.get("contentUrl"),
            name=place.get("name"),
            content={"uniqueId": place.get("uniqueId"), "fileType": place.get("fileType")},
        )
        await _insist(card)

    async def _put(self, url: str, data: bytes) -> None:
        whole = {"Content-Range": f"bytes 0-{len(data) - 1}/{len(data)}"}
        got = await self._network.call("PUT", url, data=io.BytesIO(data), headers=whole)
        if got.status not in (200, 201):
            raise got.failure(f"OneDrive answered {got.status} to the upload")

    async def _post(self, target: Target, **attached: object) -> str:
        return await self._connector.post(target, {"type": "message", "attachments": [attached]})


async def _insist(call: Callable[[], Awaitable[object]]) -> None:
    """Briefly, for the upload URL is not stored and Teams is waiting for our answer."""
    for pause_s in _PAUSES_S:
        try:
            await call()
        except Refused:
            raise
        except ChannelError:
            await asyncio.sleep(pause_s)
        else:
            return
    await call()


def _in_connector(service_url: str) -> str:
    return re.escape(service_url.rstrip("/")) + r"/v3/attachments/[\w-][\w.-]*/views/\w+"


def _picture_type(data: bytes) -> str | None:
    return next((kind for start, kind in _PICTURES.items() if data.startswith(start)), None)
