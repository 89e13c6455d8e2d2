"""Slack's Web API and Socket Mode on loopback, refusing what Slack refuses, and its payloads.

async with FakeSlack() as slack:
    route = {"agent": "echo", "channel": slack.config()}
    body, headers = slack.request(slack.message("U7", "hi"))
    await http.post("/hooks/support", data=body, headers=headers)
    assert await slack.wait_for_texts("U7", 1) == ["hi"]

A chat is a member's id, for their direct messages, or a channel's id.
"""

import itertools
import json
import re
import time
from collections import defaultdict
from contextlib import suppress
from urllib.parse import urlencode

from aiohttp import web
from emoji_data_python import emoji_data
from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from bridge.channels.slack import manifest
from tests.support import modals
from tests.support.scripting import Refusal, ScriptedServer, can_fetch, units

TOKEN = "xoxb-1-violet"
APP_TOKEN = "xapp-1-violet"
SECRET = "8f742231b10e8888abcd99violet85a5"
BOT = "U0BOT"

_OURS = {"user": BOT, "bot_id": "B0BOT"}
_INTERACTIVE = ("block_actions", "view_submission")
_FORM_ONLY = {"files.info", "files.getUploadURLExternal", "users.info", "conversations.replies"}
_SCOPES = {"chat": "chat:write", "assistant": "chat:write", "conversations": "im:write"}
_SCOPES |= {"files": "files:write", "files.info": "files:read"}
_SCOPES |= {"users": "users:read", "reactions": "reactions:write"}
_SCOPES |= dict.fromkeys(("conversations.replies", "conversations.history"), "channels:history")
_SCOPES |= {"users.conversations": "channels:read", "agents": "chat:write"}


class FakeSlack(ScriptedServer):
    """`sent[chat]` has each message as it now stands, and `calls` every call made."""

    send_method = "chat.postMessage"

    def __init__(self):
        super().__init__()
        self.sent = defaultdict(list)
        self.scopes = set(manifest("Desk", None)["oauth_config"]["scopes"]["bot"])
        self.is_agent = False
        self.sessions = {}
        self.streaming = set()
        self.members = {}
        """Each one's name and locale. Slack does not know any other."""
        self.posted = defaultdict(dict)
        self.reactions = defaultdict(list)
        self.files = {}
        self.downloads = []
        self.sockets = []
        self.unacked = {}
        self.socket_log = []
        self._numbers = itertools.count(1)
        self._tickets = set()
        self.views = []
        self.triggers = {}
        """When each was given."""

    def config(self, *, socket=False):
        """A route's channel table."""
        way_in = {"app_token": APP_TOKEN} if socket else {"signing_secret": SECRET}
        return {"kind": "slack", "token": TOKEN, "api_url": f"{self.url}/api"} | way_in

    def texts(self, chat):
        return [fields["text"] for fields in self.sent[chat] if "text" in fields]

    def refuse(self, error="channel_not_found", *, status=200, **when):
        self.answer_with(lambda: _failure(error, status), **when)

    def rate_limit(self, retry_after, **when):
        headers = {"Retry-After": str(retry_after)}
        self.answer_with(lambda: _failure("ratelimited", 429, headers), **when)

    # Payloads

    def message(self, chat, text="", *, user=None, thread=None, **fields):
        event = {"type": "message", "user": user or (chat if chat[0] == "U" else "U7")}
        event |= {"text": text, "ts": self._ts()} | ({"thread_ts": thread} if thread else {})
        self.posted[_channel(chat)][event["ts"]] = event | fields
        return self._callback(chat, event | fields)

    def reaction(self, chat, ts, name, *, user=None, removed=False, item_user=BOT):
        event = {"type": "reaction_removed" if removed else "reaction_added", "ts": self._ts()}
        event |= {"user": user or (chat if chat[0] == "U" else "U7"), "reaction": name}
        item = {"type": "message", "channel": _channel(chat), "ts": ts}
        payload = self._callback(chat, event | {"item": item, "item_user": item_user})
        for absent in ("ts", "channel", "channel_type"):
            del payload["event"][absent]
        return payload

    def echo(self, chat, text):
        """One of our own messages, coming back."""
        return self.message(chat, text, **_OURS)

    def as_mention(self, payload):
        """The second event that a mention in a channel fires."""
        event = {key: value for key, value in payload["event"].items() if key != "channel_type"}
        return payload | {"event": event | {"type": "app_mention"}, "event_id": f"Ev{self._ts()}"}

    def edit(self, payload, text):
        edited = {"user": payload["event"]["user"], "ts": self._ts()}
        return self.change(payload, text=text, edited=edited)

    def change(self, payload, **changes):
        now = _bare(payload) | changes
        return self._about(payload, subtype="message_changed", message=now)

    def deletion(self, payload):
        return self._about(payload, subtype="message_deleted", deleted_ts=payload["event"]["ts"])

    def press(self, chat, value, *, user=None, thread=None, label="Yes"):
        question = self.message(chat, "Which?", thread=thread, user=user)
        action = {"type": "button", "action_id": "choice-0", "block_id": "b", "value": value}
        action["text"] = {"type": "plain_text", "text": label}
        return {
            "type": "block_actions",
            "user": {"id": question["event"]["user"], "username": "sam", "team_id": "T1"},
            "channel": {"id": _channel(chat)},
            "container": {"type": "message", "message_ts": question["event"]["ts"]},
            "message": _bare(question) | _OURS,
            "actions": [action | {"action_ts": self._ts()}],
        }

    def press_form(self, chat, *, user=None):
        """Press the button of the latest form."""
        sent = [m for m in self.sent[chat] if "threadbridge-form" in str(m.get("blocks"))][-1]
        [button] = sent["blocks"][-1]["elements"]
        payload = self.press(chat, button["value"], user=user, thread=sent.get("thread_ts"))
        payload["actions"][0] |= button
        self.triggers[trigger := self._ts()] = time.monotonic()
        return payload | {"trigger_id": trigger}

    def submission(self, user, values):
        """Submit the modal that was opened last."""
        view = self.views[-1] | {"state": modals.slack_state(self.views[-1], values)}
        return {"type": "view_submission", "user": {"id": user, "username": "sam"}, "view": view}

    def file(self, data, name="notes.txt", mimetype="text/plain", **fields):
        """Hold a file, and describe it as a message's `files` would."""
        file_id = f"F{next(self._numbers)}"
        info = {"id": file_id, "name": name, "mimetype": mimetype, "size": len(data)}
        info |= {"url_private_download": f"{self.url}/files-pri/{file_id}"} | fields
        self.files[file_id] = info | {"data": data}
        return info

    def request(self, payload, *, secret=SECRET, age_s=0):
        """A webhook's body and headers, signed by slack-sdk. Another `secret` signs it badly."""
        body, media_type = payload, "application/json"
        if isinstance(payload, dict):
            body = json.dumps(payload).replace("/", "\\/")
            if payload.get("type") in _INTERACTIVE:
                body, media_type = urlencode({"payload": body}), "application/x-www-form-urlencoded"
        stamp = str(int(time.time() - age_s))
        signature = SignatureVerifier(secret).generate_signature(timestamp=stamp, body=body)
        headers = {"x-slack-request-timestamp": stamp, "x-slack-signature": signature}
        return body.encode(), headers | {"content-type": media_type}

    def _ts(self):
        return f"{int(time.time())}.{next(self._numbers):06}"

    def _about(self, payload, **fields):
        event = {"type": "message", "hidden": True, "ts": self._ts()}
        event |= {"previous_message": _bare(payload)} | fields
        return self._callback(payload["event"]["channel"], event)

    def _callback(self, chat, event):
        channel = _channel(chat)
        place = {"channel": channel, "channel_type": "im" if channel[0] == "D" else "channel"}
        return {
            "type": "event_callback",
            "team_id": "T1",
            "api_app_id": "A1",
            "event_id": f"Ev{next(self._numbers)}",
            "event_time": int(time.time()),
            "event": place | {"event_ts": event["ts"]} | event,
            "authorizations": [{"team_id": "T1", "user_id": BOT, "is_bot": True}],
        }

    # Socket Mode

    async def push(self, *payloads):
        """Send payloads on the oldest socket. Each new socket gets those still `unacked`."""
        for payload in payloads:
            kind = "interactive" if payload.get("type") in _INTERACTIVE else "events_api"
            frame = {"envelope_id": f"e{next(self._numbers)}", "type": kind, "payload": payload}
            self.unacked[frame["envelope_id"]] = frame | {"accepts_response_payload": False}
            for socket, _ in self.sockets[:1]:
                with suppress(ConnectionError):
                    await socket.send_json(self.unacked[frame["envelope_id"]])

    async def disconnect(self, reason="refresh_requested"):
        await self.sockets[0][0].send_json({"type": "disconnect", "reason": reason})

    def drop_sockets(self):
        while self.sockets:
            self.sockets.pop()[1].abort()

    async def _serve_socket(self, request):
        if request.query["ticket"] not in self._tickets:
            raise web.HTTPUnauthorized
        self._tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        missed = list(self.unacked.values())
        self.sockets.append(entry := (socket, request.transport))
        self.socket_log.append("opened")
        try:
            await socket.send_json({"type": "hello", "num_connections": len(self.sockets)})
            for frame in missed:
                await socket.send_json(frame | {"retry_attempt": 1})
            async for message in socket:
                self.unacked.pop(json.loads(message.data)["envelope_id"], None)
        finally:
            self.socket_log.append("closed")
            with suppress(ValueError):
                self.sockets.remove(entry)
        return socket

    # The Web API

    def _add_routes(self, router):
        router.add_route("*", "/api/{method}", self._serve)
        router.add_get("/link", self._serve_socket)
        router.add_get("/files-pri/{id}", self._serve_file)
        router.add_post("/upload/{id}", self._serve_upload)

    async def _serve(self, request):
        method, fields = request.match_info["method"], {**request.query, **await request.post()}
        if request.content_type == "application/json" and method not in _FORM_ONLY:
            fields |= json.loads(await request.text() or "{}")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")

        async def answer():
            _require(token in (TOKEN, APP_TOKEN), "invalid_auth")
            is_app_call = method == "apps.connections.open"
            _require((token == APP_TOKEN) == is_app_call, "not_allowed_token_type")
            scope = _SCOPES.get(method) or _SCOPES.get(method.partition(".")[0])
            _require(scope is None or scope in self.scopes, "missing_scope")
            headers = {"X-OAuth-Scopes": ",".join(self.scopes)}
            return web.json_response({"ok": True} | self._answer(method, fields), headers=headers)

        chat = _chat(fields.get("channel") or fields.get("channel_id") or "")
        text = fields.get("text", "")
        return await self._respond(request, method, fields, answer, chat=chat, text=text)

    def _answer(self, method, fields):
        match method:
            case "auth.test":
                return {"team_id": "T1", "user_id": BOT, "bot_id": "B0BOT"}
            case "apps.connections.open":
                self._tickets.add(ticket := self._ts())
                return {"url": f"{self.url.replace('http', 'ws')}/link?ticket={ticket}"}
            case "users.info":
                _require(fields["user"] in self.members, "user_not_found")
                name, locale = self.members[fields["user"]]
                member = {"id": fields["user"], "profile": {"display_name": "", "real_name": name}}
                return {
                    "user": member | ({"locale": locale} if fields.get("include_locale") else {})
                }
            case "conversations.replies":
                return self._replies(fields)
            case "reactions.add":
                posted, name = self.posted[fields["channel"]], fields["name"]
                _require(fields["timestamp"] in posted, "message_not_found")
                _require(
                    any(name.partition("::")[0] in e.short_names for e in emoji_data),
                    "invalid_name",
                )
                on_it = posted[fields["timestamp"]].setdefault("ours", [])
                _require(name not in on_it, "already_reacted")
                on_it.append(name)
                self.reactions[_chat(fields["channel"])].append(name)
            case "conversations.open":
                _require(fields["users"].startswith("U"), "user_not_found")
                return {"channel": {"id": _channel(fields["users"])}}
            case "assistant.threads.setStatus":
                _require(fields.get("thread_ts") and fields.get("channel_id"), "invalid_arguments")
            case "agents.sessions.setStatus":
                _require(self.is_agent, "not_authorized")
                known = fields["status"] in ("active", "processing", "suspended", "closed")
                _require(known, "invalid_arguments")
                self.sessions[fields["channel_id"], fields["thread_ts"]] = fields["status"]
            case "users.conversations":
                return {"channels": [{"id": channel} for channel in self.posted]}
            case "conversations.history":
                return self._history(fields)
            case "chat.startStream":
                _require(fields.get("thread_ts"), "invalid_arguments")
                addressed = fields["channel"][0] == "D" or "recipient_team_id" in fields
                _require(addressed, "missing_recipient_team_id")
                sent = self._answer("chat.postMessage", fields | {"text": fields["markdown_text"]})
                self.streaming.add(sent["ts"])
                return sent
            case "chat.appendStream" | "chat.stopStream":
                _require(fields["ts"] in self.streaming, "message_not_in_streaming_state")
                self._find(fields)["text"] += fields.get("markdown_text", "")
                if method == "chat.stopStream":
                    self.streaming.remove(fields["ts"])
            case "chat.postMessage":
                _require(re.fullmatch(r"[UCDG][A-Z0-9]+", fields["channel"]), "channel_not_found")
                _check_message(fields)
                self.sent[_chat(fields["channel"])].append(sent := fields | {"ts": self._ts()})
                return {"channel": _channel(fields["channel"]), "ts": sent["ts"]}
            case "views.open":
                _require(given := self.triggers.pop(fields["trigger_id"], 0), "invalid_trigger_id")
                _require(time.monotonic() - given < modals.TRIGGER_S, "expired_trigger_id")
                _require(modals.is_slack_view(fields["view"]), "invalid_arguments")
                self.views.append(fields["view"] | {"id": f"V{next(self._numbers)}"})
                return {"view": self.views[-1]}
            case "chat.update":
                _check_message(fields)
                _require(len(fields["text"].encode()) <= 4000, "msg_too_long")
                _require(fields["ts"] not in self.streaming, "streaming_state_conflict")
                self._find(fields).update(fields)
            case "chat.delete":
                self.sent[_chat(fields["channel"])].remove(self._find(fields))
            case _:
                return self._answer_about_files(method, fields)
        return {}

    def _history(self, fields):
        """Newest first, with no replies."""
        posted = self.posted[fields["channel"]].values()
        latest = {}
        for reply in (m for m in posted if "thread_ts" in m):
            count = latest.get(reply["thread_ts"], {}).get("reply_count", 0) + 1
            latest[reply["thread_ts"]] = {"latest_reply": reply["ts"], "reply_count": count}
        top = [
            m | latest.get(m["ts"], {}) for m in posted if m.get("thread_ts", m["ts"]) == m["ts"]
        ]
        top.sort(key=lambda m: m["ts"], reverse=True)
        end = (start := int(fields.get("cursor") or 0)) + int(fields["limit"])
        more = {"next_cursor": str(end) if end < len(top) else ""}
        return {"messages": top[start:end], "response_metadata": more}

    def _replies(self, fields):
        """Oldest first, in pages that each open with the thread's first message."""
        ours = [each | _OURS for each in self.sent[_chat(fields["channel"])] if "ts" in each]
        everything = sorted(
            [*self.posted[fields["channel"]].values(), *ours], key=lambda m: m["ts"]
        )
        root = [each for each in everything if each["ts"] == fields["ts"]]
        _require(root, "thread_not_found")
        rest = [m for m in everything if m.get("thread_ts") == fields["ts"] != m["ts"]]
        rest = [each for each in rest if each["ts"] < fields.get("latest", "9")]
        start = int(fields.get("cursor") or 0)
        end = start + int(fields["limit"])
        more = {"next_cursor": str(end) if end < len(rest) else ""}
        return {"messages": root + rest[start:end], "response_metadata": more}

    def _answer_about_files(self, method, fields):
        if method == "files.info":
            _require(fields.get("file") in self.files, "file_not_found")
            return {"file": {k: v for k, v in self.files[fields["file"]].items() if k != "data"}}
        if method == "files.getUploadURLExternal":
            _require(fields.get("filename") and int(fields.get("length", 0)), "invalid_arguments")
            file_id = self.file(b"", fields["filename"], size=int(fields["length"]))["id"]
            return {"file_id": file_id, "upload_url": f"{self.url}/upload/{file_id}"}
        _require(method == "files.completeUploadExternal", "unknown_method")
        _require(fields["channel_id"][0] in "CGD", "invalid_arguments")
        listed = (
            json.loads(fields["files"]) if isinstance(fields["files"], str) else fields["files"]
        )
        for file in (self.files[each["id"]] for each in listed):
            _require(len(file["data"]) == file["size"] and "shared" not in file, "file_not_found")
            file["shared"] = True
            shown = {"file": {"name": file["name"], "data": file["data"]}}
            self.sent[_chat(fields["channel_id"])].append(fields | shown)
        return {"files": listed}

    def _find(self, fields):
        _require(fields["channel"][0] in "CGD", "channel_not_found")
        found = [m for m in self.sent[_chat(fields["channel"])] if m.get("ts") == fields["ts"]]
        _require(found, "message_not_found")
        return found[0]

    async def _serve_upload(self, request):
        self.files[request.match_info["id"]]["data"] = await request.read()
        return web.Response(text="OK")

    async def _serve_file(self, request):
        self.downloads.append(token := request.headers.get("Authorization"))
        file = self.files[request.match_info["id"]]
        if "moved_to" in file:
            raise web.HTTPFound(file["moved_to"])
        if token != f"Bearer {TOKEN}" or file.get("locked"):
            return web.Response(
                text="<!DOCTYPE html><title>Sign in</title>", content_type="text/html"
            )
        return web.Response(body=file["data"], content_type=file["mimetype"])


def _channel(chat):
    return f"D{chat[1:]}" if chat.startswith("U") else chat


def _chat(channel):
    return f"U{channel[1:]}" if channel.startswith("D") else channel


def _bare(payload):
    return {k: v for k, v in payload["event"].items() if k not in ("channel", "channel_type")}


def _failure(error, status=200, headers=None):
    return web.json_response({"ok": False, "error": error}, status=status, headers=headers)


def _require(condition, error):
    if not condition:
        raise Refusal(_failure(error))


def _check_message(fields):
    _require(fields.get("text") or fields.get("blocks"), "no_text")
    _require(len(blocks := fields.get("blocks", ())) <= 50, "invalid_blocks")
    for block in blocks:
        _require(_is_valid(block), "invalid_blocks")
        try:
            Block.parse(block).to_dict()
        except SlackObjectFormationError:
            _require(False, "invalid_blocks")


def _is_valid(block):
    def fits(name, limit, within=block):
        return name not in within or 0 < units(within[name]["text"]) <= limit

    def usable(buttons, most):
        return (
            0 < len(buttons) == len({button["action_id"] for button in buttons}) <= most
            and all(fits("text", 75, button) for button in buttons)
            and all(len(button.get("value", "")) <= 2000 for button in buttons)
            and all(len(button.get("url", "")) <= 3000 for button in buttons)
        )

    match block["type"]:
        case "header":
            return block["text"]["type"] == "plain_text" and fits("text", 150)
        case "section":
            fields = block.get("fields", ())
            short = len(fields) <= 10 and all(0 < units(each["text"]) <= 2000 for each in fields)
            return fits("text", 3000) and short and ("text" in block or fields)
        case "image":
            return can_fetch(block["image_url"]) and 0 < units(block["alt_text"]) <= 2000
        case "actions":
            return usable(block["elements"], 25)
        case "carousel":
            return 0 < len(block["elements"]) <= 10 and all(map(_is_valid, block["elements"]))
        case "card":
            return (
                fits("title", 150)
                and fits("body", 200)
                and ("hero_image" not in block or _is_valid(block["hero_image"]))
                and ("actions" not in block or usable(block["actions"], 3))
            )
    return False
