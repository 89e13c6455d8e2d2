"""The contract's cases for Google Chat."""

import html
import re
from functools import partial

from yarl import URL

from tests.support import google_chat
from tests.support.cases import Drawing, Signed


class GoogleChat(Drawing, Signed):
    """An add-on, which is what Google's console makes by default."""

    provider = google_chat.FakeGoogleChat
    peer, address = google_chat.SAM, f" <{google_chat.SAM}> "
    traces = ["100000000000000000007", "sam.stone@example.com"]
    idempotent = True

    async def ready(self):
        self.fake.space(self.peer)

    def texts(self):
        assert not any("<users/" in text for text in super().texts()), "a mention is live"
        return super().texts()

    def drafts(self):
        return self.texts()

    def rate_limit(self, seconds):
        super().rate_limit(seconds)
        return 0

    def echo(self, text):
        return self.fake.message(self.peer, text, sender=google_chat.BOT) | {
            "user": google_chat.BOT
        }

    def button(self, element):
        token = "onClick" in element and google_chat.parameters_of(element).get("token")
        return token and (element["text"], token)

    def press(self, label):
        return [press for its_label, press in self.presses() if its_label == label][-1]

    async def submission(self, values):
        return self.fake.submission(self.peer, values)

    def edit(self, event, text):
        changes = {"text": text, "formattedText": text, "lastUpdateTime": "2030-01-01T00:00:00Z"}
        return event | {"message": event["message"] | changes}

    def quote(self, text):
        return self.fake.message(self.peer, text, **self.fake.quoting(self.sent[-1]))

    def quote_own(self, event, text):
        return self.fake.message(self.peer, text, **self.fake.quoting(event["message"]))

    def forward(self, text):
        theirs = self.fake.message("spaces/Elsewhere", text, mention=False)["message"]
        return self.fake.message(self.peer, **self.fake.quoting(theirs, "FORWARD"))

    def upload(self, file):
        described = self.fake.file(file.data, file.name, file.media_type)
        return self.fake.message(self.peer, attachment=[described])

    def links(self):
        found = re.findall(r'href="([^"]+/files/[^"]+)"', "".join(self.shown()))
        return [URL(html.unescape(link)).raw_path for link in found]

    async def downloads(self):
        return [(await self.chat.call("GET", link, key="")).body for link in self.links()]


class GoogleChatApp(GoogleChat):
    """An app that is no add-on, whose tokens are for its project's number."""

    provider = staticmethod(partial(google_chat.FakeGoogleChat, add_on=False))
