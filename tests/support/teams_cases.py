"""The contract's cases for Teams."""

import html

from tests.support import teams
from tests.support.cases import Messenger, Signed, within
from tests.support.context_cases import SeesReactions

_NAMES = {"👍": "like", "👎": "no"}


class Direct(SeesReactions, Messenger, Signed):
    provider = teams.FakeTeams
    peer, address, traces = teams.SAM, f" {{{teams.SAM.upper()}}}", [teams.SAM]
    reaction_method = "react"

    def button(self, action):
        return "press" in action.get("data", ()) and (action["title"], action["data"]["press"])

    def buttons(self):
        found = (self.button(each) for each in within(self.sent[-1]) if isinstance(each, dict))
        return dict(filter(None, found))

    def shown(self):
        return list(map(html.unescape, super().shown()))

    def drafts(self):
        return self.texts()

    def upload(self, file):
        return self.fake.message(self.peer, attachments=[self.fake.file(file.data, file.name)])

    async def downloads(self):
        attached = (each for message in self.sent for each in message.get("attachments", ()))
        return list(filter(None, map(teams.picture_in, attached)))

    async def submission(self, values):
        card = [each for each in within(self.sent[-1]) if isinstance(each, dict)]
        data = next(each["data"] for each in card if "data" in each)
        inputs = [each for each in card if each.get("type", "").startswith("Input.")]
        entered = {i["id"]: values.get(i["id"].partition("_")[2], i.get("value")) for i in inputs}
        return self.fake.submit(self.peer, data | {k: v for k, v in entered.items() if v})

    def quote(self, text):
        return self._reply(self.sent[-1]["id"], teams.BOT, self.texts()[-1], text)

    def quote_own(self, message, text):
        return self._reply(message["id"], message["from"]["id"], message["text"], text)

    def _reply(self, message_id, author, quoted, text):
        reply = {"messageId": message_id, "senderId": author, "preview": quoted[:5] + "…"}
        entity = {"type": "quotedReply", "quotedReply": reply}
        return self.fake.message(self.peer, text, entities=[entity])

    def forward(self, text):
        markup = (
            f'<blockquote itemtype="http://schema.skype.com/Forward"><p>{text}</p></blockquote>'
        )
        return self.fake.message(self.peer, markup=markup)

    def react(self, emoji):
        return self.fake.reaction(self.peer, self.sent[-1]["id"], _NAMES[emoji])

    def unreact(self, reaction):
        name = reaction["reactionsAdded"][0]["type"]
        return self.fake.reaction(self.peer, reaction["id"], name, removed=True)

    def reactions(self):
        signs = {name: sign for sign, name in _NAMES.items()}
        return [signs[name] for name in super().reactions()]


class InChannel(Direct):
    peer = f"{teams.CHANNEL};messageid=1766000000000"
    address = (
        "https://teams.microsoft.com/l/message/19%3Ad4Fe38c655c47a08%40thread.tacv2/1766000000777"
        "?tenantId=1&parentMessageId=1766000000000"
    )
    traces = [teams.SAM, "d4Fe38c655c47a08"]

    def upload(self, file):
        return self.fake.message(self.peer, attachments=[self.fake.picture(file.data)])
