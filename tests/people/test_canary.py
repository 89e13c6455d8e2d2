"""Markers go into every kind of data, and must be nowhere once their owner is erased."""

import asyncio
import base64
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest
import redis.asyncio
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from bridge import Reply
from bridge.history.storage import Folder
from tests.people.office import until

ERASED, KEPT = "xcanaryx", "xbystanderx"
IN_A_THREAD = "user name text file filename result state summary question answer scheduled note"
IN_A_THREAD += " reminder event later interim interimbutton"
IN_A_THREAD += " card value pressed latervalue laterfile"
IN_A_THREAD += " formvalue formwrong formtyped"
BEYOND_IT = "language group groupreminder"


class Details(BaseModel):
    street: str
    floor: int
    note: str


def work(state, config):
    text = state["messages"][-1].text
    owner = ERASED if ERASED in text else KEPT
    if "-text." in text:
        card = Reply(f"{owner}-interim.", suggestions=[f"{owner}-interimbutton."])
        config["configurable"]["turn"].say_sync(card)
    if text.startswith("form"):
        config["configurable"]["turn"].ask_sync("Your details?", form=Details)
    if text.startswith("ask"):
        return {"messages": [AIMessage(f"Heard {interrupt(f'{owner}-question.')}")]}
    call = {"id": "call", "name": "look_up", "args": {}}
    result = ToolMessage(f"{owner}-result.", tool_call_id="call")
    return {"messages": [AIMessage("", tool_calls=[call]), result, AIMessage(f"Noted: {text}")]}


def keep_state(turn):
    for owner in (ERASED, KEPT):
        if f"{owner}-text." in turn.text:
            turn.state["plan"] = f"{owner}-state."
            turn.schedule(f"{owner}-reminder.", cron="@yearly")
        if f"{owner}-group." in turn.text:
            turn.schedule(f"{owner}-groupreminder.", cron="@yearly")
        if f"{owner}-language." in turn.text:
            turn.state["language"] = f"{owner}-language."


def summarise(messages):
    said = "".join(message.text for message in messages)
    return " ".join(f"{owner}-summary." for owner in (ERASED, KEPT) if owner in said)


class Site:
    """A deployment with every store in use, and the means to search them all."""

    def __init__(self, tmp_path, redis_url, capfd):
        self.data, self.checkpoints = tmp_path / "data", tmp_path / "checkpoints.db"
        self.redis_url, self.capfd = redis_url, capfd
        self.office, self.scheduled, self.seen_by_redis = None, None, []

    @asynccontextmanager
    async def graph(self):
        async with AsyncSqliteSaver.from_conn_string(str(self.checkpoints)) as saver:
            builder = StateGraph(MessagesState).add_node(work).add_edge(START, "work")
            yield builder.compile(saver)

    async def watch_redis(self, ready):
        async with redis.asyncio.from_url(self.redis_url) as client, client.monitor() as monitor:
            ready.set()
            async for command in monitor.listen():
                self.seen_by_redis.append(command["command"])

    async def converse(self, route, owner):
        office, user = self.office, f"{owner}-user."
        data = base64.b64encode(f"{owner}-file.".encode()).decode()
        file = {"base64": data, "name": f"{owner}-filename.", "media_type": "image/png"}
        await office.say(route, user, f"{owner}-text.", name=f"{owner}-name.", files=[file])
        await office.say(route, user, f"ask {owner}")
        await office.say(route, user, f"{owner}-answer.")
        asking = await office.say(route, user, f"form {owner}")
        values = {"street": f"{owner}-formvalue.", "floor": f"{owner}-formwrong."}
        submit = {"question_id": asking["question"]["id"], "values": values}
        for text in ("", "I will type", "3", f"{owner}-formtyped."):
            await office.say(route, user, text, **({} if text else submit))
            filled_in = await office.gateway.records.wait(int(asking["message_id"]), 60)
        assert filled_in.status == "answered"
        for _ in range(3):
            assert (await office.say(route, user, f"{owner} {'word ' * 60}"))["answer"]
        latest = (await office.ok("GET", f"/api/conversations/{route}/threads"))["items"][0]
        note = {"thread_id": latest["thread_id"], "text": f"{owner}-note."}
        await office.ok("POST", f"/api/conversations/{route}/thread/notes", json=note)
        for kind, when in (("event", {"wait_seconds": 30}), ("later", {"cron": "@yearly"})):
            event = {"address": user, "text": f"{owner}-{kind}.", **when}
            await office.ok("POST", f"/api/conversations/{route}/thread/events", json=event)
        buttons = [{"label": "Go", "value": f"{owner}-{kind}."} for kind in ("pressed", "value")]
        offer = {"address": user, "cards": [{"title": f"{owner}-card.", "buttons": buttons}]}
        sent = await office.ok("POST", f"/api/conversations/{route}/thread/messages", json=offer)
        token = sent["cards"][0]["buttons"][0]["token"]
        assert (await office.say(route, user, "", press=token))["value"] == f"{owner}-pressed."
        later = {"address": user, "text": f"{owner}-scheduled.", "send_at": "2100-01-01T00:00:00Z"}
        later["suggestions"] = [{"label": "Go", "value": f"{owner}-latervalue."}]
        later["files"] = [{"base64": base64.b64encode(f"{owner}-laterfile.".encode()).decode()}]
        self.scheduled = await office.ok(
            "POST", f"/api/conversations/{route}/thread/messages", json=later
        )

    async def go_beyond(self, route, owner):
        await self.office.say(route, f"{owner}-user.", f"{owner}-language.")
        await self.office.write(route, "room", f"{owner}-user.", f"{owner}-group.", group=True)

    def checkpoint_rows(self):
        with closing(sqlite3.connect(self.checkpoints)) as database:
            tables = ("checkpoints", "writes")
            return repr([database.execute(f"SELECT * FROM {t}").fetchall() for t in tables])

    async def held(self):
        # Another process reads the files: closing one here would drop this process's SQLite locks.
        files = [path for path in self.data.rglob("*") if path.is_file()]
        cat = await asyncio.create_subprocess_exec("cat", *files, stdout=asyncio.subprocess.PIPE)
        on_disk = (await cat.communicate())[0].decode("latin-1")
        return on_disk + await self.office.dump() + self.checkpoint_rows()

    async def assert_holds(self, owner, kinds):
        held = await self.held()
        assert [kind for kind in kinds.split() if f"{owner}-{kind}." not in held] == []
        assert owner in self.checkpoint_rows()

    async def assert_erased(self):
        held = await self.held()
        assert ERASED not in held, held[held.find(ERASED) - 80 :][:200]
        await self.assert_holds(KEPT, f"{IN_A_THREAD} {BEYOND_IT}")
        logs = "".join(self.capfd.readouterr())
        for never_held in (logs, "".join(self.seen_by_redis)):
            assert never_held
            assert (ERASED in never_held, KEPT in never_held) == (False, False)


@pytest.fixture
def files_url(request, tmp_path):
    return str(tmp_path / "data/files") if getattr(request, "param", "") == "folder" else None


@pytest.fixture
async def site(open_office, redis_server, tmp_path, capfd, importable, files_url):
    site, ready = Site(tmp_path, redis_server.url, capfd), asyncio.Event()
    watching = asyncio.create_task(site.watch_redis(ready))
    await ready.wait()
    desk = {
        "kind": "langgraph",
        "approver": "sender",
        "target": site.graph,
        "context": keep_state,
        "history": {"summary": 300},
        "summarise": importable(summarise),
        "state": {"plan": "thread", "language": "person"},
    }
    settings = {"redis_url": redis_server.url, "files_url": files_url, "lease_seconds": 3}
    async with open_office(desk=desk, **settings) as site.office:
        await site.office.add_route("x")
        await site.converse("a", KEPT)
        await site.go_beyond("a", KEPT)
        await site.converse("x", ERASED)
        await site.assert_holds(ERASED, IN_A_THREAD)
        yield site
    watching.cancel()
    await asyncio.wait([watching])


THREAD = f"bridge:x:{ERASED}-user."


@pytest.mark.parametrize("files_url", ["database", "folder"], indirect=True)
async def test_the_delete_door_leaves_nothing(site):
    assert (await site.office.delete("x", THREAD)).status == 200
    await site.assert_erased()


async def test_erasing_a_paused_thread_leaves_nothing(site):
    await site.office.say("x", f"{ERASED}-user.", f"ask {ERASED}")
    await site.office.erase(route="x", thread_id=THREAD)
    await site.assert_erased()


async def test_erasing_a_half_filled_form_leaves_nothing(site):
    office, user = site.office, f"{ERASED}-user."
    asking = await office.say("x", user, f"form {ERASED}")
    values = {"street": f"{ERASED}-halffilled."}
    await office.say("x", user, "", question_id=asking["question"]["id"], values=values)
    assert (await office.gateway.records.wait(int(asking["message_id"]), 60)).status == "paused"
    await site.assert_holds(ERASED, "halffilled")
    await office.erase(route="x", thread_id=THREAD)
    await site.assert_erased()


async def test_deleting_a_route_leaves_nothing(site):
    await site.go_beyond("x", ERASED)
    await site.office.link(f"x:{ERASED}-user.")
    await site.converse("x", ERASED)
    await site.office.ok("DELETE", "/api/conversations/x")
    await site.assert_erased()


@pytest.mark.parametrize(
    ("by", "files_url"), [("person_id", "database"), ("address", "folder")], indirect=["files_url"]
)
async def test_erasing_a_person_leaves_nothing(site, by):
    await site.go_beyond("a", ERASED)
    person = await site.office.link(f"x:{ERASED}-user.", f"a:{ERASED}-user.")
    await site.converse("a", ERASED)
    await site.office.write("a", "room", f"{KEPT}-user.", f"{KEPT} goes on", group=True)
    await site.assert_holds(ERASED, BEYOND_IT)
    await site.office.erase(**{by: person.get(by, f"{ERASED}-user.")})
    await site.assert_erased()


@pytest.mark.parametrize("linked", [False, True])
async def test_the_forget_command_leaves_nothing(site, linked):
    user = f"{ERASED}-user."
    await site.office.say("x", user, f"{ERASED}-language.")
    if linked:
        await site.office.link(f"x:{user}", "a:plain")
        await site.office.say("a", "plain", f"{ERASED}-text.")
    await site.office.say("x", user, "/forget")
    await site.office.say("x", user, "/forget confirm")
    if linked:
        # The link stays, and it holds the address.
        [person] = (await site.office.lookup(user))["people"]
        door = f"/api/people/{person['person_id']}/unlink"
        await site.office.ok("POST", door, json={"route": "x", "address": user})
    await site.assert_erased()


async def test_forgetting_an_idle_thread_leaves_nothing(site):
    cancel = {"thread_id": THREAD, "message_id": site.scheduled["message_id"]}
    await site.office.ok("POST", "/api/conversations/x/thread/cancel", json=cancel)
    door, thread = "/api/conversations/x/thread/schedules", {"thread_id": THREAD}
    for each in (await site.office.ok("GET", door, params=thread))["items"]:
        await site.office.ok("DELETE", f"{door}/{each['id']}", params=thread)
    await site.office.add_route("x", forget_idle_seconds=0.001)
    await site.office.gateway.retention.forget_idle_threads()
    await site.assert_erased()


@pytest.mark.parametrize("files_url", ["folder"], indirect=True)
@pytest.mark.parametrize(
    ("owner", "method", "store"),
    [(Folder, "delete", "files"), (AsyncSqliteSaver, "adelete_thread", "agent:desk")],
)
async def test_a_store_that_only_claims_to_have_erased_keeps_the_request_pending(
    site, monkeypatch, owner, method, store
):
    office = site.office
    with monkeypatch.context() as patched:
        patched.setattr(owner, method, lambda *_: asyncio.sleep(0))
        asked = await office.ok("POST", "/api/erasures", json={"route": "x", "thread_id": THREAD})

        async def stopped():
            erasure = await office.ok("GET", f"/api/erasures/{asked['id']}")
            return (erasure["error"] or erasure["receipt"]) and erasure

        erasure = await until(stopped)
    assert (erasure["status"], store in erasure["error"]) == ("pending", True)
    receipt = await office.receipt(asked["id"])
    assert receipt["read_back"] == ["database", "files", "agent:desk"]
    assert (receipt["told_to_forget"], receipt["counts"]["checkpoints"]) == ([], 1)
    await site.assert_erased()
