"""A Bot API on loopback that refuses what Telegram refuses, and builders for its updates.

async with FakeTelegram() as telegram:
    route = {"agent": "echo", "channel": telegram.config()}
    await http.post("/hooks/support", json=telegram.message(7, "hi"), headers=HEADERS)
    assert await telegram.wait_for_texts(7, 1) == ["hi"]
"""

import asyncio
import itertools
import json
import re
import time
from collections import defaultdict
from contextlib import suppress

from aiohttp import web
from telegram.constants import ReactionEmoji

from tests.support.scripting import Refusal, ScriptedServer, can_fetch, units

TOKEN = "123456:TEST-token_violet"
SECRET = "s3cret"
HEADERS = {"x-telegram-bot-api-secret-token": SECRET}
BOT = {"id": 123456, "is_bot": True, "first_name": "Desk", "username": "Desk_bot"}
HIDDEN_ORIGIN = {"type": "hidden_user", "date": 1, "sender_user_name": "Bo"}

_UPLOADS = {f"send{kind.title()}": kind for kind in ("photo", "document", "voice", "audio")}
_UPLOADS |= {"sendVideo": "video", "sendAnimation": "animation"}
_JSON_FIELDS = {"chat_id", "message_thread_id", "draft_id", "offset", "timeout", "entities"}
_JSON_FIELDS |= {"reply_markup", "reply_parameters", "allowed_updates", "max_connections"}
_JSON_FIELDS |= {"direct_messages_topic_id"}
_EDITABLE = ("text", "entities", "reply_markup")
_ENTITIES = {"bold", "italic", "strikethrough", "code", "pre", "text_link", "blockquote"}


class FakeTelegram(ScriptedServer):
    """`sent[chat]` has each accepted message as it now stands, and `calls` every call made."""

    send_method = "sendMessage"

    def __init__(self):
        super().__init__()
        self.sent = defaultdict(list)
        self.ours = defaultdict(list)
        self.reactions = defaultdict(list)
        self._numbered = set()
        self.webhook = {}
        self.files = {}
        self.migrated = {}
        self.direct_chats = set()
        self.pending = []
        self.update_ids = itertools.count(1000)
        self._message_ids = itertools.count(1)
        self._shown = {}
        self._poller = None
        self._arrived = asyncio.Event()

    async def __aexit__(self, *_):
        self._arrived.set()
        await super().__aexit__()

    def config(self, *, polling=False):
        """A route's channel table."""
        table = {"kind": "telegram", "token": TOKEN, "api_url": self.url}
        return table if polling else table | {"webhook_secret": SECRET}

    def texts(self, chat):
        return [fields["text"] for fields in self.sent[chat] if "text" in fields]

    def refuse(self, status=403, description="Error", *, retry_after=None, **when):
        parameters = {"retry_after": retry_after} if retry_after else {}
        self.answer_with(lambda: _failure(status, description, **parameters), **when)

    def rate_limit(self, retry_after, **when):
        self.refuse(429, "Too Many Requests", retry_after=retry_after, **when)

    # Updates

    def message(self, chat, text=None, *, user=None, topic=None, **fields):
        """An update with a new message. A negative `chat` is a group."""
        message = {
            "message_id": next(self._message_ids),
            "date": int(time.time()),
            "chat": _chat(chat),
            "from": _user(user or abs(chat)),
        }
        self._numbered.add((chat, message["message_id"]))
        if text is not None:
            message |= _written("text", "entities", text)
        if "caption" in fields:
            message |= _written("caption", "caption_entities", fields["caption"])
        if topic:
            message |= {"message_thread_id": topic, "is_topic_message": True}
        return {"update_id": next(self.update_ids), "message": message | fields}

    def to_channel(self, chat, user, text=None, **fields):
        """A subscriber's message in a channel's direct messages."""
        self.direct_chats.add(chat)
        topic = {"topic_id": user, "user": _user(user)}
        update = self.message(chat, text, user=user, direct_messages_topic=topic, **fields)
        update["message"]["chat"]["is_direct_messages"] = True
        return update

    def edit(self, update, text):
        message = {key: value for key, value in update["message"].items() if key != "entities"}
        message |= _written("text", "entities", text) | {"edit_date": int(time.time())}
        return {"update_id": next(self.update_ids), "edited_message": message}

    def press(self, chat, data, *, user=None, topic=None, label="Yes"):
        message = self.message(chat, "Which?", topic=topic)["message"] | {"from": BOT}
        message["reply_markup"] = {"inline_keyboard": [[{"text": label, "callback_data": data}]]}
        number = next(self.update_ids)
        query = {"id": str(number), "from": _user(user or abs(chat)), "chat_instance": "1"}
        return {"update_id": number, "callback_query": query | {"message": message, "data": data}}

    def reaction(self, chat, message, *emoji, user=None):
        """All that the user now has on a message, such as one of `ours[chat]`."""
        change = {"chat": _chat(chat), "message_id": message["message_id"], "old_reaction": []}
        change |= {"user": _user(user or abs(chat)), "date": int(time.time())}
        change["new_reaction"] = [{"type": "emoji", "emoji": each} for each in emoji]
        return {"update_id": next(self.update_ids), "message_reaction": change}

    def file(self, data, **fields):
        """Hold a file for getFile, and describe it as a message's `document` or `voice` would."""
        file_id = f"file{len(self.files)}"
        self.files[file_id] = data
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(data)} | fields

    def photo(self, chat, data, **fields):
        sizes = [self.file(b"small", width=90, height=90), self.file(data, width=800, height=800)]
        return self.message(chat, photo=sizes, **fields)

    def request(self, update, *, secret=SECRET):
        """A webhook's body and headers."""
        headers = dict.fromkeys(HEADERS, secret) | {"content-type": "application/json"}
        return json.dumps(update).encode(), headers

    def push(self, *updates):
        """Queue updates for getUpdates."""
        self.pending += updates
        self._arrived.set()

    # The server

    def _add_routes(self, router):
        router.add_route("*", "/bot{token}/{method}", self._serve)
        router.add_get("/file/bot{token}/files/{id}", self._serve_file)

    async def _serve(self, request):
        method, fields = request.match_info["method"], await _fields(request)

        async def answer():
            _require(request.match_info["token"] == TOKEN, "Unauthorized", 401)
            return web.json_response({"ok": True, "result": await self._answer(method, fields)})

        chat, text = fields.get("chat_id"), fields.get("text", "")
        return await self._respond(request, method, fields, answer, chat=chat, text=text)

    async def _serve_file(self, request):
        if request.match_info["token"] != TOKEN:
            raise web.HTTPNotFound
        return web.Response(body=self.files[request.match_info["id"]])

    async def _answer(self, method, fields):
        match method:
            case "getMe":
                return BOT
            case "getUpdates":
                return await self._get_updates(fields)
            case "getFile":
                return self._get_file(fields["file_id"])
            case "getWebhookInfo":
                blank = {"url": "", "has_custom_certificate": False, "pending_update_count": 0}
                return blank | {k: v for k, v in self.webhook.items() if k != "secret_token"}
            case "setWebhook":
                secure = fields["url"].startswith("https://")
                _require(secure, "bad webhook: An HTTPS URL must be provided for webhook")
                self.webhook = fields
            case "deleteWebhook":
                self.webhook = {}
            case "answerCallbackQuery":
                _require(fields.get("callback_query_id"), "query ID is invalid")
            case "setMessageReaction":
                chat, signs = fields["chat_id"], fields["reaction"]
                _require(
                    (chat, fields["message_id"]) in self._numbered, "message to react not found"
                )
                _require(len(signs) == 1, "REACTIONS_TOO_MANY")
                _require(
                    signs[0]["emoji"] in [each.replace("\ufe0f", "") for each in ReactionEmoji],
                    "REACTION_INVALID",
                )
                self.reactions[chat].append(signs[0]["emoji"])
            case "sendChatAction":
                _require(fields["chat_id"] not in self.direct_chats, "chat is not supported")
                self._check_chat(fields)
            case "sendMessageDraft":
                _require(fields["chat_id"] > 0 and fields["draft_id"], "TEXTDRAFT_PEER_INVALID")
                _check_text(fields)
            case "editMessageText" | "deleteMessage":
                self._change(method, fields)
            case _:
                return self._send(method, fields)
        return True

    def _send(self, method, fields):
        _require(method == "sendMessage" or method in _UPLOADS, "Not Found", 404)
        self._check_chat(fields)
        direct = fields["chat_id"] in self.direct_chats
        _require(direct == ("direct_messages_topic_id" in fields), "topic must be specified")
        if isinstance(fields.get("photo"), str):
            _require(can_fetch(fields["photo"]), "failed to get HTTP URL content")
            _require(units(fields["caption"]) <= 1024, "message caption is too long")
            _check_text({"text": fields["caption"], "entities": fields.get("caption_entities", ())})
        elif kind := _UPLOADS.get(method):
            size = len(fields[kind]["data"])
            _require(size, "file must be non-empty")
            _require(kind != "photo" or size <= 10 * 2**20, "file is too big for a photo")
        else:
            _check_text(fields)
        _check_keyboard(fields)
        message = self.message(fields["chat_id"], fields.get("text"))["message"] | {"from": BOT}
        self._shown[fields["chat_id"], message["message_id"]] = shown = dict(fields)
        self.sent[fields["chat_id"]].append(shown)
        self.ours[fields["chat_id"]].append(message)
        return message

    def _change(self, method, fields):
        self._check_chat(fields)
        chat, key = fields["chat_id"], (fields["chat_id"], fields["message_id"])
        _require(key in self._shown, "message to edit not found")
        shown = self._shown[key]
        if method == "deleteMessage":
            self.sent[chat] = [each for each in self.sent[chat] if each is not shown]
            del self._shown[key]
            return
        _check_text(fields)
        _check_keyboard(fields)
        changed = any(shown.get(name) != fields.get(name) for name in _EDITABLE)
        _require(changed, "message is not modified: specified new message content is the same")
        for name in _EDITABLE:
            shown.pop(name, None)
        shown.update({name: fields[name] for name in _EDITABLE if name in fields})

    def _check_chat(self, fields):
        _require(isinstance(fields.get("chat_id"), int), "chat not found")
        if new := self.migrated.get(fields["chat_id"]):
            upgraded = "Bad Request: group chat was upgraded to a supergroup chat"
            raise Refusal(_failure(400, upgraded, migrate_to_chat_id=new))
        _require(fields.get("message_thread_id") != 1, "message thread not found")

    def _get_file(self, file_id):
        _require(file_id in self.files, "invalid file_id")
        _require(len(self.files[file_id]) <= 20 * 2**20, "file is too big")
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": f"files/{file_id}"}

    async def _get_updates(self, fields):
        active = "Conflict: can't use getUpdates method while webhook is active"
        _require(not self.webhook, active, 409)
        self.pending = [u for u in self.pending if u["update_id"] >= fields.get("offset", 0)]
        self._arrived.set()
        self._arrived = self._poller = arrived = asyncio.Event()
        if not self.pending:
            with suppress(TimeoutError):
                await asyncio.wait_for(arrived.wait(), min(fields.get("timeout", 0), 1))
        _require(self._poller is arrived, "Conflict: terminated by other getUpdates request", 409)
        wanted = fields.get("allowed_updates", ())
        return [u for u in self.pending if "message_reaction" not in u.keys() - wanted][:100]


async def _fields(request):
    if request.content_type == "application/json":
        return await request.json()
    fields = {}
    for key, value in (await request.post()).items():
        if isinstance(value, web.FileField):
            with value.file:
                fields[key] = {"name": value.filename, "data": value.file.read()}
        else:
            fields[key] = json.loads(value) if key in _JSON_FIELDS else value
    return fields


def _failure(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    if parameters:
        body["parameters"] = parameters
    wait = parameters.get("retry_after")
    return web.json_response(
        body, status=status, headers={"Retry-After": str(wait)} if wait else {}
    )


def _require(condition, description, status=400):
    if not condition:
        prefix = "Bad Request: " if status == 400 else ""
        raise Refusal(_failure(status, prefix + description))


def _check_text(fields):
    text = fields.get("text", "")
    _require(text.strip(), "message text is empty")
    _require(units(text) <= 4096, "message is too long")
    edges = {0, *itertools.accumulate(map(units, text))} if "entities" in fields else ()
    for entity in fields.get("entities", ()):
        start, end = entity["offset"], entity["offset"] + entity["length"]
        valid = entity["type"] in _ENTITIES and start < end and start in edges and end in edges
        _require(valid, "can't parse entities")
        if url := entity.get("url"):
            valid = re.match(r"(?i)https?://[^/\s]+\.", url)
            _require(valid, f"entity URL '{url}' is invalid: Wrong HTTP URL")


def _check_keyboard(fields):
    rows = fields.get("reply_markup", {}).get("inline_keyboard", ())
    _require(sum(map(len, rows)) <= 100 and all(len(r) <= 8 for r in rows), "REPLY_MARKUP_TOO_LONG")
    for key in (key for row in rows for key in row):
        _require(key["text"] and len(key) == 2, "can't parse inline keyboard button")
        if url := key.get("url"):
            valid = re.match(r"https?://[^/\s]+\.", url)
            _require(valid, f"inline keyboard button URL '{url}' is invalid: Wrong HTTP URL")
        else:
            _require(1 <= len(key["callback_data"].encode()) <= 64, "BUTTON_DATA_INVALID")


def _written(field, entities_field, text):
    entities = [
        {
            "type": "mention" if found[0].startswith("@") else "bot_command",
            "offset": units(text[: found.start()]),
            "length": len(found[0]),
        }
        for found in re.finditer(r"(?<!\S)(?:/\w+(?:@\w+)?|@\w+)", text, re.ASCII)
    ]
    return {field: text, entities_field: entities} if entities else {field: text}


def _chat(chat):
    if chat > 0:
        return {"id": chat, "type": "private", "first_name": "Sam"}
    return {"id": chat, "type": "supergroup", "title": "Team"}


def _user(user):
    return {"id": user, "is_bot": False, "first_name": "Sam", "language_code": "en"}
