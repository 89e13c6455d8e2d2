"""The contract's cases, with the quotes, forwards and reactions that each provider has."""

import json

from bridge.values.emoji import as_emoji, short_name
from tests.support import cases, messenger, served_cases, slack, telegram, twilio, whatsapp
from tests.support.served_cases import _Act


class Api(cases.Api):
    def _latest(self):
        return self.fake.sent(self.peer, "message_id")[-1]

    async def deliver(self, *events):
        for event in events:
            path = f"messages/{self._latest()}/reactions" if "emoji" in event else "messages"
            await self.post(path, event)

    def quote(self, text):
        return self.message(text) | {"quoted": {"reply_to": self._latest()}}

    def forward(self, text):
        return self.message(text) | {"forwarded": True}

    def react(self, emoji):
        return {"user": self.peer, "emoji": emoji}

    def unreact(self, reaction):
        return reaction | {"remove": True}

    def reactions(self):
        return self.fake.sent(self.peer, "emoji")

    def refuse_reaction(self):
        self.fake.refuse(text="👍")


class SeesReactions:
    reaction_method = ""

    def reactions(self):
        return self.fake.reactions[self.peer]

    def refuse_reaction(self):
        self.fake.refuse(method=self.reaction_method)


class InTelegram(SeesReactions):
    reaction_method = "setMessageReaction"

    def _replying(self, text, quoted):
        update = self.message(text)
        update["message"]["reply_to_message"] = quoted
        return update

    def quote(self, text):
        return self._replying(text, self.fake.ours[self.peer][-1])

    def quote_own(self, message, text):
        return self._replying(text, message["message"])

    def react(self, *emoji):
        return self.fake.reaction(self.peer, self.fake.ours[self.peer][-1], *emoji)

    def unreact(self, reaction):
        return self.react()


class TelegramWebhook(InTelegram, cases.TelegramWebhook):
    def forward(self, text):
        return self.fake.message(self.peer, text, forward_origin=telegram.HIDDEN_ORIGIN)


class TelegramPolling(InTelegram, cases.TelegramPolling):
    pass


class TelegramGroup(InTelegram, cases.TelegramGroup):
    pass


class InSlack(SeesReactions):
    reaction_method = "reactions.add"

    def quote(self, text):
        return self.fake.message(
            self.peer, text, thread=self.sent[-1]["ts"], parent_user_id=slack.BOT
        )

    def quote_own(self, message, text):
        root = message["event"]["ts"]
        return self.fake.message(self.peer, text, thread=root, parent_user_id=self.peer)

    def forward(self, text):
        shared = {"is_share": True, "author_name": "Bo", "text": text}
        return self.fake.message(self.peer, attachments=[shared])

    def react(self, emoji):
        return self.fake.reaction(self.peer, self.sent[-1]["ts"], short_name(emoji))

    def unreact(self, reaction):
        name = reaction["event"]["reaction"]
        return self.fake.reaction(self.peer, self.sent[-1]["ts"], name, removed=True)

    def reactions(self):
        return list(map(as_emoji, super().reactions()))


class SlackEvents(InSlack, cases.SlackEvents):
    pass


class SlackSocket(InSlack, cases.SlackSocket):
    pass


class Discord(SeesReactions, cases.Discord):
    reaction_method = "PUT channels/_/messages/_/reactions/_/@me"

    def quote(self, text):
        ours = self.fake.echo(self.peer, self.texts()[-1])[1] | {"id": self.sent[-1]["id"]}
        return self.fake.message(self.peer, text, type=19, referenced_message=ours)

    def quote_own(self, message, text):
        return self.fake.message(self.peer, text, type=19, referenced_message=message[1])

    def forward(self, text):
        return self.fake.message(self.peer, message_snapshots=[{"message": {"content": text}}])

    def react(self, emoji):
        return self.fake.reaction(self.peer, self.sent[-1]["id"], emoji)

    def unreact(self, reaction):
        emoji = reaction[1]["emoji"]["name"]
        return self.fake.reaction(self.peer, self.sent[-1]["id"], emoji, removed=True)


class WhatsApp(SeesReactions, cases.WhatsApp):
    reaction_method = "reaction"

    def quote(self, text):
        context = {"from": whatsapp.NUMBER[1:], "id": self.sent[-1]["id"]}
        return self.fake.message(self.peer, text, context=context)

    def quote_own(self, message, text):
        context = {"from": self.peer[1:], "id": whatsapp.item(message)["id"]}
        return self.fake.message(self.peer, text, context=context)

    def forward(self, text):
        return self.fake.message(self.peer, text, context={"forwarded": True})

    def react(self, emoji):
        reaction = {"message_id": self.sent[-1]["id"], "emoji": emoji}
        return self.fake.message(self.peer, reaction=reaction)

    def unreact(self, reaction):
        return self.fake.message(self.peer, reaction={"message_id": self.sent[-1]["id"]})


class FacebookMessenger(SeesReactions, cases.FacebookMessenger):
    reaction_method = "react"

    def quote(self, text):
        return self.fake.message(self.peer, text, reply_to={"mid": self.sent[-1]["mid"]})

    def quote_own(self, message, text):
        replied = {"mid": messenger.mid(message), "is_self_reply": True}
        return self.fake.message(self.peer, text, reply_to=replied)

    def react(self, emoji):
        return self.fake.reaction(self.peer, self.sent[-1]["mid"], emoji)

    def unreact(self, reaction):
        return self.react(None)


class Instagram(FacebookMessenger, cases.Instagram):
    pass


class TwilioWhatsApp(cases.TwilioWhatsApp):
    def _about(self, sid, author, text, **fields):
        about = {"OriginalRepliedMessageSid": sid, "OriginalRepliedMessageSender": author}
        return self.fake.message(self.peer, text, **about, **fields)

    def quote(self, text, **fields):
        return self._about(self.sent[-1]["sid"], f"whatsapp:{twilio.NUMBER}", text, **fields)

    def quote_own(self, message, text):
        return self._about(message["MessageSid"], message["From"], text)

    def forward(self, text):
        return self.fake.message(self.peer, text, FrequentlyForwarded="true")

    def react(self, emoji):
        return self.quote(emoji, MessageType="reaction")


class MatrixCase(served_cases.MatrixCase):
    def quote(self, text):
        return _Act(lambda: self.sam.say(self.peer, text, reply_to=self.sent[-1]["event_id"]))

    def quote_own(self, message, text):
        return _Act(lambda: self.sam.say(self.peer, text, reply_to=message.event_id))

    def react(self, emoji):
        return _Act(lambda: self.sam.react(self.peer, self.sent[-1]["event_id"], emoji))

    def unreact(self, reaction):
        return self.retract(reaction)

    def reactions(self):
        return self.fake.reactions

    def refuse_reaction(self):
        self.fake.refuse(403, text="m.annotation")


class EmailCase(served_cases.EmailCase):
    def quote(self, text):
        return self.message(text)

    def forward(self, text):
        return self.message(f"---------- Forwarded message ---------\n{text}")

    def react(self, emoji):
        mail, data = self.message(emoji), json.dumps({"version": 1, "emoji": emoji})
        mail.add_alternative(data, subtype="vnd.google.email-reaction+json")
        return mail
