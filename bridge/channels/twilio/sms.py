"""SMS and MMS."""

import re
from collections.abc import Sequence
from typing import Literal

import structlog

from bridge.channels import formatting, marks, phones
from bridge.channels.base import Outgoing, Pace
from bridge.channels.network import Network
from bridge.channels.parts import render_parts
from bridge.channels.twilio.config import SHORT_CODE, Settings
from bridge.channels.twilio.messaging import (
    OPT_OUT_TYPES,
    RETRIES,
    TEXT_LIMIT,
    Form,
    Messaging,
    attachments,
    withheld,
)
from bridge.values.messages import Event, Inbound, Part, Reply, Sender, Target

log = structlog.get_logger()

# Twilio acts on these, and answers them, by itself. It still passes them on.
_ALSO_STOP = ("cancel", "end", "quit", "revoke")
_STOP = {"stop", "stopall", "unsubscribe", "optout", *_ALSO_STOP}
_START = {"start", "unstop"}
_HELP = {"help", "info"}
_TOLL_FREE = re.compile(r"\+18(00|33|44|55|66|77|88)")
# Twilio queues what exceeds a number's rate, so a short rush can be handed over at once.
_BURST_S = 30
_RESIZED = {"image/jpeg", "image/png", "image/gif"}


class SmsChannel(Messaging):
    opt_out_words: tuple[str, ...] = _ALSO_STOP

    def __init__(self, settings: Settings, network: Network, url: str) -> None:
        super().__init__(settings, network, url)
        self._pace = Pace(account=self._rate(_usual_per_second(self._number), _BURST_S))

    def target(self, typed: str) -> Target:
        return phones.target(typed, self._settings.region, self._number)

    def render(self, reply: Reply) -> Sequence[Part]:
        numbered = self._settings.number_parts
        return render_parts(reply, formatting.PLAIN, TEXT_LIMIT, numbered=numbered)

    def pace(self, target: Target) -> Pace:
        return self._pace

    async def send(self, outgoing: Outgoing) -> str | None:
        if file := outgoing.part.file:
            return await self._send_file(outgoing, file)
        return await self._create(outgoing.target, Body=outgoing.part.text)

    def _event(self, form: Form, sender: str, at: float) -> Event | None:
        # Short codes and lettered senders are machines, and most take no reply.
        if not phones.E164.fullmatch(sender):
            log.info("twilio.automatic_sender")
            return None
        text, files = form.get("Body", ""), attachments(form)
        word, text = text.strip().lower(), marks.lines(text, withheld(form, files))
        helped = word in _HELP or form.get("OptOutType") == "HELP"
        if (helped and self._settings.filter_keywords) or not (text.strip() or files):
            return None
        address = phones.key(sender)
        return Inbound(
            id=form["MessageSid"],
            target=Target(address) if address == sender else Target(address, {"to": sender}),
            sender=Sender(address),
            text=text,
            attachments=files,
            keyword=OPT_OUT_TYPES.get(form.get("OptOutType", "")) or self._keyword(word),
        )

    def _keyword(self, word: str) -> Literal["out", "in"] | None:
        if not self._settings.filter_keywords:
            return None
        # A toll-free number is blocked by the carriers, who do not take YES.
        if word in _START or (word == "yes" and not _TOLL_FREE.match(self._number)):
            return "in"
        return "out" if word in _STOP else None

    def _largest_file_bytes(self, media_type: str) -> int:
        return 5 * 2**20 if media_type in _RESIZED else 500 * 2**10

    async def _check_sender(self) -> list[str]:
        # A Messaging Service has a webhook of its own, and short codes are not in this list.
        if self._settings.messaging_service_sid or SHORT_CODE.fullmatch(self._number):
            return []
        listing = self._rest.account / "IncomingPhoneNumbers.json"
        answer = await self._rest.get(listing.with_query(PhoneNumber=self._number))
        if not (numbers := answer.get("incoming_phone_numbers")):
            return ["the account has no such number: check `number`"]
        url, _, overrides = (numbers[0].get("sms_url") or "").partition("#")
        mend = f'set "A message comes in" to HTTP POST {self._url}{RETRIES}'
        if url != self._url or numbers[0].get("sms_method") != "POST":
            return [f"the number's messages do not come here: {mend}"]
        if not re.search(r"rp=[^&]*(all|5xx)", overrides):
            return [f"Twilio would not repeat a webhook that fails: {mend}"]
        return []


def _usual_per_second(number: str) -> int:
    if SHORT_CODE.fullmatch(number):
        return 100
    if _TOLL_FREE.match(number):
        return 3
    return 1 if number.startswith("+1") else 10
