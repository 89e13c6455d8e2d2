"""Meta's Cloud API on loopback, refusing what it refuses, and builders for its webhooks.

async with FakeWhatsApp() as whatsapp:
    route = {"agent": "echo", "channel": whatsapp.config()}
    body, headers = whatsapp.request(whatsapp.message("+14155550107", "hi"))
    await http.post("/hooks/support", data=body, headers=headers)
    assert await whatsapp.wait_for_texts("+14155550107", 1) == ["hi"]

A chat is a number in E.164, the user id of someone who shows no number, or a group's id.
"""

import itertools
import json
import re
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
from tests.support.scripting import can_fetch, units

PHONE_NUMBER_ID = "106540352242922"
ACCOUNT_ID = "102290129340398"
NUMBER = "+14155550100"
TEMPLATE = {"name": "follow_up", "language": "en_US"}

_TEMPLATES = {
    ("follow_up", "en_US"): "A reply from our desk: {}. Write back to go on.",
    ("order_update", "en_US"): "About order {}: {}. Thank you.",
    ("order_update", "de"): "Zu Bestellung {order}: {news}. Danke.",
    ("hello_world", "en_US"): "Hello!",
}
_UPLOAD_MB = {"image/jpeg": 5, "image/png": 5, "video/mp4": 16, "audio/ogg": 16, "audio/mpeg": 16}
_UPLOAD_MB |= {"text/plain": 100, "application/pdf": 100}


def user_id(number):
    """The business-scoped id of a number's owner."""
    return f"US.9{number[1:]}"


class FakeWhatsApp(FakeGraph):
    """`sent[chat]` has each accepted message, with its `id`. A free-form message to one of
    `closed_windows` is accepted and never shown, as Meta does, and is kept in `undelivered`.
    With `test_recipients` it is a test number, which writes to those spellings alone."""

    def __init__(self):
        super().__init__()
        self.sent = defaultdict(list)
        self.closed_windows = set()
        self.undelivered = []
        self.reactions = defaultdict(list)
        self.media = {}
        self.callback_url = "https://bridge.example/hooks/support"
        self.subscribed = True
        self.test_recipients = None
        self._numbers = itertools.count(1)

    def config(self):
        """A route's channel table."""
        secrets = {"token": TOKEN, "app_secret": SECRET, "verify_token": VERIFY_TOKEN}
        place = {"phone_number_id": PHONE_NUMBER_ID, "api_url": f"{self.url}/v26.0"}
        return {"kind": "whatsapp"} | place | secrets

    def texts(self, chat):
        return [text for fields in self.sent[chat] if (text := _text(fields))]

    def refuse(self, code=131026, *, status=400, **when):
        self.answer_with(lambda: failure(code, status), **when)

    def rate_limit(self, retry_after=None, **when):
        headers = {"Retry-After": str(retry_after)} if retry_after else {}
        self.answer_with(lambda: failure(130429, 400, headers), **when)

    # Payloads

    def message(self, chat, text=None, *, user=None, group=None, name="Sam", age_s=0, **content):
        """A notification. `content` is one field named for its type: image={...}."""
        number = chat[1:] if chat.startswith("+") else None
        user = user or (user_id(chat) if number else chat)
        content = content if text is None else {"text": {"body": text}} | content
        message = {
            "id": f"wamid.in{next(self._numbers)}",
            "timestamp": str(int(time.time() - age_s)),
            "from_user_id": user,
            "type": next(iter(content)),
        }
        contact = {"user_id": user, "profile": {"name": name}}
        if number:
            message["from"] = contact["wa_id"] = number
        if group:
            message["group_id"] = group
        return _notification(contacts=[contact], messages=[message | content])

    def echo(self, chat, text):
        """What the business typed in its own app."""
        echo = item(self.message(NUMBER, text)) | {"to": chat[1:]}
        return _notification("smb_message_echoes", message_echoes=[echo])

    def edit(self, payload, text):
        new = {"type": "text", "text": {"body": text}}
        return self._about(payload, "edit", message=new)

    def deletion(self, payload):
        return self._about(payload, "revoke")

    def press(self, chat, value, *, kind="button_reply", label="Yes"):
        picked = {"type": kind, kind: {"id": value, "title": label}}
        return self.message(chat, interactive=picked, context={"from": NUMBER[1:], "id": "wamid.0"})

    def status(self, chat, message_id, status, code=None):
        fields = {"id": message_id, "status": status, "timestamp": str(int(time.time()))}
        fields |= {"recipient_id": chat[1:], "recipient_user_id": user_id(chat)}
        if code:
            fields["errors"] = [{"code": code, "title": "Failed", "message": f"Not sent to {chat}"}]
        contact = {"wa_id": chat[1:], "user_id": user_id(chat), "profile": {"name": "Sam"}}
        return _notification(contacts=[contact], statuses=[fields])

    def file(self, data, mime_type="image/jpeg", *, url=None, **fields):
        """Hold a file, and describe it as a message's `image` or `document` would."""
        media_id = str(next(self._numbers))
        url = url or f"{self.url}/attachments/{media_id}"
        self.media[media_id] = {"data": data, "type": mime_type, "url": url}
        return {"id": media_id, "mime_type": mime_type, "sha256": "0"} | fields

    def _about(self, payload, kind, **fields):
        old = item(payload)
        chat = f"+{old['from']}" if "from" in old else old["from_user_id"]
        return self.message(chat, **{kind: {"original_message_id": old["id"]} | fields})

    # The server

    def _add_routes(self, router):
        router.add_get("/attachments/{id}", self._serve_file)
        router.add_route("*", "/v26.0/{node}", self._serve)
        router.add_route("*", "/v26.0/{node}/{edge}", self._serve)

    async def _serve_file(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise web.HTTPUnauthorized
        return web.Response(body=self.media[request.match_info["id"]]["data"])

    async def _serve(self, request):
        node, edge = request.match_info["node"], request.match_info.get("edge", "node")
        fields = await request.json() if edge == "messages" else dict(await request.post())
        if upload := fields.get("file"):
            with upload.file:
                fields["file"] = {"data": upload.file.read(), "type": upload.content_type}
        method = "typing" if "typing_indicator" in fields else edge
        method = "reaction" if "reaction" in fields else method

        async def answer():
            require(request.headers.get("Authorization") == f"Bearer {TOKEN}", 190, 401)
            if request.method == "GET":
                return web.json_response(self._get(node, edge, request.query))
            require(node == PHONE_NUMBER_ID and fields.get("messaging_product") == "whatsapp")
            act = {"messages": self._send, "media": self._upload, "typing": self._show_typing}
            return web.json_response((act | {"reaction": self._react})[method](fields))

        chat = fields.get("to") or fields.get("recipient")
        return await self._respond(request, method, fields, answer, chat=chat, text=_text(fields))

    def _get(self, node, edge, query):
        self._check_proof(query)
        if node == "app":
            return {"id": APP_ID}
        if node in self.media:
            media = self.media[node]
            described = {"mime_type": media["type"], "sha256": "0", "file_size": len(media["data"])}
            return {"id": node, "url": media["url"]} | described
        if node == PHONE_NUMBER_ID:
            callbacks = {"application": self.callback_url}
            health = {"entities": [{"entity_type": "WABA", "id": ACCOUNT_ID}]}
            known = {"status": "CONNECTED", "webhook_configuration": callbacks}
            known["health_status"] = health
            return {"id": node} | {name: known[name] for name in query["fields"].split(",")}
        require(node == ACCOUNT_ID)
        if edge == "subscribed_apps":
            apps = ["2202427980234937", *[APP_ID] * self.subscribed]
            return {"data": [{"whatsapp_business_api_data": {"id": app}} for app in apps]}
        return {"data": [TEMPLATE | {"status": "APPROVED"}]}

    def _show_typing(self, fields):
        require(fields["status"] == "read" and fields["message_id"].startswith("wamid.in"))
        return {"success": True}

    def _react(self, fields):
        reaction = fields["reaction"]
        require(fields["type"] == "reaction" and not reaction["emoji"].isascii())
        require(reaction["message_id"].startswith("wamid.in"), 131009)
        self.reactions[fields.get("to") or fields["recipient"]].append(reaction["emoji"])
        return {"messages": [{"id": f"wamid.out{next(self._numbers)}"}]}

    def _upload(self, fields):
        data, media_type = fields["file"]["data"], fields["file"]["type"]
        require(0 < len(data) <= _UPLOAD_MB.get(media_type, 0) * 2**20)
        return {"id": self.file(data, media_type)["id"]}

    def _send(self, fields):
        kind, group = fields["type"], fields.get("recipient_type") == "group"
        if "to" in fields:
            # Meta takes a number with no +, and may then deliver it in the wrong country.
            require(group or re.fullmatch(r"\+\d{7,15}", fields["to"]), 131009)
            require(fields["to"] in (self.test_recipients or [fields["to"]]), 131030)
        else:
            require(re.fullmatch(r"[A-Z]{2}\.\w+", fields.get("recipient", "")), 131009)
        if kind == "text":
            require(fits(fields["text"]["body"], 4096))
        elif kind == "interactive":
            require(not group, 131051)
            _check_question(fields["interactive"])
        elif kind == "template":
            _check_template(fields["template"])
        elif "link" in fields[kind]:
            require(units(fields[kind].get("caption", "")) <= 1024)
        else:
            media = self.media.get(fields[kind]["id"], {"type": ""})
            require(media["type"].startswith(kind) or (kind == "document" and media["type"]))
            require(kind == "document" or "filename" not in fields[kind])
        chat = fields.get("to") or fields["recipient"]
        message = fields | {"id": f"wamid.out{next(self._numbers)}"}
        lost = chat in self.closed_windows and kind != "template"
        # Meta fetches an image only after it has answered.
        lost |= not all(map(can_fetch, re.findall(r'"link": "([^"]+)', json.dumps(fields))))
        (self.undelivered if lost else self.sent[chat]).append(message)
        contact = {"input": chat, "wa_id" if "to" in fields else "user_id": chat.lstrip("+")}
        return {"contacts": [contact], "messages": [{"id": message["id"]}]}


def value(payload):
    return payload["entry"][0]["changes"][0]["value"]


def item(payload):
    """A notification's first message."""
    return value(payload)["messages"][0]


def _notification(field="messages", **lists):
    metadata = {"display_phone_number": NUMBER[1:], "phone_number_id": PHONE_NUMBER_ID}
    changed = {"messaging_product": "whatsapp", "metadata": metadata} | lists
    entry = {"id": ACCOUNT_ID, "changes": [{"field": field, "value": changed}]}
    return {"object": "whatsapp_business_account", "entry": [entry]}


def _text(fields):
    match fields:
        case {"text": {"body": text}} | {"interactive": {"body": {"text": text}}}:
            return text
        case {"template": {"components": [{"parameters": [{"text": text}]}]}}:
            return text
    return ""


def _check_question(question):
    action, header = question["action"], question.get("header", {"type": "text", "text": "-"})
    require(question.keys() <= {"type", "header", "body", "footer", "action"})
    require(question["type"] in ("button", "list", "cta_url", "carousel"))
    require(header["type"] in ("text", "image", "video", "document") and header["type"] in header)
    # Meta's pages allow a list's body 4,096 characters, and its schema no body more than this.
    require(fits(question["body"]["text"], 1024), 131009)
    for line in (header, question.get("footer", {})):
        require(fits(line.get("text", "-"), 60), 131009)
    if question["type"] in ("cta_url", "carousel"):
        return _check_link(action) if "parameters" in action else _check_carousel(action["cards"])
    if question["type"] == "button":
        require(all(each["type"] == "reply" for each in action["buttons"]))
        options, most, title, value = [each["reply"] for each in action["buttons"]], 3, 20, 256
    else:
        sections = action["sections"]
        require(fits(action["button"], 20) and header["type"] == "text", 131009)
        require(len(sections) == 1 or all(fits(s.get("title", ""), 24) for s in sections), 131009)
        options = [row for section in sections for row in section["rows"]]
        most, title, value = 10, 24, 200
    require(0 < len(options) <= most, 131009)
    for unique in ("id", "title"):
        require(len({option[unique] for option in options}) == len(options), 131009)
    for option in options:
        require(fits(option["title"], title) and fits(option["id"], value), 131009)
        require(units(option.get("description", "")) <= 72, 131009)
    return None


def _check_link(action):
    link = action["parameters"]
    require(fits(link["display_text"], 20) and link["url"].startswith("http"), 131009)


def _check_carousel(cards):
    shapes = {len(card["action"].get("buttons", ())) for card in cards}
    require(2 <= len(cards) <= 10 and len(shapes) == 1 and max(shapes) <= 2, 131009)
    for number, card in enumerate(cards):
        body = card["body"]["text"]
        require(card["card_index"] == number and card["header"]["image"]["link"], 131009)
        require(fits(body, 160) and body.count("\n") <= 2, 131009)
        if "parameters" in card["action"]:
            _check_link(card["action"])
        for button in card["action"].get("buttons", ()):
            require(fits(button["quick_reply"]["title"], 20), 131009)


def _check_template(template):
    words = _TEMPLATES.get((template["name"], template["language"]["code"]))
    require(words, 132001, 404)
    parameters = [each for part in template.get("components", ()) for each in part["parameters"]]
    names = re.findall(r"{(\w*)}", words)
    require(len(parameters) == len(names), 132000)
    named = {each.get("parameter_name"): each["text"] for each in parameters}
    require(not any(names) or named.keys() == set(names))
    texts = [each["text"] for each in parameters]
    require(all(texts), 131008)
    require(not re.search(r"[\n\t]| {5}", "|".join(texts)), 132018)
    require(units(re.sub(r"{\w*}", "", words) + "".join(texts)) <= 1024, 132005)
