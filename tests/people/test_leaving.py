"""Amy's app and Zed's phone were linked, both wrote, and Zed has left."""

import base64
import json

import pytest
from sqlalchemy import delete

from bridge.erasure import retention
from bridge.store.tables.threads import authors

ZED = "+447400123456"


@pytest.fixture
async def office(open_office, phone_routes):
    async with open_office(phone_routes) as opened:
        yield opened


async def unlink(office, person, route, address):
    door = f"/api/people/{person['person_id']}/unlink"
    await office.ok("POST", door, json={"route": route, "address": address})


@pytest.fixture
async def person(office, twilio):
    linked = await office.link("a:amy", f"uk:{ZED}")
    await office.say("a", "amy", "amy first")
    await office.chat("uk", twilio, ZED, "speak zedish")
    body = {"address": ZED, "text": "told to zed"}
    await office.ok("POST", "/api/conversations/uk/thread/messages", json=body)
    await unlink(office, linked, "uk", ZED)
    return linked


async def expire_records(office):
    ids = [row.id for row in await office.rows("records")]
    await office.store.transact(retention._expire, ids, 2e10)


async def export(office, address):
    return json.dumps(await office.ok("POST", "/api/export", json={"address": address}))


async def test_a_limited_key_erases_nothing_beyond_its_routes(office, person):
    key, named = await office.key("uk"), {"thread_id": person["thread_id"]}
    for method, door, options in [
        ("POST", "/api/erasures", {"json": {"address": ZED}}),
        ("POST", "/api/erasures", {"json": {"route": "uk", **named}}),
        ("DELETE", "/api/conversations/uk/thread", {"params": named}),
    ]:
        assert (await office.call(method, door, key=key, **options)).status == 403, options
    assert await office.recalled("a", "amy") == ["amy first", "speak zedish"]
    unlimited = (await office.ok("POST", "/api/keys", json={"grants": ["write"]}))["key"]
    await office.ok("DELETE", "/api/conversations/uk/thread", params=named, key=unlimited)
    assert await office.recalled("a", "amy") == []


async def test_a_limited_key_cannot_erase_a_person_through_one_that_they_have_left(office, person):
    later = await office.link(f"uk:{ZED}", "uk:+447400123457")
    door = f"/api/people/{later['person_id']}"
    assert (await office.call("DELETE", door, key=await office.key("uk"))).status == 403


@pytest.mark.parametrize("expired", [False, True])
async def test_each_export_has_what_its_own_addresses_wrote_and_were_told(office, person, expired):
    if expired:
        await expire_records(office)
    amys, zeds = await export(office, "amy"), await export(office, ZED)
    assert "amy first" in amys
    assert [each for each in ("zed", ZED) if each in amys] == []
    [shared] = json.loads(zeds)["shared_threads"]
    told = ["speak zedish", '["amy first"]', "told to zed"]
    assert [each["content"] for each in shared["history"]] == told
    assert [each["value"] for each in json.loads(zeds)["person_state"]] == ["zedish"]


@pytest.mark.parametrize("expired", [False, True])
async def test_erasing_the_one_who_left_keeps_the_others_words_and_no_echo_of_theirs(
    office, person, agent, expired
):
    assert "zedish" in (await office.say("a", "amy", "amy again"))["answer"]
    if expired:
        await expire_records(office)
    receipt = await office.erase(address=ZED)
    assert (receipt["counts"]["group_messages"], receipt["counts"]["states"]) == (2, 1)
    held = await office.dump()
    assert [each for each in ("zedish", "to zed", ZED) if each in held] == []
    assert agent.generations[person["thread_id"]] in agent.forgotten
    assert await office.recalled("a", "amy") == ["amy first", "amy again"]


async def test_a_turn_of_unknown_author_is_exported_to_nobody_and_erased_with_whoever_left(
    office, person
):
    await expire_records(office)
    await office.store.transact(lambda tx: tx.run(delete(authors)))
    assert "zed" not in await export(office, "amy")
    assert "amy" not in await export(office, ZED)
    await office.say("a", "amy", "amy again")
    await office.erase(address=ZED)
    assert "zedish" not in await office.dump()
    assert await office.recalled("a", "amy") == ["amy again"]


async def test_a_person_with_no_address_goes_with_the_last_of_those_who_left(office, person):
    await unlink(office, person, "a", "amy")
    await office.erase(address=ZED)
    assert "amy first" in await export(office, "amy")
    await office.erase(address="amy")
    assert await office.rows("people") == await office.rows("generations") == []


async def test_an_address_that_an_operator_unlinks_gets_no_more_from_the_persons_memory(
    office, agent
):
    person = await office.link("a:amy", "b:eve")
    await office.say("a", "amy", "hold my secret", wait=0)
    await agent.held.wait()
    prying = await office.say("b", "eve", "?", wait=0)
    await unlink(office, person, "b", "eve")
    agent.released.set()
    ended = await office.gateway.records.wait(int(prying["message_id"]), 60)
    assert (ended.status, ended.answer) == ("cancelled", None)
    assert await office.recalled("a", "amy") == ["hold my secret"]


async def test_an_export_has_the_files_of_a_message_that_is_still_waiting(office, agent):
    file = {"base64": base64.b64encode(b"passport").decode(), "name": "id.png"}
    await office.say("a", "amy", "hold", wait=0, files=[file])
    await agent.held.wait()
    [thread] = json.loads(await export(office, "amy"))["threads"]
    agent.released.set()
    assert [(f["name"], f["base64"]) for f in thread["waiting_files"]] == [
        ("id.png", file["base64"])
    ]
