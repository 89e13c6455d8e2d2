"""A real Synapse on loopback, and a proxy in front of it that can be told to fail.

with SynapseServer() as synapse:
    async with Matrix(synapse) as matrix:
        route = {"agent": "echo", "channel": matrix.config()}
        sam = await matrix.user("sam")
        room = await sam.open_room(matrix.bot)
        await sam.say(room, "hi")
        assert await matrix.wait_for_texts(room, 1) == ["hi"]
"""

import asyncio
import json
import secrets
import subprocess
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import aiohttp
from aiohttp import web
from yarl import URL

from tests.support.scripting import ScriptedServer
from tests.support.servers import Server, find_program, listening, wait_until

_UNLIMITED = {"per_second": 10_000, "burst_count": 10_000}
_ERRCODES = {401: "M_UNKNOWN_TOKEN", 403: "M_FORBIDDEN", 429: "M_LIMIT_EXCEEDED"}


def find_synapse():
    own = Path(__file__).parents[2] / ".venv/synapse/bin/synapse_homeserver"
    return own if own.exists() else find_program("synapse_homeserver")


class SynapseServer(Server):
    """It has no federation and asks no key server. One can serve many tests."""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        program = find_synapse()
        (self.folder / "key").write_text(f"ed25519 a {secrets.token_hex(22)[:43]}\n")
        (self.folder / "config.yaml").write_text(json.dumps(self._config()))
        with (self.folder / "log").open("w") as log:
            command = [program, "--config-path", "config.yaml"]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        wait_until(lambda: listening(self.port), self.process, seconds=120)

    def _config(self):
        door = {"port": self.port, "bind_addresses": ["127.0.0.1"], "type": "http"}
        return {
            "server_name": "example.test",
            "listeners": [door | {"resources": [{"names": ["client"]}]}],
            "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
            "signing_key_path": "key",
            "macaroon_secret_key": "test",
            "report_stats": False,
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "presence": {"enabled": False},
            "enable_registration": True,
            "enable_registration_without_verification": True,
            "bcrypt_rounds": 4,
            "max_upload_size": "1M",
            "rc_joins": {"local": _UNLIMITED},
            "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), _UNLIMITED),
            **dict.fromkeys(("rc_message", "rc_registration", "rc_room_creation"), _UNLIMITED),
        }


class User:
    """Someone who talks to Synapse directly, as a chat app would."""

    def __init__(self, http, url, token=None, user_id=None):
        self._http, self._url, self.token, self.id = http, url, token, user_id

    async def call(self, method, *path, body=None, **query):
        url = "/".join([self._url, "_matrix/client/v3", *(quote(step, safe="") for step in path)])
        options = {"json": body, "params": query, "headers": self._credentials}
        async with self._http.request(method, URL(url, encoded=True), **options) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    async def open_room(self, *invited, encrypted=False, **options):
        if encrypted:
            megolm = {"algorithm": "m.megolm.v1.aes-sha2"}
            options["initial_state"] = [{"type": "m.room.encryption", "content": megolm}]
        wanted = {"preset": "private_chat", "invite": [user.id for user in invited]} | options
        return (await self.call("POST", "createRoom", body=wanted))["room_id"]

    async def invite(self, room, user):
        await self.call("POST", "rooms", room, "invite", body={"user_id": user.id})

    async def join(self, room):
        await self.call("POST", "join", room, body={})

    async def rooms(self):
        return (await self.call("GET", "joined_rooms"))["joined_rooms"]

    async def wait_to_join(self, room):
        async with asyncio.timeout(30):
            while room not in await self.rooms():
                await asyncio.sleep(0.02)

    async def send(self, room, content, kind="m.room.message"):
        path = ("rooms", room, "send", kind, secrets.token_hex(8))
        return (await self.call("PUT", *path, body=content))["event_id"]

    async def say(self, room, text, *, thread=None, reply_to=None, mentions=(), **fields):
        content = {"msgtype": "m.text", "body": text}
        content["m.mentions"] = {"user_ids": [user.id for user in mentions]}
        if thread or reply_to:
            relation = content["m.relates_to"] = {"m.in_reply_to": {"event_id": reply_to or thread}}
            if thread:
                relation.update(rel_type="m.thread", event_id=thread, is_falling_back=not reply_to)
        return await self.send(room, content | fields)

    async def edit(self, room, event_id, text):
        relation = {"rel_type": "m.replace", "event_id": event_id}
        new = {"m.new_content": {"msgtype": "m.text", "body": text}, "m.relates_to": relation}
        return await self.say(room, f"* {text}", **new)

    async def react(self, room, event_id, key):
        relation = {"rel_type": "m.annotation", "event_id": event_id, "key": key}
        return await self.send(room, {"m.relates_to": relation}, "m.reaction")

    async def redact(self, room, event_id):
        await self.call("PUT", "rooms", room, "redact", event_id, secrets.token_hex(8), body={})

    async def upload(self, data):
        url = f"{self._url}/_matrix/media/v3/upload"
        async with self._http.post(url, data=data, headers=self._credentials) as response:
            return (await response.json())["content_uri"]

    async def download(self, mxc):
        url = f"{self._url}/_matrix/client/v1/media/download/{mxc.removeprefix('mxc://')}"
        async with self._http.get(url, headers=self._credentials) as response:
            return await response.read()

    @property
    def _credentials(self):
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}


class Matrix(ScriptedServer):
    """A new bot account. `sent[room]` has the content of each event that Synapse took from it,
    with its `event_id`. A call's method is its verb in the path: "send", "join", "sync"."""

    send_method = "send"

    def __init__(self, synapse):
        super().__init__()
        self._synapse = synapse
        self.sent = defaultdict(list)
        self.reactions = []
        self._replaying = False

    async def __aenter__(self):
        self._http = aiohttp.ClientSession()
        self.bot = await self.user("desk")
        return await super().__aenter__()

    async def __aexit__(self, *_):
        await super().__aexit__()
        await self._http.close()

    def config(self):
        """A route's channel table."""
        table = {"kind": "matrix", "homeserver": self.url, "token": self.bot.token}
        return table | {"messages_per_second": 1000}

    async def user(self, name):
        """A new account, whose display name is `name` with a capital."""
        user = User(self._http, self._synapse.url)
        wanted = {"username": f"{name}-{secrets.token_hex(4)}", "auth": {"type": "m.login.dummy"}}
        made = await user.call("POST", "register", body=wanted | {"password": "test"})
        user.token, user.id = made["access_token"], made["user_id"]
        await user.call(
            "PUT", "profile", user.id, "displayname", body={"displayname": name.title()}
        )
        return user

    # What was sent

    def texts(self, room):
        """As a reader sees them, with edits applied."""
        shown = {}
        for content in self.sent[room]:
            if new := content.get("m.new_content"):
                shown[content["m.relates_to"]["event_id"]] = new["body"]
            elif content["msgtype"] == "m.notice":
                shown[content["event_id"]] = content["body"]
        return list(shown.values())

    async def wait_until_listening(self):
        """From here on, a message is new to the bot."""
        await self.wait_until(lambda: any("since" in query for query in self.called("sync")))

    async def replay_sync(self, wake):
        """Answer the next sync from the bot's first position. `wake` ends the one under way."""
        self._replaying = True
        await wake()
        await self.wait_until(lambda: not self._replaying)

    # Scripts, besides `hang`.

    def refuse(self, status, errcode=None, *, retry_after=None, **when):
        body = {"errcode": errcode or _ERRCODES.get(status, "M_UNKNOWN"), "error": "violet"}
        headers = {"Retry-After": str(retry_after)} if retry_after else {}
        self.answer_with(lambda: web.json_response(body, status=status, headers=headers), **when)

    def drop(self, *, accepted=True, **when):
        """Break off the answer: with none begun, aiohttp would repeat a PUT by itself."""

        async def action(request, forward):
            if accepted:
                await forward()
            response = web.StreamResponse(headers={"Content-Length": "100"})
            await response.prepare(request)
            request.transport.close()
            return response

        self._script(action, **when)

    # The proxy

    def _add_routes(self, router):
        router.add_route("*", "/{path:.*}", self._serve)

    async def _serve(self, request):
        body, steps = await request.read(), request.url.parts[4:] or ("",)
        room, method = steps[1:3] if steps[0] == "rooms" else (None, steps[0])
        forward = partial(self._forward, request, body)
        text = body.decode(errors="replace")
        return await self._respond(request, method, request.query, forward, chat=room, text=text)

    async def _forward(self, request, body):
        url = URL(self._synapse.url + request.raw_path, encoded=True)
        if self._replaying and "since" in url.query:
            first = next(query["since"] for query in self.called("sync") if "since" in query)
            url, self._replaying = url.update_query(since=first), False
        passed = ("Authorization", "Content-Type")
        headers = {name: request.headers[name] for name in passed if name in request.headers}
        with suppress(aiohttp.ClientError):
            async with self._http.request(request.method, url, data=body, headers=headers) as got:
                answer = await got.read()
            if got.status == 200 and "/send/m.reaction/" in request.path:
                self.reactions.append(json.loads(body)["m.relates_to"]["key"])
            elif got.status == 200 and "/send/" in request.path:
                self._record(request.url.parts[5], json.loads(body) | json.loads(answer))
            return web.Response(status=got.status, body=answer, content_type=got.content_type)
        return web.Response(status=502)

    def _record(self, room, content):
        if all(earlier["event_id"] != content["event_id"] for earlier in self.sent[room]):
            self.sent[room].append(content)
