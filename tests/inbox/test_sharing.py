"""Assignment and notes."""

import asyncio

from bridge.admin.audit import AuditEntry
from bridge.maintenance.repeating import repeat_erasures
from tests.gateway.driving import problem


def assign(desk, item, key, assignee, expected=None):
    return desk.act("PUT", "assignment", item, key, assignee=assignee, expected=expected)


async def notes(desk, item, **query):
    return [each["text"] for each in (await desk.act("GET", "notes", item, **query)).json["items"]]


async def test_of_two_operators_who_take_a_thread_at_once_one_is_told_who_has_it(desk):
    keys = [await desk.key("Ana"), await desk.key("Ben")]
    item = await desk.say("a", "quin", "refund")
    await desk.say("a", "other", "refund")

    answers = await asyncio.gather(*(assign(desk, item, key, "me") for key in keys))
    (won, winner), (lost, loser) = sorted(
        zip(answers, keys, strict=True), key=lambda p: p[0].status
    )
    assert (won.json["assignee"], problem(lost)) == (winner["name"], (409, "assignment_changed"))
    assert winner["name"] in lost.json["detail"]
    assert (await assign(desk, item, winner, "me")).status == 200

    assert await desk.listed(winner, assignee="me") == [("question", "quin")]
    assert await desk.listed(loser, assignee="me") == []
    assert await desk.listed(loser, assignee=winner["name"].upper()) == [("question", "quin")]
    assert await desk.listed(loser, assignee="none") == [("question", "other")]
    assert (await desk.page(winner))["waiting"] == {"total": 2, "mine": 1, "unassigned": 1}

    assert (await assign(desk, item, loser, "me", winner["name"])).json["assignee"] == loser["name"]
    entry = (await desk.ok("GET", "/api/audit?action=assign_thread"))["items"][0]
    assert entry["key_names"] == {loser["id"]: loser["name"]}
    assert (await assign(desk, item, loser, None, "me")).json["assignee"] is None


async def test_a_thread_goes_only_to_someone_who_can_work_on_it(desk):
    await desk.key("Elsewhere", routes=["b"])
    await desk.key("Reader", ["read"])
    nameless, old, new = await desk.key(""), await desk.key("Ana Li"), await desk.key("Ana Li")
    item = await desk.say("a", "quin", "refund")

    for name in ("Elsewhere", "Reader", "Anna"):
        assert problem(await assign(desk, item, None, name)) == (400, "unknown_operator")
    assert (await desk.act("PUT", "assignment", item, assignee="me")).status == 400
    assert (await assign(desk, item | {"thread_id": "bridge:a:nobody"}, None, "me")).status == 404
    assigned = (await assign(desk, item, None, " ana  li")).json
    assert assigned["operators"] == ["admin", "Ana Li", f"key {nameless['id']}"]

    for key, assignee in ((old, "Ana Li"), (new, None)):
        await desk.call("DELETE", f"/api/keys/{key['id']}")
        assert (await desk.items())[0]["assignee"] == assignee


async def test_a_note_reaches_neither_the_agent_nor_the_participant(desk):
    ana = await desk.key("Ana")
    item = await desk.say("a", "quin", "refund")
    written = [await desk.act("POST", "notes", item, ana, text="violet", id="n1") for _ in "12"]
    assert written[0].json == written[1].json
    assert (written[0].status, written[0].json["author"]) == (201, "Ana")
    reused = await desk.act("POST", "notes", item, ana, text="other", id="n1")
    assert problem(reused) == (409, "id_reused")
    assert (await desk.act("POST", "notes", item, text=" \n")).status == 400
    await desk.act("POST", "notes", item, text="second")
    assert await notes(desk, item) == ["second", "violet"]
    assert await notes(desk, item, limit=1) == ["second"]

    await desk.act("POST", "answer", item, answer="no")
    recalled = await desk.say("a", "quin", "recall")
    await desk.quiet()
    assert "Told no" in recalled["answer"]
    assert "violet" not in str([recalled, desk.application.texts("quin")])
    assert "violet" not in str(await desk.ok("GET", "/api/audit"))

    [thread] = (await desk.ok("POST", "/api/export", json={"address": "quin"}))["threads"]
    assert [each["text"] for each in thread["notes"]] == ["violet", "second"]
    assert "Ana" not in str(thread)


async def test_a_deleted_note_is_erased_and_only_its_author_or_a_write_key_deletes_it(desk):
    ana, ben = await desk.key("Ana"), await desk.key("Ben")
    item, other = await desk.say("a", "quin", "hello"), await desk.say("a", "other", "hello")
    first, second = [
        f"notes/{(await desk.act('POST', 'notes', item, ana, text=text)).json['id']}"
        for text in ("violet", "amber")
    ]

    assert (await desk.act("DELETE", first, item, ben)).status == 403
    await desk.act("DELETE", first, other, ana)
    assert await notes(desk, item) == ["amber", "violet"]
    assert [(await desk.act("DELETE", first, item, ana)).status for _ in "12"] == [204, 204]
    assert "violet" not in await desk.dump()
    assert (await desk.act("DELETE", second, item)).status == 204
    assert await notes(desk, item) == []


async def test_a_restore_deletes_a_note_again(desk):
    item = await desk.say("a", "quin", "hello")
    ids = [(await desk.act("POST", "notes", item, text=text)).json["id"] for text in "abc"]
    await desk.act("DELETE", f"notes/{ids[0]}", item)
    [entry] = (await desk.ok("GET", "/api/audit?action=delete_note"))["items"]
    assert entry["ids"] == ids[:1]

    unseen = AuditEntry(**entry | {"id": str(10**9), "ids": ids[1:2]})
    await repeat_erasures(desk.gateway, [unseen], lambda _: None)
    assert await notes(desk, item) == ["c"]


async def test_a_deleted_thread_starts_again_with_no_note_and_no_assignee(desk):
    item = await desk.say("a", "quin", "hello")
    await desk.act("POST", "notes", item, text="violet")
    await assign(desk, item, None, "me")

    receipt = await desk.erase(route="a", thread_id=item["thread_id"])
    assert receipt["counts"]["notes"] == 1
    assert (await desk.act("POST", "notes", item, text="late")).status == 404
    await desk.say("a", "quin", "refund")
    assert (await notes(desk, item), (await desk.items())[0]["assignee"]) == ([], None)


async def test_a_persons_notes_include_earlier_ones_and_go_with_an_address_that_left(desk):
    own = await desk.say("a", "ann", "hello")
    await desk.act("POST", "notes", own, text="before")
    person = await desk.link("a:ann", "b:bob")
    shared = await desk.say("b", "bob", "hello")
    await desk.act("POST", "notes", shared, text="violet")
    assert await notes(desk, shared) == ["violet", "before"]

    bob = {"route": "b", "address": "bob"}
    await desk.ok("POST", f"/api/people/{person['person_id']}/unlink", json=bob)
    for address in (bob, {"route": "a", "address": "ann"}):
        assert "violet" not in str(await desk.ok("POST", "/api/export", json=address))
    await desk.erase(**bob)
    assert await notes(desk, shared | {"route": "a"}) == ["before"]
    assert "violet" not in await desk.dump()
