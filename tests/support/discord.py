"""Discord's HTTP API and Gateway on loopback, refusing what Discord refuses, and its dispatches.

async with FakeDiscord() as discord:
    route = {"agent": "echo", "channel": discord.config()}
    await discord.wait_for_session()
    await discord.push(discord.message(7, "hi"))
    assert await discord.wait_for_texts(7, 1) == ["hi"]

A chat is a user's id, for their direct messages, or CHANNEL, in the one server.
"""

import json
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import WSMsgType, web

from tests.support import modals
from tests.support.scripting import Refusal, ScriptedServer, units

TOKEN = "MTIzNDU2.violet.TEST-token"
BOT = {"id": "123456", "username": "Desk", "discriminator": "0", "avatar": None, "bot": True}
GUILD, CHANNEL, BOT_ROLE = 900, 901, 950
MESSAGE_CONTENT = 1 << 15

_DIRECT = 10**9
_ROLES = [{"id": str(BOT_ROLE), "name": "Desk", "tags": {"bot_id": BOT["id"]}}]


@dataclass
class _Session:
    intents: int
    log: list = field(default_factory=list)
    socket: object = None


class FakeDiscord(ScriptedServer):
    """`sent[chat]` has each message as it now stands, `calls` every HTTP call, as in
    "POST channels/_/messages", `frames` what clients sent, and `close_codes` how they left."""

    send_method = "POST channels/_/messages"

    def __init__(self):
        super().__init__()
        self.sent = defaultdict(list)
        self.history = defaultdict(dict)
        self.reactions = defaultdict(list)
        self.files = {}
        self.downloads = []
        self.frames = []
        self.close_codes = []
        self.sessions = {}
        self.sessions_left = 1000
        self.heartbeat_ms = 41_250
        self.resets_resumes = False
        self.answers_heartbeats = True
        self.resume_url = None
        self.joined_at = _iso(time.time() - 10**7)
        self.guilds = [{"id": str(GUILD), "name": "Team"}]
        self.app = {"id": BOT["id"], "name": "Desk", "flags": 1 << 19, "owner": _user(1)}
        self.app |= {"description": "", "icon": None, "verify_key": "00"}
        self.app |= {"bot_public": False, "bot_require_code_grant": False}
        self._transports = {}
        self._interactions = set()
        self._last_id = 0
        self.modals = []
        self.whispers = []
        self.triggers = {}
        """When each press of a form's button was made."""

    def config(self):
        """A route's channel table."""
        return {"kind": "discord", "token": TOKEN, "api_url": f"{self.url}/api/v10"}

    @property
    def gateway_url(self):
        return f"{self.url.replace('http', 'ws')}/gateway"

    def texts(self, chat):
        return [fields["content"] for fields in self.sent[chat] if fields.get("content")]

    def heard(self, op):
        return [frame["d"] for frame in self.frames if frame["op"] == op]

    def refuse(self, status=403, code=50007, **when):
        self.answer_with(lambda: _failure(status, code), **when)

    def rate_limit(self, retry_after, *, everywhere=False, **when):
        body = {"message": "You are being rate limited.", "retry_after": retry_after}
        self.answer_with(
            lambda: web.json_response(body | {"global": everywhere}, status=429), **when
        )

    # Dispatches

    def message(self, chat, text="", *, user=None, age_s=0, **fields):
        author = _user(user or (7 if chat == CHANNEL else chat))
        named = dict.fromkeys(re.findall(r"<@!?(\d+)>", text))
        data = {
            "id": self._id(age_s),
            "type": 0,
            "author": author,
            "content": text,
            "timestamp": _iso(time.time() - age_s),
            "edited_timestamp": None,
            "mentions": [BOT if each == BOT["id"] else _user(each) for each in named],
            "mention_roles": re.findall(r"<@&(\d+)>", text),
            "attachments": [],
            "embeds": [],
        } | dict.fromkeys(("tts", "pinned", "mention_everyone"), False)
        member = {"member": _member()} if chat == CHANNEL else {}
        return "MESSAGE_CREATE", data | _place(chat) | member | fields

    def echo(self, chat, text):
        """One of our own messages, coming back."""
        return self.message(chat, text, author=BOT)

    def edit(self, dispatch, text):
        return "MESSAGE_UPDATE", dispatch[1] | {
            "content": text,
            "edited_timestamp": _iso(time.time()),
        }

    def deletion(self, dispatch):
        kept = ("id", "channel_id", "guild_id")
        return "MESSAGE_DELETE", {key: value for key, value in dispatch[1].items() if key in kept}

    def press(self, chat, value, *, user=None, label="Yes"):
        presser = self.message(chat, user=user)[1]["author"]
        who = {"member": _member() | {"user": presser}} if chat == CHANNEL else {"user": presser}
        self._interactions.add(number := self._id())
        data = {
            "id": number,
            "application_id": BOT["id"],
            "type": 3,
            "token": "violet",
            "version": 1,
        }
        data |= {
            "data": {"custom_id": value, "component_type": 2},
            "attachment_size_limit": 10 << 20,
        }
        data |= {"channel": {"id": _place(chat)["channel_id"], "type": 0 if chat == CHANNEL else 1}}
        button = {"type": 2, "style": 2, "label": label, "custom_id": value}
        message = self.echo(chat, "?")[1] | {"components": [{"type": 1, "components": [button]}]}
        return "INTERACTION_CREATE", data | _place(chat) | who | {"message": message}

    def press_form(self, chat, *, user=None):
        """Press the button of the latest form."""
        sent = [m for m in self.sent[chat] if "threadbridge-form" in str(m.get("components"))][-1]
        [button] = sent["components"][0]["components"]
        kind, data = self.press(chat, button["custom_id"], user=user, label=button["label"])
        self.triggers[data["id"]] = time.monotonic()
        return kind, data

    def submission(self, chat, values, *, user=None):
        """Submit the modal that was opened last."""
        modal = self.modals[-1]
        kind, data = self.press(chat, modal["custom_id"], user=user)
        entered = {"components": modals.discord_components(modal, values)}
        return kind, data | {"type": 5, "data": {"custom_id": modal["custom_id"]} | entered}

    def reaction(self, chat, message_id, emoji, *, removed=False, user=None):
        author = _user(user or (7 if chat == CHANNEL else chat))
        data = {"user_id": author["id"], "message_id": message_id, "burst": False, "type": 0}
        data |= {"emoji": {"id": None, "name": emoji}} | _place(chat)
        if removed:
            return "MESSAGE_REACTION_REMOVE", data
        member = {"member": _member() | {"user": author}} if chat == CHANNEL else {}
        return "MESSAGE_REACTION_ADD", data | member | {"message_author_id": BOT["id"]}

    def file(self, data, filename="notes.txt", content_type="text/plain", **fields):
        """Hold a file, and describe it as a message's `attachments` would."""
        self.files[number := self._id()] = data
        url = f"{self.url}/attachments/{number}?ex=ffffffff&hm=violet"
        described = {"id": number, "filename": filename, "content_type": content_type}
        return described | {"size": len(data), "url": url, "proxy_url": url} | fields

    def _id(self, age_s=0):
        self._last_id += 1
        return str((int((time.time() - age_s) * 1000) - 1_420_070_400_000 << 22) + self._last_id)

    # The Gateway

    async def wait_for_session(self):
        await self.wait_until(lambda: any(s.socket is not None for s in self.sessions.values()))

    async def push(self, *dispatches):
        """Let things happen. A session holds them for a resume; without one, only history does."""
        for kind, data in dispatches:
            if kind == "MESSAGE_CREATE" and "id" in data:
                fetched = {k: v for k, v in data.items() if k not in ("guild_id", "member")}
                self.history[data["channel_id"]][int(data["id"])] = fetched
            for session in list(self.sessions.values()):
                if "REACTION" in kind and not session.intents & 1 << (13, 10)["guild_id" in data]:
                    continue
                hidden = "guild_id" in data and BOT not in data.get("mentions", [BOT])
                blank = hidden and not session.intents & MESSAGE_CONTENT
                await _dispatch(
                    session, kind, data | {"content": "", "attachments": []} if blank else data
                )

    async def tell(self, op, data=None):
        for socket in list(self._transports):
            await socket.send_json({"op": op, "d": data})

    async def close_sockets(self, code):
        for socket in list(self._transports):
            await socket.close(code=code)

    def drop_sockets(self):
        for transport in self._transports.values():
            transport.abort()
        for session in self.sessions.values():
            session.socket = None

    def expire_sessions(self):
        self.drop_sockets()
        self.sessions.clear()

    async def _serve_gateway(self, request):
        socket, session = web.WebSocketResponse(timeout=1), None
        await socket.prepare(request)
        if request.query.get("v") != "10":
            await socket.close(code=4012)
            return socket
        self._transports[socket] = request.transport
        try:
            await socket.send_json({"op": 10, "d": {"heartbeat_interval": self.heartbeat_ms}})
            while (message := await socket.receive()).type is WSMsgType.TEXT:
                self.frames.append(frame := json.loads(message.data))
                session = await self._obey(socket, frame["op"], frame["d"]) or session
            if message.type is WSMsgType.CLOSE:
                self.close_codes.append(message.data)
                if message.data in (1000, 1001):
                    self.sessions = {k: s for k, s in self.sessions.items() if s is not session}
        finally:
            del self._transports[socket]
            if session and session.socket is socket:
                session.socket = None
        return socket

    async def _obey(self, socket, op, data):
        if op == 1:
            if self.answers_heartbeats:
                await _send(socket, {"op": 11})
        elif op not in (2, 6) or data["token"] != TOKEN:
            await socket.close(code=4004 if op in (2, 6) else 4001)
        elif op == 2:
            return await self._identify(socket, data["intents"])
        elif self.resets_resumes:
            self._transports[socket].abort()
        elif (session := self.sessions.get(data["session_id"])) is None:
            await _send(socket, {"op": 9, "d": False})
        elif data["seq"] > len(session.log):
            await socket.close(code=4007)
        else:
            missed, session.socket = session.log[data["seq"] :], socket
            for frame in missed:
                await _send(socket, frame)
            await _dispatch(session, "RESUMED", {})
            return session
        return None

    async def _identify(self, socket, intents):
        self.sessions_left -= 1
        if intents & MESSAGE_CONTENT and not self.app["flags"] & (1 << 18 | 1 << 19):
            await socket.close(code=4014)
            return None
        name = f"session{self.sessions_left}"
        session = self.sessions[name] = _Session(intents, socket=socket)
        ready = {"v": 10, "user": BOT, "session_id": name, "application": self.app}
        ready |= {"resume_gateway_url": self.resume_url or self.gateway_url, "private_channels": []}
        await _dispatch(
            session, "READY", ready | {"guilds": [{"id": str(GUILD), "unavailable": True}]}
        )
        latest = max(self.history[str(CHANNEL)], default=None)
        channel = {"id": str(CHANNEL), "type": 0, "name": "general", "position": 0}
        channel |= {"permission_overwrites": [], "last_message_id": latest and str(latest)}
        guild = {
            "id": str(GUILD),
            "name": "Team",
            "joined_at": self.joined_at,
            "unavailable": False,
        }
        await _dispatch(session, "GUILD_CREATE", guild | {"channels": [channel], "threads": []})
        return session

    # The HTTP API

    def _add_routes(self, router):
        router.add_route("*", "/api/v10/{path:.*}", self._serve)
        router.add_get("/gateway", self._serve_gateway)
        router.add_get("/attachments/{id}", self._serve_file)

    async def _serve_file(self, request):
        self.downloads.append(request.headers.get("Authorization"))
        if request.query.get("hm") != "violet":
            raise web.HTTPNotFound
        return web.Response(body=self.files[request.match_info["id"]])

    async def _serve(self, request):
        path, fields = request.match_info["path"], await _fields(request)
        method = f"{request.method} {re.sub(r'(?<=/)[0-9]+', '_', path)}"
        if reacts := re.fullmatch(r"(.*/reactions/)(.*)/@me", method):
            method, fields = f"{reacts[1]}_/@me", {"emoji": reacts[2]}
        ids = [int(each) for each in re.findall(r"(?<=/)\d+", path)]
        chat = _chat(ids[0]) if ids else None

        async def answer():
            _require(request.headers["User-Agent"].startswith("DiscordBot ("), 403, 40333)
            signed_in = request.headers.get("Authorization") == f"Bot {TOKEN}"
            _require(signed_in or path.startswith("interactions/"), 401, 0)
            in_channel = path.startswith("channels/")
            result = (self._in_channel if in_channel else self._answer)(method, ids, fields)
            if result is None:
                return web.Response(status=204)
            # discord.py takes a type with a charset for plain text.
            return web.Response(body=json.dumps(result).encode(), content_type="application/json")

        text = fields.get("content") or ""
        return await self._respond(request, method, fields, answer, chat=chat, text=text)

    def _answer(self, method, ids, fields):
        match method:
            case "GET users/@me":
                return BOT
            case "GET users/@me/guilds":
                return self.guilds
            case "GET oauth2/applications/@me":
                return self.app
            case "GET guilds/_/roles":
                return _ROLES
            case "GET gateway/bot":
                limit = {"total": 1000, "remaining": self.sessions_left, "max_concurrency": 1}
                limit |= {"reset_after": 3_600_000}
                return {"url": self.gateway_url, "shards": 1, "session_start_limit": limit}
            case "POST users/@me/channels":
                _require(int(fields["recipient_id"]) != CHANNEL, 400, 50033)
                return _direct(int(fields["recipient_id"]))
        _require(method == "POST interactions/_/violet/callback", 404, 0)
        _require(str(ids[0]) in self._interactions, 400, 40060)
        self._interactions.remove(str(ids[0]))
        if given := self.triggers.pop(str(ids[0]), None):
            _require(time.monotonic() - given < modals.TRIGGER_S, 404, 10062)
        if fields["type"] == 9:
            _require(given and modals.is_discord_modal(fields["data"]), 400, 50035)
            self.modals.append(fields["data"])
        elif fields["type"] == 4 and fields["data"].get("flags") == 64:
            self.whispers.append(fields["data"]["content"])
        return None

    def _in_channel(self, method, ids, fields):
        _require(ids[0] == CHANNEL or ids[0] > _DIRECT, 404, 10003)
        chat, history = _chat(ids[0]), self.history[str(ids[0])]
        match method.replace(" channels/_", " "):
            case "GET ":
                return _direct(chat)
            case "PUT /messages/_/reactions/_/@me":
                _require(ids[1] in history, 404, 10008)
                _require(not fields["emoji"].isascii(), 400, 10014)
                return self.reactions[chat].append(fields["emoji"])
            case "POST /typing":
                return None
            case "POST /messages":
                return self._create(chat, fields)
            case "GET /messages":
                _require((limit := int(fields.get("limit", 50))) <= 100, 400, 50035)
                later = sorted(each for each in history if each > int(fields["after"]))
                return [history[each] for each in reversed(later[:limit])]
            case "GET /messages/_":
                _require(ids[1] in history, 404, 10008)
                return history[ids[1]]
        found = [each for each in self.sent[chat] if each["id"] == str(ids[1])]
        _require(found, 404, 10008)
        if method.startswith("DELETE"):
            return self.sent[chat].remove(found[0])
        _check_message(fields)
        found[0].update(fields)
        return self.echo(chat, fields["content"])[1] | {"id": found[0]["id"]}

    def _create(self, chat, fields):
        _check_message(fields)
        made = self.echo(chat, fields.get("content") or "")[1]
        if quote := fields.get("message_reference"):
            exists = int(quote["message_id"]) in self.history[made["channel_id"]]
            _require(exists or quote.get("fail_if_not_exists") is False, 400, 50035)
        for earlier in self.sent[chat] if fields.get("enforce_nonce") else ():
            if earlier.get("nonce") == fields["nonce"]:
                return made | {"id": earlier["id"]}
        self.sent[chat].append(fields | {"id": made["id"]})
        return made


async def _dispatch(session, kind, data):
    session.log.append(frame := {"op": 0, "t": kind, "s": len(session.log) + 1, "d": data})
    if session.socket is not None:
        await _send(session.socket, frame)


async def _send(socket, frame):
    with suppress(ConnectionError):
        await socket.send_json(frame)


async def _fields(request):
    if request.content_type == "application/json" and request.can_read_body:
        return await request.json()
    if request.content_type != "multipart/form-data":
        return dict(request.query)
    form = await request.post()
    with (upload := form["files[0]"]).file:
        file = {"name": upload.filename, "data": upload.file.read()}
    return json.loads(form["payload_json"]) | {"file": file}


def _check_message(fields):
    content, rows = fields.get("content") or "", fields.get("components") or ()
    _require(content.strip() or "file" in fields or rows or "embeds" in fields, 400, 50006)
    _require("file" not in fields or len(fields["file"]["data"]) <= 10 * 2**20, 413, 40005)
    buttons = [button for row in rows for button in row["components"]]
    ids = [button["custom_id"] for button in buttons if "url" not in button]
    urls = [button["url"] for button in buttons if "url" in button]
    valid = (
        units(content) <= 2000
        and len(str(fields.get("nonce", ""))) <= 25
        and len(rows) <= 5
        and all(0 < len(row["components"]) <= 5 for row in rows)
        and all(0 < units(button["label"]) <= 80 for button in buttons)
        and len(set(ids)) == len(ids)
        and all(0 < len(each) <= 100 for each in ids)
        and all((button["style"] == 5) == ("url" in button) for button in buttons)
        and all(len(url) <= 512 and url.startswith(("http://", "https://")) for url in urls)
        and _are_valid(fields.get("embeds", ()))
    )
    _require(valid, 400, 50035)
    if fields.get("flags", 0) & 4:
        # They are taken, and never shown.
        fields.pop("embeds", None)


def _are_valid(embeds):
    named = [field for embed in embeds for field in embed.get("fields", ())]
    texts = [(embed["title"], 256) for embed in embeds]
    texts += [(embed["description"], 4096) for embed in embeds if "description" in embed]
    texts += [pair for each in named for pair in ((each["name"], 256), (each["value"], 1024))]
    return (
        len(embeds) <= 10
        and all(len(embed.get("fields", ())) <= 25 for embed in embeds)
        and all(0 < units(text) <= limit for text, limit in texts)
        and sum(units(text) for text, _ in texts) <= 6000
    )


def _failure(status, code):
    return web.json_response({"message": "No, violet.", "code": code}, status=status)


def _require(condition, status, code):
    if not condition:
        raise Refusal(_failure(status, code))


def _place(chat):
    if chat == CHANNEL:
        return {"channel_id": str(CHANNEL), "guild_id": str(GUILD)}
    return {"channel_id": str(_DIRECT + chat)}


def _chat(channel):
    return channel - _DIRECT if channel > _DIRECT else channel


def _direct(user):
    return {"id": str(_DIRECT + user), "type": 1, "recipients": [_user(user)]}


def _user(user):
    return {
        "id": str(user),
        "username": "sam",
        "global_name": "Sam",
        "discriminator": "0",
        "avatar": None,
    }


def _member():
    return {"nick": None, "roles": [], "joined_at": _iso(1_600_000_000), "flags": 0}


def _iso(unix_s):
    return datetime.fromtimestamp(unix_s, UTC).isoformat()
