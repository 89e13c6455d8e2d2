"""Messenger's and Instagram's Send API on loopback, refusing what Meta documents that it refuses,
and builders for their webhooks. A chat is a person's id."""

import itertools
import json
import time
from collections import defaultdict

from aiohttp import web

from tests.support.meta import (
    APP_ID,
    SECRET,
    TOKEN,
    VERIFY_TOKEN,
    FakeGraph,
    failure,
    fits,
    require,
)
from tests.support.scripting import can_fetch

ACCOUNT_ID = "17841400008460056"
DAY_S = 24 * 3600


class FakeMessenger(FakeGraph):
    """`sent[chat]` has each accepted message, with its `mid`. `silent_s[chat]` is how long ago
    that person last wrote."""

    kind, webhook_object, closed_subcode = "messenger", "page", 2018278
    optional = frozenset({"quick_replies", "metadata"})
    profile = (("first_name", "Sam"), ("last_name", "Lee"))

    def __init__(self):
        super().__init__()
        self.sent, self.reactions = defaultdict(list), defaultdict(list)
        self.silent_s, self.media = {}, {}
        self.human_agent = True
        self.callback_url = "https://bridge.example/hooks/support"
        self.subscribed = ["messages", "messaging_postbacks"]
        self.app_fields = ["messages", "messaging_postbacks"]
        self.tokens, self.expires_at, self.active = [TOKEN], 0, True
        self._numbers = itertools.count(1)
        self._now_ms = int(time.time() * 1000)

    def config(self):
        """A route's channel table."""
        secrets = {"token": TOKEN, "app_secret": SECRET, "verify_token": VERIFY_TOKEN}
        return {
            "kind": self.kind,
            "account_id": ACCOUNT_ID,
            "api_url": f"{self.url}/v26.0",
        } | secrets

    def texts(self, chat):
        return [text for message in self.sent[chat] if (text := _text(message))]

    def refuse(self, code=551, subcode=1545041, *, status=400, **when):
        self.answer_with(lambda: failure(code, status, error_subcode=subcode), **when)

    def rate_limit(self, retry_after=None, **when):
        headers = {"Retry-After": str(retry_after)} if retry_after else {}
        self.answer_with(lambda: failure(613, 400, headers), **when)

    # Payloads

    def event(self, chat, *, to=ACCOUNT_ID, **fields):
        at = self._now_ms = max(self._now_ms + 1, int(time.time() * 1000))
        update = {"sender": {"id": chat}, "recipient": {"id": to}, "timestamp": at} | fields
        entry = {"id": ACCOUNT_ID, "time": at, "messaging": [update]}
        return {"object": self.webhook_object, "entry": [entry]}

    def message(self, chat, text=None, **fields):
        message = {"mid": f"m_in{next(self._numbers)}"} | ({} if text is None else {"text": text})
        return self.event(chat, message=message | fields)

    def attached(self, chat, kind, text=None, **payload):
        return self.message(chat, text, attachments=[{"type": kind, "payload": payload or None}])

    def echo(self, chat, text, **fields):
        """Of what a colleague typed in Meta's inbox, unless `fields` are of a send."""
        message = {"mid": f"m_out{next(self._numbers)}", "text": text, "is_echo": True} | fields
        return self.event(ACCOUNT_ID, to=chat, message=message)

    def edit(self, payload, text, count=1):
        edited = {"mid": mid(payload), "text": text, "num_edit": count}
        return self.event(update(payload)["sender"]["id"], message_edit=edited)

    def deletion(self, payload):
        return self.message(update(payload)["sender"]["id"], mid=mid(payload), is_deleted=True)

    def press(self, chat, value, *, label="Yes"):
        """Of a quick reply, if that is what the value was sent on, and else of a button."""
        replies = (each for sent in self.sent[chat] for each in sent.get("quick_replies", ()))
        if any(each["payload"] == value for each in replies):
            return self.message(chat, label, quick_reply={"payload": value})
        postback = {"mid": f"m_in{next(self._numbers)}", "title": label, "payload": value}
        return self.event(chat, postback=postback)

    def reaction(self, chat, to, emoji=None):
        what = {"action": "react", "reaction": "other", "emoji": emoji} if emoji else {}
        return self.event(chat, reaction={"mid": to, "action": "unreact"} | what)

    def receipt(self, chat, sent):
        return self.event(chat, delivery={"mids": [sent], "watermark": self._now_ms})

    def file(self, data, media_type="image/jpeg", name="a"):
        """Hold a file, and give its link."""
        self.media[number := str(next(self._numbers))] = {"data": data, "type": media_type}
        return f"{self.url}/cdn/{number}/{name}?oh=signed"

    # The server

    def _add_routes(self, router):
        router.add_get("/cdn/{id}/{name}", self._serve_file)
        router.add_route("*", "/v26.0/{node}", self._serve)
        router.add_route("*", "/v26.0/{node}/{edge}", self._serve)

    async def _serve_file(self, request):
        if "Authorization" in request.headers or request.query.get("oh") != "signed":
            raise web.HTTPForbidden
        media = self.media[request.match_info["id"]]
        return web.Response(body=media["data"], content_type=media["type"])

    async def _serve(self, request):
        node, edge = request.match_info["node"], request.match_info.get("edge", "node")
        fields = await request.json() if edge == "messages" else dict(await request.post())
        if upload := fields.get("filedata"):
            with upload.file:
                data = upload.file.read()
            fields["filedata"] = {
                "data": data,
                "type": upload.content_type,
                "name": upload.filename,
            }
        method, chat = fields.get("sender_action", edge), fields.get("recipient", {}).get("id")

        async def answer():
            as_app = edge == "subscriptions" or node == "debug_token"
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            require(token in ([f"{APP_ID}|{SECRET}"] if as_app else self.tokens), 190)
            if request.method == "GET":
                return web.json_response(self._get(node, edge, request.query))
            require(node in ("me", ACCOUNT_ID))
            if edge == "message_attachments":
                return web.json_response(self._upload(fields))
            require(chat.isdigit(), error_subcode=2018001)
            act = self._act if "sender_action" in fields else self._send
            return web.json_response({"recipient_id": chat} | act(chat, fields))

        text = _text(fields["message"]) if method == "messages" else ""
        return await self._respond(request, method, fields, answer, chat=chat, text=text)

    def _get(self, node, edge, query):
        self._check_proof(query)
        if node == "debug_token":
            require(query["input_token"] in self.tokens)
            return {"data": {"profile_id": ACCOUNT_ID, "expires_at": self.expires_at}}
        if edge == "subscribed_apps":
            return {"data": self._apps()}
        if edge == "subscriptions":
            hook = {"object": "page", "callback_url": self.callback_url, "active": self.active}
            return {"data": [hook | {"fields": [{"name": name} for name in self.app_fields]}]}
        known = self._nodes().get(node) or dict(self.profile)
        require(node.isdigit() or node in self._nodes())
        require(set(query["fields"].split(",")) <= known.keys())
        return {name: known[name] for name in query["fields"].split(",")}

    def _nodes(self):
        # The token has no pages_read_engagement, which /me needs.
        return {"app": {"id": APP_ID}}

    def _apps(self):
        other = {"id": "1", "subscribed_fields": ["messages", "messaging_postbacks"]}
        return [other, {"id": APP_ID, "subscribed_fields": self.subscribed}]

    def _act(self, chat, fields):
        require("message" not in fields and fields["sender_action"] in ("typing_on", "react"))
        if fields["sender_action"] == "react":
            require(fields["payload"]["message_id"].startswith("m_in"))
            self.reactions[chat].append(fields["payload"]["reaction"])
        return {}

    def _upload(self, fields):
        file, kind = fields["filedata"], json.loads(fields["message"])["attachment"]["type"]
        require(0 < len(file["data"]) <= 25 * 2**20, error_subcode=2018109)
        require(kind == "file" or file["type"].startswith(kind), error_subcode=2018047)
        self.media[number := str(next(self._numbers))] = file | {"kind": kind}
        return {"attachment_id": number}

    def _send(self, chat, fields):
        message, tag = fields["message"], fields.get("tag")
        require(fields["messaging_type"] == ("MESSAGE_TAG" if tag else "RESPONSE"))
        require(tag in (None, "HUMAN_AGENT"))
        require(self.human_agent or not tag, error_subcode=2018276)
        is_open = self.silent_s.get(chat, 0) < DAY_S * (7 if tag else 1)
        require(is_open, 10, error_subcode=self.closed_subcode)
        require(message.keys() - self.optional in ({"text"}, {"attachment"}))
        if "text" in message:
            require(self._fits_text(message["text"]))
        else:
            self._check_attachment(message["attachment"])
        if "quick_replies" in message:
            self._check_quick_replies(message)
        self.sent[chat].append(message | {"mid": f"m_out{next(self._numbers)}", "tag": tag})
        return {"message_id": self.sent[chat][-1]["mid"]}

    def _fits_text(self, text):
        return fits(text, 2000)

    def _check_quick_replies(self, message):
        require(0 < len(message["quick_replies"]) <= 13)
        for reply in message["quick_replies"]:
            require(reply["content_type"] == "text")
            require(fits(reply["title"], 20) and fits(reply["payload"], 1000))

    def _check_attachment(self, attachment):
        payload = attachment["payload"]
        if "url" in payload:
            require(can_fetch(payload["url"]), error_subcode=2018008)
        elif attachment["type"] != "template":
            require(self.media[payload["attachment_id"]]["kind"] == attachment["type"])
        elif payload["template_type"] == "button":
            require(fits(payload["text"], 640))
            _check_buttons(payload["buttons"])
        else:
            require(payload["template_type"] == "generic" and 0 < len(payload["elements"]) <= 10)
            for element in payload["elements"]:
                require(len(element) > 1 and fits(element["title"], 80))
                require(fits(element.get("subtitle", "-"), 80))
                if "buttons" in element:
                    _check_buttons(element["buttons"])


class FakeInstagram(FakeMessenger):
    kind, webhook_object, closed_subcode = "instagram", "instagram", 2534022
    optional = frozenset({"quick_replies"})
    profile = (("name", None), ("username", "sam.lee"))

    renews = True

    def receipt(self, chat, sent):
        return self.event(chat, read={"mid": sent})

    def _add_routes(self, router):
        super()._add_routes(router)
        router.add_get("/refresh_access_token", self._serve_renewal)

    async def _serve_renewal(self, request):
        if request.query["access_token"] not in self.tokens:
            return failure(190, 400)
        if not self.renews or request.query["grant_type"] != "ig_refresh_token":
            return failure(100, 400)
        self.tokens.append(f"IGAA-violet-{next(self._numbers)}")
        return web.json_response({"access_token": self.tokens[-1], "expires_in": 60 * DAY_S})

    def _nodes(self):
        return {"me": {"id": "9011", "user_id": ACCOUNT_ID}}

    def _apps(self):
        return [{"id": "9012", "subscribed_fields": self.subscribed}] if self.subscribed else []

    def _fits_text(self, text):
        return text.strip() and len(text.encode()) <= 1000

    def _check_quick_replies(self, message):
        require("text" in message)
        super()._check_quick_replies(message)


def update(payload):
    return payload["entry"][0]["messaging"][0]


def mid(payload):
    return update(payload)["message"]["mid"]


def _text(message):
    return message.get("text") or message.get("attachment", {}).get("payload", {}).get("text", "")


def _check_buttons(buttons):
    require(0 < len(buttons) <= 3)
    for button in buttons:
        require(fits(button["title"], 20))
        if button["type"] == "web_url":
            require(button["url"].startswith("http") and "payload" not in button)
        else:
            require(button["type"] == "postback" and fits(button["payload"], 1000))
