import asyncio

import pytest

from bridge.erasure.retention import close_idle
from tests.people.office import until


@pytest.fixture
async def person(office):
    await office.say("a", "ann", "before")
    return await office.link("a:ann", "b:ann")


async def test_the_delete_door_forgets_a_person_thread_on_every_route(office, person):
    await office.say("a", "ann", "one")
    await office.say("b", "ann", "speak Welsh")
    assert (await office.delete("b", person["thread_id"])).json["removed"] == 2
    assert (await office.threads("a"), await office.threads("b")) == ({"bridge:a:ann"}, set())
    assert await office.recalled("a", "ann") == []
    kept = await office.say("a", "ann", "language?")
    assert (kept["thread_id"], kept["answer"]) == (person["thread_id"], "Welsh")


async def test_deleting_a_person_thread_drops_its_context_even_before_its_first_message(
    office, person
):
    assert (await office.delete("b", person["thread_id"])).json["removed"] == 0
    assert await office.recalled("b", "ann") == []


async def test_an_unknown_person_or_a_route_that_is_not_theirs_is_not_found(office, person):
    assert (await office.delete("c", person["thread_id"])).status == 404
    assert (await office.delete("a", "bridge:@person:nobody")).status == 404
    assert await office.recalled("b", "ann") == ["before"]


@pytest.mark.parametrize("named", [0, 1])
async def test_either_id_of_merged_people_deletes_both_their_threads(office, person, named):
    both = [person, await office.link("c:ann", "c:nan")]
    await office.say("b", "ann", "one")
    await office.say("c", "nan", "two")
    await office.link("a:ann", "c:ann")
    assert (await office.delete("a", both[named]["thread_id"])).json["removed"] == 2
    assert await office.recalled("c", "ann") == []


async def test_deleting_an_earlier_thread_takes_it_from_a_turn_that_has_read_it(
    office, person, agent
):
    asking = asyncio.create_task(office.say("b", "ann", "hold"))
    await agent.held.wait()
    assert (await office.delete("a", "bridge:a:ann")).json["removed"] == 1
    assert agent.generations[person["thread_id"]] in agent.forgotten
    agent.released.set()
    assert ((await asking)["answer"], agent.runs["hold"]) == ("[]", 2)


async def test_a_person_outlives_a_deleted_route_until_they_have_no_other(office):
    for route in "xy":
        await office.add_route(route)
    await office.say("x", "ann", "before")
    person = await office.link("x:ann", "y:ann")
    await office.say("x", "ann", "speak Welsh")
    await office.ok("DELETE", "/api/conversations/x")
    shown = await office.ok("GET", f"/api/people/{person['person_id']}")
    assert (shown["routes"], shown["earlier_threads"]) == (["y"], [])
    assert await office.found("ann", route="x") == {person["thread_id"]}
    await office.ok("DELETE", "/api/conversations/y")
    for table in ("people", "links", "former_links", "generations", "states"):
        assert await office.rows(table) == []


async def test_forget_erases_the_state_that_each_address_had_before_the_link(office):
    await office.say("a", "ann", "speak Welsh")
    await office.say("b", "ann", "speak Manx")
    await office.link("a:ann", "b:ann")
    for text in ("/forget", "/forget confirm"):
        await office.say("b", "ann", text)
    assert await office.rows("states") == []
    assert "Welsh" not in await office.dump()


async def merge_after_reading(office):
    said = await office.say("a", "ann", "before")
    await office.link("c:ann", "c:nan")
    absorbed = await office.link("a:ann", "b:ann")
    await office.say("b", "ann", "one")
    return said, absorbed, await office.link("a:ann", "c:ann")


@pytest.mark.parametrize("way", ["delete", "redact", "unlink"])
async def test_an_absorbed_persons_agent_forgets_an_earlier_thread_that_it_had_read(
    office, agent, way
):
    said, absorbed, _ = await merge_after_reading(office)

    async def forgotten():
        return agent.generations[absorbed["thread_id"]] in agent.forgotten

    if way == "delete":
        await office.delete("a", said["thread_id"])
    elif way == "redact":
        body = {"thread_id": said["thread_id"], "message_ids": [said["message_id"]]}
        await office.ok("POST", "/api/conversations/a/thread/redact", json=body)
    else:
        await office.say("a", "ann", "/unlink")
        await until(forgotten)
    assert await forgotten()
    assert await office.recalled("c", "ann") == ["one"]


async def test_an_absorbed_threads_agent_forgets_what_it_read_though_the_survivors_went_first(
    office, agent
):
    said, absorbed, survivor = await merge_after_reading(office)
    await office.say("c", "nan", "two")
    key = agent.generations[absorbed["thread_id"]]
    own = agent.generations[survivor["thread_id"]]
    ids = [row.id for row in await office.rows("generations") if row.key == own]
    closed = await office.store.transact(close_idle, ids, dict.fromkeys("abc", 0), 60)
    await office.gateway.eraser.finish(*closed)
    assert (await office.delete("a", said["thread_id"])).status == 200

    assert key in agent.forgotten
    assert await office.recalled("c", "ann") == []
