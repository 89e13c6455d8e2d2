"""The contract's case for each channel that is played by a fake HTTP server, in each mode."""

import base64
import html
import json
import re
import secrets
from functools import partial

from yarl import URL

from bridge.testing import contract
from tests.support import callbacks, discord, messenger, slack, telegram, twilio, whatsapp


class Scripted(contract.Case):
    """`provider` makes the fake, and `peer` is the participant's chat on it."""

    def __init__(self, fake):
        self.fake = fake

    @property
    def sent(self):
        return self.fake.sent[self.peer]

    def config(self):
        return self.fake.config()

    def message(self, text):
        return self.fake.message(self.peer, text)

    def texts(self):
        return self.fake.texts(self.peer)

    def rate_limit(self, seconds):
        self.fake.rate_limit(seconds)
        return seconds

    def refuse(self):
        self.fake.refuse()

    def lose_answer(self):
        self.fake.drop()


def within(value):
    """Every object and text in some JSON."""
    if isinstance(value, dict | str):
        yield value
    for each in value.values() if isinstance(value, dict) else value if type(value) is list else ():
        yield from within(each)


class Drawing(Scripted):
    """A provider with buttons. `button` gives the label and token of an object that is one."""

    def shown(self):
        return [each for each in within(self.sent) if isinstance(each, str)]

    def presses(self):
        found = (self.button(each) for each in within(self.sent) if isinstance(each, dict))
        return [(label, self.press_of(label, token)) for label, token in filter(None, found)]

    def press_of(self, label, token):
        return self.fake.press(self.peer, token, label=label)

    def foreign_press(self, label):
        return self.press_of(label, "theirs")


class Signed(contract.WebhookCase):
    def request(self, event, *, forged):
        return self.fake.request(event, secret="guess") if forged else self.fake.request(event)


class Messenger(Drawing):
    """A provider that reports our own messages, and the participant's edits and deletes."""

    def echo(self, text):
        return self.fake.echo(self.peer, text)

    def edit(self, message, text):
        return self.fake.edit(message, text)

    def retract(self, message):
        return self.fake.deletion(message)

    def press(self, label):
        return self.fake.press(self.peer, self.buttons()[label])


class EditedInPlace(Messenger):
    def drafts(self):
        return self.texts()

    async def downloads(self):
        return [fields["file"]["data"] for fields in self.sent if "file" in fields]


class Api(Scripted):
    provider = callbacks.FakeApplication
    peer, address, traces = "customer-5550107", " customer-5550107 ", ["customer-5550107"]
    idempotent = True

    def message(self, text):
        return {"user": self.peer, "text": text, "id": secrets.token_hex(8)}

    async def deliver(self, *events):
        for event in events:
            await self.post("messages", event)

    async def post(self, path, event):
        taken = (200, 202, 409) if "values" in event else (200, 202)
        assert (await self.chat.call("POST", path, json=event)).status in taken

    async def submission(self, values):
        asked = self.fake.sent(self.peer, "question_id")[-1]
        return self.message("") | {"question_id": asked, "values": values}

    def shown(self):
        return [json.dumps(each, ensure_ascii=False) for each in self.fake.events.values()]

    def presses(self):
        objects = (each for each in within(list(self.fake.events.values())) if type(each) is dict)
        buttons = [each for each in objects if each.get("token")]
        return [(each["label"], self.message("") | {"press": each["token"]}) for each in buttons]

    def upload(self, file):
        described = {"base64": base64.b64encode(file.data).decode(), "media_type": file.media_type}
        return self.message("") | {"files": [described]}

    async def forge(self, text):
        answer = await self.chat.call("POST", "messages", key="guess", json=self.message(text))
        assert answer.status == 401

    async def downloads(self):
        return [base64.b64decode(file["base64"]) for file in self.fake.sent(self.peer, "file")]


class Telegram(Drawing):
    provider = telegram.FakeTelegram
    peer, address, traces = 5550107123, " 05550107123", ["5550107123"]

    def echo(self, text):
        return self.fake.message(self.peer, text, **{"from": telegram.BOT})

    def button(self, key):
        return "callback_data" in key and (key["text"], key["callback_data"])

    def buttons(self):
        [row] = self.sent[-1]["reply_markup"]["inline_keyboard"]
        return {button["text"]: button["callback_data"] for button in row}

    def press(self, label):
        return self.fake.press(self.peer, self.buttons()[label])

    def upload(self, file):
        described = self.fake.file(file.data, file_name=file.name, mime_type=file.media_type)
        return self.fake.message(self.peer, document=described, caption="@Desk_bot look")

    async def downloads(self):
        return [fields["photo"]["data"] for fields in self.sent if "photo" in fields]

    def drafts(self):
        return [fields["text"] for fields in self.fake.called("sendMessageDraft")]

    def edit(self, message, text):
        return self.fake.edit(message, text)


class TelegramWebhook(Telegram, Signed):
    pass


class TelegramGroup(TelegramWebhook):
    peer, address = -1005550107123, "-1005550107123:1"

    def message(self, text):
        return super().message(f"@Desk_bot {text}")

    def edit(self, message, text):
        return super().edit(message, f"@Desk_bot {text}")

    def drafts(self):
        return self.texts()


class TelegramPolling(Telegram):
    def config(self):
        return self.fake.config(polling=True)

    async def deliver(self, *events):
        # The fake forgets an update once it is confirmed, so one that comes again is renumbered.
        self.fake.push(*(event | {"update_id": next(self.fake.update_ids)} for event in events))


class Slack(EditedInPlace):
    provider = slack.FakeSlack
    peer, address, traces = "U07AB12CD", "<@u07ab12cd>", ["U07AB12CD", "D07AB12CD"]

    def message(self, text):
        return super().message(html.escape(text, quote=False))

    def texts(self):
        assert not any("<!" in text for text in super().texts()), "a broadcast is live"
        return [html.unescape(text) for text in super().texts()]

    def button(self, element):
        return "value" in element and (element["text"]["text"], element["value"])

    def buttons(self):
        return {b["text"]["text"]: b["value"] for b in self.sent[-1]["blocks"][-1]["elements"]}

    def upload(self, file):
        described = self.fake.file(file.data, file.name, file.media_type)
        return self.fake.message(self.peer, subtype="file_share", files=[described])

    async def submission(self, values):
        opened = len(self.fake.views)
        await self.deliver(self.fake.press_form(self.peer))
        await self.fake.wait_until(lambda: len(self.fake.views) > opened)
        return self.fake.submission(self.peer, values)


class SlackEvents(Slack, Signed):
    pass


class SlackSocket(Slack):
    def config(self):
        return self.fake.config(socket=True)

    async def ready(self):
        await self.fake.wait_until(lambda: self.fake.sockets)

    async def deliver(self, *events):
        await self.fake.push(*events)


class Discord(EditedInPlace):
    provider = discord.FakeDiscord
    peer, address, traces = 555010712, "<@555010712>", ["555010712"]
    idempotent = True

    async def ready(self):
        await self.fake.wait_for_session()

    async def deliver(self, *events):
        await self.fake.push(*events)

    def texts(self):
        assert all(each["allowed_mentions"] == {"parse": []} for each in self.sent)
        return [re.sub(r"\\(\W|_)", r"\1", text) for text in super().texts()]

    def button(self, component):
        return "custom_id" in component and (component["label"], component["custom_id"])

    def buttons(self):
        return {b["label"]: b["custom_id"] for b in self.sent[-1]["components"][0]["components"]}

    def upload(self, file):
        described = self.fake.file(file.data, file.name, file.media_type)
        return self.fake.message(self.peer, attachments=[described])

    async def submission(self, values):
        opened = len(self.fake.modals)
        await self.deliver(self.fake.press_form(self.peer))
        await self.fake.wait_until(lambda: len(self.fake.modals) > opened)
        return self.fake.submission(self.peer, values)


class Phone(Scripted, Signed):
    peer, address, traces = "+14155550107", "+1 (415) 555-0107", ["4155550107"]

    def delivered(self):
        return self.fake.status(self.peer, self.sent[-1][self.id_field], "delivered")

    def failed(self):
        return self.fake.status(self.peer, self.sent[-1][self.id_field], "failed", 131047)


class WhatsApp(Messenger, Phone):
    provider, id_field = whatsapp.FakeWhatsApp, "id"

    async def deliver(self, *events):
        entries = [entry for event in events for entry in event["entry"]]
        await super().deliver(events[0] | {"entry": entries})

    def button(self, option):
        return "title" in option and (option.get("description", option["title"]), option["id"])

    def buttons(self):
        buttons = self.sent[-1]["interactive"]["action"]["buttons"]
        return {button["reply"]["title"]: button["reply"]["id"] for button in buttons}

    def upload(self, file):
        return self.fake.message(self.peer, image=self.fake.file(file.data, file.media_type))

    async def downloads(self):
        return [
            self.fake.media[each["image"]["id"]]["data"] for each in self.sent if "image" in each
        ]


class FacebookMessenger(Messenger, Signed):
    provider = messenger.FakeMessenger
    peer, address, traces = "6843219870550107", " 6843219870550107 ", ["6843219870550107"]

    async def deliver(self, *events):
        entries = [entry for event in events for entry in event["entry"]]
        await super().deliver(events[0] | {"entry": entries})

    def button(self, option):
        return "title" in option and "payload" in option and (option["title"], option["payload"])

    def buttons(self):
        return dict(map(self.button, self.sent[-1]["quick_replies"]))

    def delivered(self):
        return self.fake.receipt(self.peer, self.sent[-1]["mid"])

    def upload(self, file):
        return self.fake.attached(
            self.peer, "image", url=self.fake.file(file.data, file.media_type)
        )

    def _files(self, key):
        return [each["attachment"]["payload"][key] for each in self.sent if "attachment" in each]

    async def downloads(self):
        return [self.fake.media[number]["data"] for number in self._files("attachment_id")]


class Instagram(FacebookMessenger):
    provider = messenger.FakeInstagram

    async def downloads(self):
        links = map(URL, self._files("url"))
        return [(await self.chat.call("GET", link.raw_path, key="")).body for link in links]


class TwilioSms(Phone):
    provider, id_field = twilio.FakeTwilio, "sid"

    def echo(self, text):
        return self.fake.message(twilio.NUMBER, text)

    def upload(self, file):
        return self.fake.message(self.peer, files=[self.fake.file(file.data, file.media_type)])

    async def downloads(self):
        links = [URL(fields["MediaUrl"]) for fields in self.sent if "MediaUrl" in fields]
        return [(await self.chat.call("GET", link.raw_path, key="")).body for link in links]


class TwilioWhatsApp(Drawing, TwilioSms):
    provider = staticmethod(partial(twilio.FakeTwilio, whatsapp=True))
    address = "whatsapp:+1 415 555 0107"

    def config(self):
        return super().config() | {"button_templates": {2: twilio.TWO_BUTTONS_SID}}

    def presses(self):
        filled = [json.loads(each.get("ContentVariables", "{}")) for each in self.sent]
        pairs = [(v[str(n)], v[str(n + 1)]) for v in filled for n in range(2, len(v), 2)]
        return [(label, self.press_of(label, token)) for label, token in pairs]

    def press(self, label):
        return self.fake.press(self.peer, self.fake.buttons(self.peer)[label], label)
