"""A team's chat on each fake, behind the same few calls."""

from tests.gateway.driving import record, until
from tests.support import google_chat
from tests.support.scripting import eventually
from tests.support.telegram import BOT


class Chat:
    """Its route lets nobody in and ignores groups. `maria` and `jon` are its approvers."""

    live_markup = "<"

    def __init__(self, fake):
        self.fake, self.gateway = fake, None

    def tables(self, **office):
        approvers = [self.maria, self.jon]
        team = {"route": "office", "address": self.address, "approvers": approvers}
        closed = {"channel": self.fake.config(), "allow": [], "groups": "off"}
        return {"route": {"team": team}, "routes": {"office": closed | office}}

    @property
    def messages(self):
        return self.fake.sent[self.address]

    @property
    def texts(self):
        return self.fake.texts(self.address)

    async def shows(self, words):
        """The place of the last message that has these words, once there is one."""
        return (await eventually(lambda: [n for n, t in enumerate(self.texts) if words in t]))[-1]

    async def posted(self, paused):
        """The message of a paused record's question, once the gateway knows that it was sent."""
        place = await self.shows(f"Question {paused.question.id}")
        await self.drained()
        return self.messages[place]

    async def drained(self):
        async def look():
            routes = (await self.gateway.call("GET", "/api/status")).json["routes"]
            return not any(route["unsent"]["count"] for route in routes)

        await until(look)

    async def outcome(self, paused):
        """The record, once its turn has gone past this question."""

        async def look():
            found = await record(self.gateway, paused.message_id)
            asking = found["question"] and found["question"]["id"]
            return found["status"] != "accepted" and asking != paused.question.id and found

        return await until(look)

    async def deliver(self, payload):
        body, headers = self.fake.request(payload)
        answer = await self.gateway.call("POST", "/hooks/office", data=body, headers=headers)
        assert answer.status == 200, answer.body
        return payload

    async def press(self, user, value):
        return await self.deliver(self.fake.press(self.address, value, user=user))

    async def write(self, user, text):
        return await self.deliver(self.fake.message(self.address, text, user=user))

    async def talk(self, user, text):
        """To the others in the chat."""
        await self.write(user, text)


class SlackChat(Chat):
    address, maria, jon, intern = "C0TEAM", "U0MARIA", "U0JON", "U0INTERN"

    def buttons(self, message):
        rows = [block["elements"] for block in message.get("blocks", ()) if "elements" in block]
        return {button["text"]["text"]: button["value"] for row in rows for button in row}

    async def reply(self, user, message, text):
        under = {"thread": message["ts"], "parent_user_id": "U0BOT"}
        await self.deliver(self.fake.message(self.address, text, user=user, **under))


class TelegramChat(Chat):
    address, maria, jon, intern = -100200, 501, 502, 666

    def buttons(self, message):
        rows = message.get("reply_markup", {}).get("inline_keyboard", ())
        return {button["text"]: button["callback_data"] for row in rows for button in row}

    async def reply(self, user, message, text):
        [number] = [n for (_, n), shown in self.fake._shown.items() if shown is message]
        ours = self.fake.message(self.address, message["text"])["message"]
        ours |= {"message_id": number, "from": BOT}
        await self.deliver(self.fake.message(self.address, text, user=user, reply_to_message=ours))


class GoogleSpace(Chat):
    address, maria, jon, intern = "spaces/TeamAAA", "users/501", "users/502", "users/666"
    live_markup = r"<(users/|https?:)"

    def __init__(self, fake):
        super().__init__(fake)
        fake.space(self.address)

    async def talk(self, user, text):
        """Chat tells an app nothing of it."""
        self.fake.message(self.address, text, user=user, mention=False)

    def buttons(self, message):
        found = map(google_chat.parameters_of, google_chat.buttons(message))
        return {each["label"]: each["token"] for each in found}

    async def reply(self, user, message, text):
        thread = message["thread"]["name"]
        await self.deliver(self.fake.message(self.address, text, user=user, thread=thread))


class SmsChat(Chat):
    address = maria = "+14155550111"
    jon, intern = "+14155550122", "+14155550166"

    async def write(self, user, text):
        return await self.deliver(self.fake.message(user, text))
