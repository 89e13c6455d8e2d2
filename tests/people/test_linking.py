import asyncio
import itertools
from functools import partial

import pytest

from tests.people.office import until, without_questions
from tests.support.races import collide


async def test_linked_addresses_share_one_thread_behind_their_earlier_ones(office):
    await office.say("a", "ann", "on a")
    await office.say("b", "anna", "on b")
    person = await office.link("a:ann", "b: anna ")
    assert person["thread_id"] == f"bridge:@person:{person['person_id']}"
    assert person["earlier_threads"] == ["bridge:a:ann", "bridge:b:anna"]
    assert (await office.say("a", "ann", "linked"))["thread_id"] == person["thread_id"]
    assert await office.recalled("b", "anna") == ["on a", "on b", "linked"]
    assert await office.threads("a") == {"bridge:a:ann", person["thread_id"]}
    assert await office.link("b:anna", "a:ann") == person
    assert (await office.ok("GET", "/api/people"))["items"] == [person]


async def test_a_person_has_one_lane_and_each_reply_goes_to_the_address_that_wrote(
    open_office, telegram, agent
):
    async with open_office({"tg": telegram.config()}) as office:
        await office.link("a:ann", "tg:5", "tg:6")
        await office.say("a", "ann", "hold", wait=0)
        await agent.held.wait()
        await office.hook("tg", telegram, telegram.message(5, "five"))
        await office.hook("tg", telegram, telegram.message(6, "six"))
        assert list(agent.runs) == ["hold"]
        agent.released.set()
        await telegram.wait_for_texts(6, 1)
        assert (telegram.texts(5), telegram.texts(6)) == (['["hold"]'], ['["hold", "five"]'])


async def test_every_conversation_of_a_linked_sender_joins_until_they_leave(office):
    await office.write("a", "ann@x.org/one", "ann@x.org", "first mail")
    person = await office.link("a:ann@x.org", "b:ann")
    later = await office.write("a", "ann@x.org/two", "ann@x.org", "second mail")
    assert (later.thread_id, later.answer) == (person["thread_id"], '["first mail"]')
    await office.write("a", "ann@x.org/three", "ann@x.org", "/unlink")
    alone = await office.write("a", "ann@x.org/two", "ann@x.org", "third mail")
    assert (alone.thread_id, alone.answer) == ("bridge:a:ann@x.org/two", "[]")


async def test_a_group_neither_joins_a_person_nor_sees_one(office):
    await office.link("a:ann", "b:ann")
    await office.say("a", "ann", "speak Welsh")
    in_group = await office.write("a", "room", "ann", "language?", group=True)
    assert (in_group.thread_id, in_group.answer) == ("bridge:a:room", "none")
    unmarked = await office.write("a", "room", "ann", "from a channel that does not say")
    assert unmarked.thread_id == "bridge:a:room"
    assert await office.recalled("b", "ann") == ["speak Welsh"]
    assert (await office.try_link("a:room", "b:ann")).json["code"] == "group_address"


async def test_person_state_comes_along_and_the_persons_own_value_stands(office):
    await office.say("a", "ann", "speak Welsh")
    await office.link("a:ann", "b:ann")
    await office.say("c", "ann", "speak Irish")
    await office.link("b:ann", "c:ann")
    assert (await office.say("c", "ann", "language?"))["answer"] == "Welsh"


async def test_merged_people_keep_both_memories_and_either_id_erases_them(office):
    first, second = await office.link("a:ann", "b:ann"), await office.link("a:nan", "c:nan")
    await office.say("a", "ann", "as ann")
    await office.say("c", "nan", "as nan")
    merged = await office.link("c:nan", "b:ann")
    assert (merged["person_id"], len(merged["addresses"])) == (first["person_id"], 4)
    assert await office.ok("GET", f"/api/people/{second['person_id']}") == merged
    assert await office.recalled("a", "nan") == ["as nan", "as ann"]
    erased = await office.ok("DELETE", f"/api/people/{second['person_id']}")
    assert erased["receipt"]["counts"]["people"] == 2
    assert await office.rows("people") == await office.rows("generations") == []


async def test_bad_links_are_refused_with_their_cause_and_change_nothing(office):
    assert (await office.try_link("a:ann", "other:ann")).json["code"] == "different_agents"
    assert (await office.try_link("a:ann", "nowhere:ann")).status == 404
    assert (await office.try_link("a:ann", "b: ")).status == 400
    assert (await office.try_link()).status == 400
    assert await office.rows("people") == []


async def test_a_key_needs_every_route_of_a_person(office):
    person = await office.link("a:ann", "b:ann")
    key, path = await office.key("a"), f"/api/people/{person['person_id']}"
    transcript = {"params": {"thread_id": person["thread_id"]}}
    for method, door, options in [
        ("GET", path, {}),
        ("GET", f"{path}/export", {}),
        ("DELETE", path, {}),
        ("GET", "/api/conversations/a/transcript", transcript),
        *(
            ("POST", f"/api/{d}", {"json": {"address": "ann"}})
            for d in ("lookup", "export", "erasures")
        ),
    ]:
        assert (await office.call(method, door, key=key, **options)).status == 403, door
    assert (await office.try_link("a:ann", "a:eve", key=key)).status == 403
    assert (await office.ok("GET", "/api/people", key=key))["items"] == []
    assert await office.ok("GET", path) == person


async def test_a_link_is_refused_while_a_turn_is_open_or_a_teardown_is_owed(office, agent):
    await office.say("a", "ann", "ask")
    assert (await office.try_link("a:ann", "b:ann")).json["code"] == "turn_in_flight"
    await office.answer("a", "ann")
    agent.forgetting_fails = True
    assert (await office.delete("a", "bridge:a:ann")).status == 503
    assert (await office.try_link("a:ann", "b:ann")).status == 409
    agent.forgetting_fails = False
    assert (await office.delete("a", "bridge:a:ann")).status == 200
    await office.link("a:ann", "b:ann")


async def test_a_link_does_not_end_a_takeover(office):
    await office.say("a", "ann", "help")
    body = {"thread_id": "bridge:a:ann", "mode": "manual"}
    await office.ok("PUT", "/api/conversations/a/thread/mode", json=body)
    await office.link("a:ann", "b:ann")
    assert (await office.say("b", "ann", "hello?"))["status"] == "silent"


async def test_an_unlinked_address_and_its_person_no_longer_see_each_other(office, agent):
    await office.say("b", "ann", "before")
    person = await office.link("a:ann", "b:ann")
    await office.say("a", "ann", "speak Welsh")
    door, body = f"/api/people/{person['person_id']}/unlink", {"route": "b", "address": "ann"}
    assert (await office.ok("POST", door, json=body))["addresses"] == [body | {"route": "a"}]
    assert (await office.call("POST", door, json=body)).status == 404
    assert await office.recalled("a", "ann") == ["speak Welsh"]
    assert await office.recalled("b", "ann") == ["before"]
    assert (await office.say("b", "ann", "language?"))["answer"] == "none"
    await until(lambda: asyncio.sleep(0, agent.generations[person["thread_id"]] in agent.forgotten))


async def link_at_each_write(office, prepare, action, together):
    """Yields a new user each time, with what their `action` gave and the status of the link."""
    for write in itertools.count():
        await prepare(user := f"u{write}")
        link = partial(office.try_link, f"a:{user}", f"b:{user}")
        result, linked = await collide(
            office.gateway.store, partial(action, user), link, write=write, together=together
        )
        if linked is None:
            return
        assert linked.status in (200, 409)
        await office.link(f"a:{user}", f"b:{user}")
        yield user, result, linked.status


@pytest.mark.parametrize("together", [False, True])
async def test_messages_that_race_a_link_are_each_answered_after_all_earlier_ones(office, together):
    async def talk(user):
        return [await office.say("a", user, text) for text in "12"]

    statuses = set()
    greet = partial(office.say, "a", text="0")
    async for user, records, status in link_at_each_write(office, greet, talk, together):
        assert [without_questions(each["answer"]) for each in records] == [["0"], ["0", "1"]]
        assert await office.recalled("b", user) == list("012")
        statuses.add(status)
    assert together or statuses == {200, 409}


@pytest.mark.parametrize("together", [False, True])
async def test_a_thread_whose_delete_races_a_link_is_never_read_again(office, together):
    def delete(user):
        return office.delete("a", f"bridge:a:{user}")

    statuses = set()
    confide = partial(office.say, "a", text="secret")
    async for user, deleted, status in link_at_each_write(office, confide, delete, together):
        assert deleted.json["removed"] == 1
        assert await office.recalled("b", user) == []
        statuses.add(status)
    assert together or statuses == {200, 409}


async def test_links_that_race_each_other_make_one_person(office):
    await asyncio.gather(*(office.link(f"a:u{n}", f"a:u{n + 1}") for n in (0, 2, 4, 1, 3)))
    [person] = (await office.ok("GET", "/api/people"))["items"]
    assert sorted(each["address"] for each in person["addresses"]) == [f"u{n}" for n in range(6)]


async def test_an_operators_send_to_a_person_never_goes_to_an_address_that_has_left(
    open_office, telegram
):
    async with open_office({"tg": telegram.config()}) as office:
        person = await office.link("tg:5", "tg:6")
        await office.chat("tg", telegram, 6, "hello")
        await office.chat("tg", telegram, 6, "/unlink")
        body = {"thread_id": person["thread_id"], "text": "Your results"}
        await office.ok("POST", "/api/conversations/tg/thread/messages", json=body)
        assert telegram.texts(5) == ["Your results"]
