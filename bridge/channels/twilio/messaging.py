"""What SMS and WhatsApp share on Twilio: the signed webhook, the Messages resource, files.

The signature covers the public URL and every field of the form."""

import base64
import hmac
import mimetypes
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal
from urllib.parse import unquote_to_bytes, urlsplit

import structlog

from bridge.channels import marks, phones
from bridge.channels.base import (
    Ack,
    ChannelError,
    Inbox,
    Outgoing,
    Rate,
    Received,
    Refused,
    UnknownOutcome,
    Webhook,
)
from bridge.channels.catching_up import keep_up
from bridge.channels.network import Network
from bridge.channels.twilio.alerts import Alerts
from bridge.channels.twilio.config import WHATSAPP, Settings
from bridge.channels.twilio.rest import Rest, encode, explain
from bridge.values.errors import InvalidRequestError, TooLargeError, UnauthorizedError
from bridge.values.messages import Attachment, DeliveryReport, Event, File, Target

log = structlog.get_logger()

TEXT_LIMIT = 1600
RETRIES = "#rc=3&rp=all"
"""Without this after its URL, Twilio gives a webhook up at the first 5xx."""

OPT_OUT_TYPES: dict[str, Literal["out", "in"]] = {"STOP": "out", "START": "in"}
"""What a Messaging Service with Advanced Opt-Out says that it has done about a message."""

_NO_REPLY = Ack(body=b"<Response/>", media_type="text/xml")
_MEDIA_URL = re.compile(r"MediaUrl(\d{1,3})")

Form = Mapping[str, str]

# Twilio buffers its alerts, so one may be listed some time after its date.
_ALERTS_LAG_S = 900
_MAX_FIELDS = 500
# Many times what Twilio sends. A form must be unescaped before its signature can be checked.
_MAX_FORM_BYTES = 256 * 2**10
_ALGORITHM = re.compile(r"algorithm=\s*([^,\s]+)")
_HASHES = {"HMAC_SHA1": "sha1", "HMAC_SHA256": "sha256"}
_WRONG = "the signature is missing, or was made with another token or for another public URL"


class Messaging(ABC):
    # Even when asked to, Twilio retries for 15 seconds at most.
    redelivers = False

    def __init__(self, settings: Settings, network: Network, url: str) -> None:
        self._settings, self._url = settings, url
        self._rest = Rest(network, settings)
        self._verifier = Verifier(settings, url)
        self._messages = self._rest.account / "Messages.json"
        self._number = settings.number.removeprefix(WHATSAPP)
        self.opt_out_account = settings.number
        self._prefix = WHATSAPP if settings.on_whatsapp else ""
        constant = {"From": settings.number, "StatusCallback": url + RETRIES}
        if settings.messaging_service_sid:
            constant["MessagingServiceSid"] = settings.messaging_service_sid
        self._constant = encode(constant)

    @abstractmethod
    def _event(self, form: Form, sender: str, at: float) -> Event | None:
        """The event for a message from `sender`, which has no `whatsapp:` in front."""

    @abstractmethod
    async def _check_sender(self) -> list[str]: ...

    @abstractmethod
    def _largest_file_bytes(self, media_type: str) -> int: ...

    async def receive(self, webhook: Webhook) -> Received:
        return Received(self._events(self._verifier.verified_form(webhook), time.time()), _NO_REPLY)

    async def listen(self, inbox: Inbox) -> None:
        # Always, since a worker cannot tell whether the webhook's door can be reached.
        fetch = partial(self._take_missed, inbox, Alerts(self._rest, self._url))
        await keep_up(inbox, fetch, after_gap_s=0, overlap_s=_ALERTS_LAG_S)

    async def _take_missed(self, inbox: Inbox, alerts: Alerts, since: float) -> None:
        async for body, at in alerts.missed(since):
            with suppress(InvalidRequestError):
                await inbox.put(self._events(dict(_fields(body)), at))

    def _events(self, form: Form, at: float) -> Sequence[Event]:
        if not form.get("MessageSid"):
            raise InvalidRequestError("the request is not a Twilio message sent by HTTP POST")
        event: Event | None
        if form.get("MessageStatus", "received") != "received":
            event = _report(form)
        elif not self._is_ours(form.get("To", "")):
            # Twilio shows a refusal in its console, where an acknowledgement would hide the loss.
            log.warning("twilio.other_number")
            raise InvalidRequestError("the message is for another number than this route's")
        elif self._is_ours(sender := form.get("From", "")):
            event = None
        else:
            event = self._event(form, sender.removeprefix(WHATSAPP), at)
        return (event,) if event else ()

    async def fetch(self, attachment: Attachment) -> File:
        data = await self._rest.download(attachment.ref)
        return File(data=data, name=attachment.name, media_type=attachment.media_type)

    async def check(self) -> Sequence[str]:
        try:
            account = await self._rest.get(
                self._rest.accounts / f"{self._settings.account_sid}.json"
            )
            if account.get("status") != "active":
                return ["the account is not active: see Twilio's console"]
            return await self._check_sender()
        except ChannelError as error:
            return [str(error)]

    def _is_ours(self, address: str) -> bool:
        if address == self._settings.number:
            return True
        same_medium = address.startswith(WHATSAPP) == bool(self._prefix)
        return same_medium and phones.key(address.removeprefix(WHATSAPP)) == phones.key(
            self._number
        )

    def _rate(self, usual_per_second: float, burst_s: float) -> Rate:
        per_second = self._settings.messages_per_second or usual_per_second
        return Rate(interval_s=1 / per_second, burst=max(int(per_second * burst_s), 1))

    async def _create(self, target: Target, **content: str) -> str:
        content["To"] = self._prefix + target.details.get("to", target.address)
        answer = await self._rest.post(self._messages, f"{self._constant}&{encode(content)}")
        if not isinstance(sid := answer.get("sid"), str):
            raise UnknownOutcome("Twilio's answer names no message")
        return sid

    async def _send_file(self, outgoing: Outgoing, file: File) -> str:
        if outgoing.file_url is None:
            raise Refused("Twilio fetches files from the gateway: set BRIDGE_PUBLIC_URL")
        # Twilio would accept the message, and fail it later with a vaguer reason.
        limit = self._largest_file_bytes(file.media_type.partition(";")[0].strip().lower())
        if not 0 < len(file.data) <= limit:
            raise Refused(f"the file is empty, or over Twilio's {limit // 1024:,} KB for its type")
        return await self._create(outgoing.target, MediaUrl=outgoing.file_url)


class Verifier:
    def __init__(self, settings: Settings, url: str) -> None:
        self._token = settings.token.get_secret_value().encode()
        self._shared_key = settings.signing_key and settings.signing_key.get_secret_value().encode()
        # The URL is ours, never the request's: a proxy changes it, and anyone can set a header.
        # Twilio signs it with its port in some cases and without in others.
        parts = urlsplit(url)._replace(query="")
        host = parts.netloc.removesuffix(f":{parts.port}")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        self._urls = [parts._replace(netloc=each).geturl() for each in (host, f"{host}:{port}")]

    def verified_form(self, webhook: Webhook) -> dict[str, str]:
        """The request's fields. Raises UnauthorizedError."""
        given = webhook.headers.get("x-twilio-signature", "")
        if not given or not given.isascii():
            raise UnauthorizedError(_WRONG)
        if len(webhook.body) > _MAX_FORM_BYTES:
            raise TooLargeError(f"a Twilio form has at most {_MAX_FORM_BYTES // 1024} KB")
        key, digest = self._scheme(webhook.headers.get("x-twilio-webhooks-signature-settings"))
        fields = _fields(webhook.body)
        signed = "".join([name + value for name, value in sorted(set(fields))])
        query = f"?{webhook.query}" if webhook.query else ""
        for url in self._urls:
            mac = hmac.digest(key, f"{url}{query}{signed}".encode(errors="replace"), digest)
            if hmac.compare_digest(given.encode(), base64.b64encode(mac)):
                return dict(fields)
        raise UnauthorizedError(_WRONG)

    def _scheme(self, settings: str | None) -> tuple[bytes, str]:
        if not settings:
            return self._token, "sha1"
        named = _ALGORITHM.search(settings)
        digest = _HASHES.get(named[1].upper()) if named else "sha1"
        if not self._shared_key or not digest:
            raise UnauthorizedError("a shared key's signature needs signing_key and a known hash")
        return self._shared_key, digest


def attachments(form: Form, *, voice: bool = False) -> tuple[Attachment, ...]:
    if "MediaUrl0" not in form:
        return ()
    found = []
    for n in sorted(int(media[1]) for name in form if (media := _MEDIA_URL.fullmatch(name))):
        media_type = form.get(f"MediaContentType{n}") or "application/octet-stream"
        found.append(
            Attachment(
                ref=form[f"MediaUrl{n}"],
                name=f"file{n + 1}{mimetypes.guess_extension(media_type) or ''}",
                media_type=media_type,
                voice=voice and media_type.startswith("audio/ogg"),
            )
        )
    return tuple(found)


def withheld(form: Form, files: Sequence[Attachment]) -> str:
    """A mark, if the message counts more files than it names."""
    counted = form.get("NumMedia", "")[:4]
    return marks.unreadable("file") if counted.isdecimal() and int(counted) > len(files) else ""


def _report(form: Form) -> DeliveryReport | None:
    sid, code = form["MessageSid"], form.get("ErrorCode", "")
    match form["MessageStatus"]:
        case "delivered" | "read" as status:
            return DeliveryReport(provider_id=sid, status=status)
        case "failed" | "undelivered" | "canceled" as status:
            reason = explain(int(code)) if code.isdecimal() else f"Twilio reported it {status}"
            return DeliveryReport(provider_id=sid, status="failed", reason=reason)
    return None


def _fields(body: bytes) -> list[tuple[str, str]]:
    """As `parse_qsl` with blank values kept, which would be the costliest step of a turn."""
    pairs = body.decode(errors="replace").replace("+", " ").split("&", _MAX_FIELDS)
    fields = []
    for pair in pairs:
        name, _, value = pair.partition("=")
        fields.append((_unescaped(name), _unescaped(value)) if "%" in pair else (name, value))
    return fields


def _unescaped(text: str) -> str:
    return unquote_to_bytes(text).decode(errors="replace") if "%" in text else text
