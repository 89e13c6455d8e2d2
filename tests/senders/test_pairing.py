"""Under pairing a stranger gets a code and no turn."""

import asyncio

import pytest

from bridge.senders.pairings import CODE_LASTS_S, MOST_WAITING
from bridge.store import transaction
from bridge.workers.sweep import tidy
from tests.senders.desk import code_in
from tests.support import cases
from tests.support.scripting import eventually
from tests.support.traces import holds

LET_IN = "You have been let in. Please send your message again."
GROUP = -1005550001


@pytest.fixture
async def desk(open_desk):
    async with open_desk(allow="pairing") as opened:
        yield opened


@pytest.mark.parametrize(
    "kind", [cases.TelegramWebhook, cases.SlackEvents, cases.WhatsApp, cases.TwilioSms]
)
async def test_a_stranger_is_answered_only_once_approved(open_desk, kind):
    async with open_desk(kind, allow="pairing") as desk:
        code = await desk.ask_for_code()
        [waiting] = await desk.get("/api/senders", status="waiting")
        assert (waiting["code"], waiting["address"]) == (code, str(desk.peer))
        assert await desk.get("threads") == []

        typed = f" {code.lower().replace('-', ' ').replace('0', 'o').replace('1', 'l')}\n"
        assert (await desk.post("/api/senders/approve", code=typed))["status"] == "approved"

        assert desk.texts()[1:] == [LET_IN]
        assert await desk.exchange("hello") == "Re: hello"
        assert desk.heard == ["hello"]
        await desk.post("/api/senders/approve", 404, code=code)


async def test_nothing_that_a_stranger_writes_is_stored_and_they_are_told_once(desk):
    named = {"from": {"id": desk.peer, "is_bot": False, "first_name": "violet-name"}}
    first = await desk.write("violet-text", **named)
    await asyncio.gather(*(desk.write(f"violet {n}") for n in range(20)))
    for command in ("/link", "/forget", "/stop"):
        await desk.write(command)
    edit, press = desk.fake.edit(first, "violet-edit"), desk.fake.press(desk.peer, "1.1.0")
    await desk.case.deliver(first, edit, press, desk.fake.photo(desk.peer, b"violet"))

    assert len(desk.texts()) == 1
    assert (desk.heard, await desk.get("threads")) == ([], [])
    assert not await holds(desk.chat, "violet")


async def test_a_crowd_is_bounded_and_shuts_nobody_out(desk):
    await desk.pair()
    crowd = range(1000, 1020 + MOST_WAITING)
    await asyncio.gather(*(desk.write("hi", peer) for peer in crowd))

    assert len(await desk.get("/api/senders", status="waiting")) == MOST_WAITING
    assert sum(len(desk.texts(peer)) for peer in crowd) == MOST_WAITING
    assert await desk.exchange("still here") == "Re: still here"
    await desk.post("senders", address=" 2001")
    assert await desk.exchange("added", 2001) == "Re: added"
    first = (await desk.chat.call("GET", "/api/senders?limit=30")).json
    rest = await desk.get("/api/senders", cursor=first["next_cursor"])
    assert len({each["id"] for each in first["items"] + rest}) == MOST_WAITING + 2


async def test_a_code_expires_and_leaves_nothing(desk):
    code = await desk.ask_for_code()
    desk.move_clock(CODE_LASTS_S + 1)

    await desk.post("/api/senders/approve", 404, code=code)
    assert await desk.get("/api/senders") == []
    await tidy(desk.chat.gateway.store)
    assert not await holds(desk.chat, str(desk.peer))
    assert await desk.ask_for_code() != code


async def test_someone_refused_hears_nothing_until_that_is_revoked(desk):
    await desk.post("/api/senders/refuse", code=await desk.ask_for_code())
    desk.move_clock(CODE_LASTS_S + 1)
    await desk.write("again")
    assert len(desk.texts()) == 1

    [refused] = await desk.get("/api/senders", status="Refused")
    await desk.post("senders/revoke", id=refused["id"])
    await desk.pair()
    assert await desk.exchange("hello") == "Re: hello"


async def test_revoking_ends_what_the_sender_has_under_way(desk):
    await desk.pair()
    await desk.pair(8)
    await desk.write("hang")
    await desk.write("behind it")
    await eventually(lambda: desk.heard)

    await desk.post("senders/revoke", address=str(desk.peer))

    records = await desk.get("transcript", thread_id=f"bridge:test:{desk.peer}")
    assert [record["status"] for record in records] == ["cancelled"] * 2
    assert code_in(await desk.exchange("hello?"))
    assert await desk.exchange("another", 8) == "Re: another"
    assert desk.heard == ["hang", "another"]
    await desk.post("senders/revoke", 404, address="9")


async def test_a_group_hears_approved_members_alone_and_gets_no_code(desk):
    await desk.pair(7)
    await desk.write("@Desk_bot stranger", GROUP, user=8)
    assert await desk.exchange("@Desk_bot member", GROUP, user=7) == "Re: member"
    assert (desk.heard, desk.texts(8)) == (["member"], [])
    assert [each["address"] for each in await desk.get("/api/senders")] == ["7"]


async def test_a_link_lets_nobody_in(desk):
    await desk.pair(7)
    command = (await desk.exchange("/link", 7)).partition(": ")[2].splitlines()[0]
    assert code_in(await desk.exchange(command, 8))
    assert await desk.get("/api/people") == []

    await desk.post("/api/people", addresses=[{"route": "test", "address": a} for a in "78"])
    await desk.write("linked by the operator", 8)
    assert await desk.exchange("hello", 7) == "Re: hello"
    assert desk.heard == ["hello"]


async def test_an_approval_follows_a_whatsapp_user_and_not_their_number(open_desk):
    async with open_desk(cases.WhatsApp, allow="pairing") as desk:
        await desk.pair(user="US.1")
        await desk.write("number hidden", "US.1")
        await eventually(lambda: desk.texts("US.1"))
        assert code_in(await desk.exchange("I have this number now", user="US.2"))
        assert desk.heard == ["number hidden"]

        await desk.pair("US.3")
        await desk.exchange("order", "+14155550133", user="US.3")
        desk.case.peer = "+14155550133"
        press = desk.case.press("Confirm")
        press["entry"][0]["changes"][0]["value"]["messages"][0]["from_user_id"] = "US.3"
        await desk.case.deliver(press)
        await eventually(lambda: "Chose Confirm" in desk.texts("+14155550133"))


async def test_the_messages_door_gives_the_code_in_its_refusal(open_desk):
    async with open_desk(cases.Api, allow="pairing") as desk:
        refused = await desk.post("messages", 403, user="ana", text="violet")
        assert refused["code"] == "not_paired"
        await desk.post("/api/senders/approve", code=code_in(refused["detail"]))
        record = await desk.post("messages", user="ana", text="hello", wait_seconds=10)
        assert record["answer"] == "Re: hello"
        assert not await holds(desk.chat, "violet")


async def test_a_key_decides_only_with_write_and_on_its_own_routes(desk):
    code = await desk.ask_for_code()
    elsewhere = await desk.key("read", "write", routes=["other"])

    await desk.post("/api/senders/approve", 403, await desk.key("read", "operate"), code=code)
    for verb in ("approve", "refuse"):
        await desk.post(f"/api/senders/{verb}", 404, elsewhere, code=code)
    assert await desk.get("/api/senders", elsewhere) == []
    [waiting] = await desk.get("/api/senders")
    await desk.post("/api/conversations/other/senders/revoke", 404, elsewhere, id=waiting["id"])
    await desk.post(
        "/api/senders/approve", 200, await desk.key("write", routes=["test"]), code=code
    )

    entry = (await desk.get("/api/audit"))[0]
    assert (entry["action"], entry["route"]) == ("approve_sender", "test")
    assert entry["ids"] == [waiting["id"]]
    assert str(desk.peer) not in str(entry)


async def test_forgetting_a_thread_leaves_no_address_and_locks_nobody_out(desk):
    await desk.pair()
    await desk.exchange("/forget")
    assert "erased" in await desk.exchange("/forget confirm")

    assert not await holds(desk.chat, str(desk.peer))
    assert [each["address"] for each in await desk.get("/api/senders")] == [None]
    assert await desk.exchange("back") == "Re: back"
    assert [each["address"] for each in await desk.get("/api/senders")] == [str(desk.peer)]


@pytest.mark.parametrize("decision", [None, "approve", "refuse"])
async def test_a_pairing_is_found_exported_and_erased_with_its_address(desk, decision):
    code, address = await desk.ask_for_code(), str(desk.peer)
    await desk.pair(8)
    if decision:
        await desk.post(f"/api/senders/{decision}", code=code)

    assert (await desk.post("/api/lookup", address=address))["pairings"] == 1
    exported = await desk.post("/api/export", address=address)
    assert [each["address"] for each in exported["pairings"]] == [address]
    assert (await desk.erase(address))["counts"]["pairings"] == 1

    assert not await holds(desk.chat, address)
    assert [each["address"] for each in await desk.get("/api/senders")] == ["8"]
    assert await desk.ask_for_code() != code


async def test_a_deleted_route_takes_its_senders_with_it(open_desk):
    async with open_desk() as desk:
        made, table = "/api/conversations/made", {"agent": "echo", "channel": {"kind": "api"}}
        await desk.chat.call("PUT", made, json=table | {"allow": "pairing"})
        await desk.post(f"{made}/senders", address="violet")
        await desk.chat.call("DELETE", made)
        assert not await holds(desk.chat, "violet")
        await desk.chat.call("PUT", made, json=table | {"allow": "pairing"})
        await desk.post(f"{made}/messages", 403, user="violet", text="hello")
        assert (await desk.post("senders", 409, address="7"))["code"] == "route_without_pairing"


async def test_a_route_with_neither_pairing_nor_opt_outs_never_asks(open_desk, monkeypatch):
    statements, prepare = [], transaction.prepare

    def noting(*arguments):
        statements.append((prepared := prepare(*arguments)).sql)
        return prepared

    async with open_desk(allow="everyone") as desk:
        monkeypatch.setattr(transaction, "prepare", noting)
        assert await desk.exchange("stop") == "Re: stop"
    assert any("outbox" in sql for sql in statements)
    assert [sql for sql in statements if sql.startswith("SELECT") and "pairings" in sql] == []
    assert [sql for sql in statements if "opt_outs" in sql] == []
