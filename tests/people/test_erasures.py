import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from bridge.agents.python import PythonAgentConfig
from bridge.erasure import eraser, plans, redaction
from bridge.erasure.receipts import Receipt
from bridge.history.storage import Folder
from bridge.store.tables.threads import generations
from bridge.values.errors import ConflictError
from bridge.values.messages import Attachment
from tests.people.office import until

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


async def a_person_and_a_neighbour(office):
    await office.say("a", "violet", "speak violet")
    await office.write("a", "room", "violet", "violet in the room", group=True)
    person = await office.link("a:violet", "b:violet")
    await office.say("b", "violet", "violet, linked")
    await office.say("a", "bob", "speak Irish")
    return person


async def assert_only_the_neighbour_is_left(office):
    assert "violet" not in await office.dump()
    assert await office.rows("people") == await office.rows("links") == []
    assert (await office.say("a", "bob", "language?"))["answer"] == "Irish"


async def test_an_address_erases_its_person_and_ends_in_a_receipt(office, agent):
    person = await a_person_and_a_neighbour(office)
    asked = await office.call("POST", "/api/erasures", json={"address": " violet "})
    assert (asked.status, asked.json["progress"]["threads_total"]) == (202, 2)
    receipt = await office.receipt(asked.json["id"])
    assert {name: n for name, n in receipt["counts"].items() if n} == {
        "threads": 2,
        "records": 2,
        "history_messages": 4,
        "states": 1,
        "group_messages": 1,
        "links": 2,
        "people": 1,
        "checkpoints": 2,
    }
    assert (receipt["asked_by"], receipt["asked_at"] < receipt["verified_at"]) == ("admin", True)
    assert agent.generations[person["thread_id"]] in agent.forgotten
    assert (await office.call("GET", f"/api/people/{person['person_id']}")).status == 404
    await assert_only_the_neighbour_is_left(office)


async def test_receipts_are_paged_and_shown_only_to_keys_that_reach_their_routes(office):
    first, second = [await office.erase(route=r, thread_id=f"bridge:{r}:nobody") for r in "ab"]
    page = await office.ok("GET", "/api/erasures", params={"limit": 1})
    rest = await office.ok("GET", "/api/erasures", params={"cursor": page["next_cursor"]})
    assert [each["receipt"] for each in page["items"] + rest["items"]] == [second, first]
    key = await office.key("a")
    assert len((await office.ok("GET", "/api/erasures", key=key))["items"]) == 1
    assert (await office.call("GET", f"/api/erasures/{second['id']}", key=key)).status == 403
    assert (await office.call("GET", "/api/erasures/%00")).status == 404


async def test_a_request_that_names_no_one_subject_is_refused(office):
    for body, status in [
        ({}, 400),
        ({"address": "ann", "person_id": "1"}, 400),
        ({"thread_id": "bridge:a:ann"}, 400),
        ({"route": "a", "thread_id": "bridge:b:ann"}, 400),
        ({"address": ""}, 400),
        ({"address": "ann", "route": "misspelt"}, 404),
        ({"person_id": "nobody"}, 404),
    ]:
        assert (await office.call("POST", "/api/erasures", json=body)).status == status, body
    assert await office.rows("erasures") == []


@pytest.mark.parametrize("text", ["hold violet", "ask violet"])
async def test_an_erasure_cancels_open_turns_instead_of_waiting(office, agent, text):
    await office.say("a", "ann", text, wait=0)
    await until(lambda: asyncio.sleep(0, agent.runs[text]))
    await office.erase(route="a", thread_id="bridge:a:ann")
    assert "violet" not in await office.dump()
    assert await office.recalled("a", "ann") == []


async def test_an_erasure_ends_under_a_flood_and_strands_no_thread(office):
    person = await a_person_and_a_neighbour(office)
    sent, stop = [], asyncio.Event()

    async def flood(route):
        while not stop.is_set():
            body = {"user": "violet", "text": f"flood-{len(sent)}-{route}.", "wait_seconds": 0.01}
            answer = await office.call("POST", f"/api/conversations/{route}/messages", json=body)
            assert answer.status in (200, 202, 503)
            sent.append(body["text"])

    floods = asyncio.gather(*map(flood, "ab"))
    await until(lambda: asyncio.sleep(0, len(sent) > 10))
    before = list(sent)
    await office.erase(person_id=person["person_id"])
    stop.set()
    await floods
    held = await office.dump()
    assert [text for text in (*before, person["person_id"], "speak violet") if text in held] == []
    for route in "ab":
        await office.erase(address="violet", route=route)
    await assert_only_the_neighbour_is_left(office)


async def test_a_mailbox_with_many_threads_is_erased_in_steps(office):
    await asyncio.gather(*(office.write("a", f"violet/{n}", "violet", "hi") for n in range(120)))
    assert (await office.erase(address="violet"))["counts"]["threads"] == 120
    assert "violet" not in await office.dump()


async def test_a_failing_agent_keeps_the_erasure_pending_and_its_person_unlinkable(
    open_office, agent
):
    async with open_office(lease_seconds=1, sync_door_wait_seconds=0.3) as office:
        person = await a_person_and_a_neighbour(office)
        agent.forgetting_fails = True
        asked = await office.call("DELETE", f"/api/people/{person['person_id']}")
        assert (asked.status, asked.json["receipt"]) == (202, None)

        async def error():
            return (await office.ok("GET", f"/api/erasures/{asked.json['id']}"))["error"]

        assert "ConnectionError" in await until(error)
        assert (await office.try_link("a:violet", "a:bob")).json["code"] == "erasure_pending"
        agent.forgetting_fails = False
        await office.receipt(asked.json["id"])
        await assert_only_the_neighbour_is_left(office)


async def test_no_receipt_is_given_while_a_store_still_holds_something(office, monkeypatch):
    await office.say("a", "ann", "hello")
    monkeypatch.setattr(eraser, "_DELETE_INDEXES", [])
    asked = await office.ok("POST", "/api/erasures", json={"address": "ann"})

    async def stopped():
        erasure = await office.ok("GET", f"/api/erasures/{asked['id']}")
        return erasure["error"] and erasure

    erasure = await until(stopped)
    assert (erasure["status"], erasure["error"]) == ("pending", "rows remain in indexes")


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (plans.Planner, "next_threads"),
        (eraser, "checkpoints"),
        (eraser, "erase_short_histories"),
        (eraser, "erase_rows"),
        (eraser, "discharge"),
        (redaction, "blank_turns"),
        (plans.Planner, "release"),
        (plans, "verify"),
        (plans.Planner, "complete"),
    ],
)
async def test_a_gateway_that_stops_at_any_step_leaves_the_rest_to_the_next(
    open_office, monkeypatch, owner, step
):
    reached, works = [], getattr(owner, step)

    def die_before_committing(*arguments):
        works(*arguments)
        reached.append(step)
        raise ConnectionError

    async with open_office() as office:
        person = await a_person_and_a_neighbour(office)
        monkeypatch.setattr(owner, step, die_before_committing)
        asked = await office.ok("POST", "/api/erasures", json={"person_id": person["person_id"]})
        await until(lambda: asyncio.sleep(0, reached))
    monkeypatch.setattr(owner, step, works)
    async with open_office() as office:
        counts = (await office.receipt(asked["id"]))["counts"]
        assert (counts["threads"], counts["states"], counts["links"]) == (2, 1, 2)
        await assert_only_the_neighbour_is_left(office)


@on_sqlite
async def test_a_receipt_erases_again_in_an_older_copy_and_spares_what_came_after(
    open_office, tmp_path
):
    copy = tmp_path / "copy.db"
    async with open_office() as office:
        await a_person_and_a_neighbour(office)
    with closing(sqlite3.connect(tmp_path / "data/bridge.db")) as database:
        database.execute("VACUUM INTO ?", [str(copy)])
    async with open_office() as office:
        receipt = Receipt(**await office.erase(address="violet"))
        await office.say("a", "violet", "back again")
        await office.gateway.erasures.reapply(receipt)
        assert await office.recalled("a", "violet") == ["back again"]
    async with open_office(database_url=f"sqlite:///{copy}") as office:
        await office.say("c", "violet", "speak Manx")
        await office.write("a", "hall", "violet", "later in the hall", group=True)
        assert (await office.gateway.erasures.reapply(receipt)).receipt == receipt
        held = await office.dump()
        assert [text for text in ("speak violet", "violet in", "violet, l") if text in held] == []
        assert "later in the hall" in held
        assert await office.rows("people") == []
        assert (await office.say("c", "violet", "language?"))["answer"] == "Manx"
    async with open_office(database_url=f"sqlite:///{tmp_path}/elsewhere.db") as office:
        with pytest.raises(ConflictError, match="another installation"):
            await office.gateway.erasures.reapply(receipt)


async def test_a_receipt_claims_no_checkpoint_of_an_agent_that_cannot_forget(office):
    await office.say("other", "violet", "hello")
    counts = (await office.erase(address="violet"))["counts"]
    assert (counts["threads"], counts["checkpoints"]) == (1, 0)


async def test_a_receipt_names_a_departed_agent_that_met_them_only_in_a_group(office):
    await office.write("a", "room", "violet", "violet in the room", group=True)
    served = update(generations).values(agents="retired\ndesk")
    await office.store.transact(lambda tx: tx.run(served))
    assert (await office.erase(address="violet"))["unreached_agents"] == ["retired"]


async def test_a_receipt_does_not_claim_to_have_read_back_what_a_hook_erases(office):
    await a_person_and_a_neighbour(office)
    receipt = await office.erase(address="violet")
    assert (receipt["read_back"], receipt["told_to_forget"]) == (["database"], ["agent:desk"])


async def test_a_receipt_counts_the_checkpoints_of_an_agent_whose_table_names_no_hook(
    open_office, agent, monkeypatch
):
    forgetful = SimpleNamespace(run=agent.reply, forget=agent.forget)
    monkeypatch.setattr(PythonAgentConfig, "open", lambda *_: forgetful)
    async with open_office(desk={"kind": "python", "target": agent.reply}) as office:
        await office.say("a", "violet", "hello")
        assert (await office.erase(address="violet"))["counts"]["checkpoints"] == 1


async def test_their_file_in_a_group_is_read_back_and_a_neighbours_is_spared(
    open_office, tmp_path, monkeypatch
):
    folder, delete, ignored = tmp_path / "files", Folder.delete, []

    async def ignore_the_first(objects, keys):
        if ignored:
            await delete(objects, keys)
        ignored.append(keys)

    async with open_office(files_url=str(folder), lease_seconds=1) as office:
        for sender in ("violet", "bob"):
            file = Attachment(data=sender.encode(), name="a.png", media_type="image/png")
            await office.write("a", "room", sender, "look", group=True, attachments=(file,))
        monkeypatch.setattr(Folder, "delete", ignore_the_first)
        assert (await office.erase(address="violet"))["read_back"] == ["database", "files"]
    assert [path.read_bytes() for path in folder.glob("??/*")] == [b"bob"]
