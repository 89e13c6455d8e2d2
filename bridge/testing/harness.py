"""The real doors, store and worker, on a temporary folder and a loopback port."""

import asyncio
import json
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from pydantic_core import to_jsonable_python

import bridge
from bridge.admin.events import AppEvent, find_schedule
from bridge.admin.threads import thread_status
from bridge.agents.base import Agent
from bridge.agents.turn import Turn
from bridge.config.routes import RouteFile, route_file_of
from bridge.config.settings import Settings
from bridge.gateway import Gateway, bind, host, open_gateway, serve_doors
from bridge.threads.names import ThreadName, name_thread
from bridge.threads.schedules import ListedSchedule
from bridge.threads.views import InterimElements, Record
from bridge.values.errors import ConflictError, InvalidRequestError
from bridge.values.history import Entry
from bridge.values.languages import language_tag
from bridge.values.messages import (
    Attachment,
    File,
    Inbound,
    Press,
    Reaction,
    Reply,
    Sender,
    Submission,
)
from bridge.values.quotes import Quote, forward
from bridge.values.threads import thread_id_of

ROUTE = "test"
_WAIT_S = 60


@dataclass(frozen=True, slots=True)
class Answer:
    """A door's answer."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        """The body, parsed."""
        return json.loads(self.body)


class Harness:
    """What `gateway` yields. Each `user` is an address, with a thread of its own."""

    def __init__(self, gateway: Gateway, url: str, key: str, http: aiohttp.ClientSession) -> None:
        self.gateway, self.url, self.admin_key, self._http = gateway, url, key, http
        self.route = next(iter(gateway.routing.from_file), ROUTE)
        """The route that the methods below use: the first one."""
        self.errors: list[Exception] = []
        """What agents have raised. The gateway itself keeps only the type and the place."""

    async def say(
        self,
        text: str,
        *,
        user: str = "user",
        files: Sequence[File] = (),
        language: str | None = None,
        claims: Mapping[str, Any] | None = None,
        quoted: str | None = None,
        forwarded: bool = False,
    ) -> Record:
        """Send a message, and return the record of its turn once that has ended or paused.

        It also answers an open question to the sender. One that has to wait behind a question comes
        back at once, still `accepted`. If the turn failed because the agent raised, this raises the
        same. Raises TimeoutError after 60 seconds.
        """
        route = await self.gateway.routing.get(self.route)
        target = route.channel.target(user)
        message = Inbound(
            id=secrets.token_hex(16),
            target=target,
            sender=Sender(target.address, None, language_tag(language), claims or {}),
            text=forward(text) if forwarded else text,
            forwarded=forwarded,
            quotes=(Quote(text=quoted),) if quoted else (),
            attachments=tuple(
                Attachment(name=f.name, media_type=f.media_type, data=f.data) for f in files
            ),
        )
        accepted = await self.gateway.intake.submit(route, message)
        if accepted.stalled and (record := await self.gateway.records.get(accepted.record_id or 0)):
            return record
        return await self._outcome(accepted.record_id)

    async def press(self, label: str, *, user: str = "user") -> Record:
        """Press the button with this label or value, on the latest reply that has one. Return
        the record of its turn, as `say` does. Raises LookupError if no reply has one."""
        gateway, route = self.gateway, await self.gateway.routing.get(self.route)
        target = route.channel.target(user)
        thread = await name_thread(gateway.store, gateway.routing, self.route, self.thread_id(user))
        page = await gateway.records.transcript(
            thread.digest, cursor=None, limit=100, newest_first=True
        )
        for record in page.items:
            shown: list[Record | InterimElements] = [record, *reversed(record.interim_elements)]
            replies = (Reply(cards=each.cards, suggestions=each.suggestions) for each in shown)
            for button in (button for reply in replies for button in reply.buttons):
                if button.token and label in (button.label, button.value):
                    sender, own_id = Sender(target.address), secrets.token_hex(16)
                    press = Press(id=own_id, target=target, sender=sender, value=button.token)
                    return await self._outcome(
                        (await gateway.intake.submit_press(route, press)).record_id
                    )
        raise LookupError(f"no reply has a button {label!r}")

    async def submit(self, values: Mapping[str, Any], *, user: str = "user") -> Record:
        """Fill in the open form, and return as `say` does. A field that is left out keeps any value
        that it has. If one is wrong, the record's question has the `form.errors`."""
        route = await self.gateway.routing.get(self.route)
        target, thread = route.channel.target(user), await self._named(user)
        asked = (await thread_status(self.gateway.store, self.gateway.lanes, thread)).question
        submission = Submission(
            id=secrets.token_hex(16),
            target=target,
            sender=Sender(target.address),
            token=asked.id if asked else "",
            values=to_jsonable_python(values),
            partial=True,
        )
        return await self._outcome(
            (await self.gateway.intake.submit_press(route, submission)).record_id
        )

    async def answer(
        self, answer: str, *, user: str = "user", question_id: str | None = None
    ) -> Record:
        """Answer as an operator who was shown this question, or else has just read the open one.
        Return the record of the resumed turn."""
        thread = await self._named(user)
        if question_id is None and (
            shown := (await thread_status(self.gateway.store, self.gateway.lanes, thread)).question
        ):
            question_id = shown.id
        resumed, _ = await self.gateway.takeover.answer(thread, answer, question_id)
        return await self._outcome(resumed)

    async def event(self, text: str, *, user: str = "user") -> Record:
        """Wake the agent as an application would, and return the record as `say` does."""
        route = await self.gateway.routing.get(self.route)
        event = AppEvent(route, route.channel.target(user), text)
        return await self._outcome((await self.gateway.events.send(event))[0])

    async def schedules(self, user: str = "user") -> Sequence[ListedSchedule]:
        """List the thread's schedules, the soonest first."""
        return await self.gateway.events.schedules(await self._named(user))

    async def run_schedule(self, schedule_id: str, *, user: str = "user") -> Record:
        """Have a schedule fall due now, and return the record of its turn as `say` does. Raises
        BridgeError if there is no such schedule, or its last run still waits."""
        store, thread = self.gateway.store, await self._named(user)
        row = await store.query(find_schedule, thread, schedule_id)
        if not (record_id := await self.gateway.waking.run_early(row.id)):
            raise ConflictError("the schedule's last run still waits, or its thread is at a limit")
        return await self._outcome(record_id)

    async def react(self, reply: Record, emoji: str, *, user: str = "user") -> Record:
        """React to a record's reply. Return the record of the turn that this starts, on a route
        that asks for one, or else that same record with its `feedback`. It needs an `api` or
        `web` route."""
        route = await self.gateway.routing.get(self.route)
        if not route.read_back or route.config.reactions == "off":
            raise InvalidRequestError("this needs an api or web route that has reactions on")
        target = route.channel.target(user)
        reaction = Reaction(
            id=secrets.token_hex(16),
            target=target,
            sender=Sender(target.address),
            to=reply.message_id,
            added=(emoji,),
        )
        started = (await self.gateway.intake.react(route, reaction)).record_id
        return await self._outcome(started or int(reply.message_id))

    async def history(self, user: str = "user") -> Sequence[Entry]:
        """Read the thread's history, oldest first."""
        named = await self._named(user)
        # A thread may be stored under another of its addresses, which its records give.
        found = (await self.gateway.records.transcript(named.digest, cursor=None, limit=1)).items
        thread_id = found[0].thread_id if found else named.thread_id
        return (await bridge.thread(thread_id, storage=self.gateway.storage).read()).entries

    async def delete(self, user: str = "user") -> None:
        """Erase the thread, which calls the agent's `forget` hook."""
        thread = await self._named(user)
        await self.gateway.eraser.delete(thread)

    def thread_id(self, user: str = "user") -> str:
        """The id that the doors know this user's thread by."""
        return thread_id_of(self.route, user)

    async def call(
        self, method: str, path: str, *, key: str | None = None, **options: Any
    ) -> Answer:
        """Call a door with aiohttp's `options`, such as `json` and `params`, as the admin unless
        a `key` is given. A path with no leading slash is taken from the route's own, as in
        "thread/mode"."""
        if not path.startswith("/"):
            path = f"/api/conversations/{self.route}/{path}"
        key = self.admin_key if key is None else key
        headers = {"Authorization": f"Bearer {key}"} | options.pop("headers", {})
        async with self._http.request(method, self.url + path, headers=headers, **options) as got:
            return Answer(got.status, got.headers, await got.read())

    async def _named(self, user: str) -> ThreadName:
        gateway = self.gateway
        return await name_thread(gateway.store, gateway.routing, self.route, self.thread_id(user))

    async def _outcome(self, record_id: int | None) -> Record:
        record = await self.gateway.records.wait(record_id or 0, _WAIT_S)
        if record is None or record.status == "accepted":
            raise TimeoutError(f"the turn did not end within {_WAIT_S} s")
        if record.merged_into:
            return await self._outcome(int(record.merged_into))
        if record.status == "failed" and self.errors:
            raise self.errors.pop()
        return record


@dataclass(frozen=True, slots=True)
class _Watched:
    agent: Agent
    errors: list[Exception]

    async def run(self, turn: Turn) -> str | Reply | None:
        try:
            return await self.agent.run(turn)
        except Exception as error:
            self.errors.append(error)
            raise


@asynccontextmanager
async def gateway(
    agent: Callable[..., Any] | Mapping[str, Any] | None = None,
    *,
    route: Mapping[str, Any] | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    **settings: Any,
) -> AsyncIterator[Harness]:
    """Run the real doors, store and worker for the length of an `async with` block.

    Give an `agent`, as a function or as its table in a route file, and it gets an `api` route with
    any further keys in `route`. Or give a whole route file as `config`: its path, or its tables.
    `settings` are the `BRIDGE_` ones in lower case. It works in a temporary folder, and the
    environment's database, Redis and file store are never used.

    It runs on the test's event loop. There an agent that blocks is logged but not interrupted, and
    an exit in a task that the agent started reaches the test runner.
    """
    route_file = _route_file(agent, route or {}, config)
    with tempfile.TemporaryDirectory() as folder, bind("127.0.0.1", 0) as listener:
        key, stopping = settings.pop("admin_key", secrets.token_hex(16)), asyncio.Event()
        isolated = dict.fromkeys(("database_url", "redis_url", "files_url", "public_url"))
        defaults = {"data_dir": folder, "admin_key": key, "shutdown_grace_seconds": 0}
        async with (
            open_gateway(Settings.load(**isolated | defaults | settings), route_file) as opened,
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
        ):
            harness = Harness(opened, f"http://127.0.0.1:{listener.getsockname()[1]}", key, http)
            opened.agents.load_all(lambda agent: _Watched(agent, harness.errors))
            doors = partial(serve_doors, opened, stopping, listener)
            running = asyncio.create_task(host(opened, stopping, doors=doors, worker=True))
            try:
                yield harness
            finally:
                await http.close()
                stopping.set()
                await running


def _route_file(
    agent: Callable[..., Any] | Mapping[str, Any] | None,
    route: Mapping[str, Any],
    config: str | Path | Mapping[str, Any] | None,
) -> RouteFile:
    if config is None:
        table = agent if isinstance(agent, Mapping) else {"target": agent}
        config = {
            "agents": {ROUTE: {"kind": "python", **table}} if agent else {},
            "routes": {
                ROUTE: {
                    "agent": ROUTE if agent else "echo",
                    "channel": {"kind": "api"},
                    "turns_per_hour": 0,
                    "pace_sends": False,
                    **route,
                }
            },
        }
    return route_file_of(config)
