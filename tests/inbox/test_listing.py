import asyncio
from importlib import import_module
from pathlib import Path

from sqlalchemy import delete

from benchmarks import large_store
from bridge.admin.inbox import FAILURES_AHEAD
from bridge.store.migrations import versions
from bridge.store.tables.inbox import waits
from tests.gateway.driving import problem, travel

REVISIONS_FOLDER = Path(versions.__file__).parent
FIELDS = ("route", "thread_id", "reason", "name", "preview", "assignee")


async def one_of_each(desk):
    await desk.undelivered("b", "una")
    await desk.say("a", "hal", "human please", name="Hal")
    await desk.say("b", "fay", "crash\n  now")
    await desk.say("a", "quin", "refund my order", name="Quin Ng")
    await desk.say("a", "sid", "size")
    await desk.say("c", "pat", "all is well")
    await desk.quiet()


async def test_all_routes_are_listed_longest_wait_first(desk):
    await one_of_each(desk)
    page = await desk.page()

    assert [tuple(map(item.get, FIELDS)) for item in page["items"]] == [
        ("b", "bridge:b:una", "undelivered", None, "Re: hello", None),
        ("a", "bridge:a:hal", "handoff", "Hal", "human please", None),
        ("b", "bridge:b:fay", "failed_turn", None, "crash now", None),
        ("a", "bridge:a:quin", "question", "Quin Ng", "refund my order", None),
    ]
    undelivered, _, failed, asking = page["items"]
    assert (asking["question"]["text"], asking["question"]["choices"]) == (
        "Refund 40?",
        ["yes", "no"],
    )
    assert ("410" in undelivered["cause"], "RuntimeError" in failed["cause"]) == (True, True)
    assert page["counts"] == {"question": 1, "handoff": 1, "failed_turn": 1, "undelivered": 1}
    assert await desk.items(route="", reason="") == page["items"]
    assert await desk.listed(route="a", reason=" Question") == [("question", "quin")]
    assert sum((await desk.page(route="a", reason="question"))["counts"].values()) == 2

    paged, cursor = [], {}
    for _ in page["items"]:
        one = await desk.page(limit=1, **cursor)
        paged, cursor = paged + one["items"], {"cursor": one["next_cursor"]}
    assert (paged, cursor) == (page["items"], {"cursor": None})

    for query, status in (
        ("route=d", 404),
        ("route=A b", 400),
        ("reason=x", 400),
        ("cursor=7", 400),
    ):
        assert (await desk.call("GET", f"/api/inbox?{query}")).status == status, query


async def test_each_reason_has_a_way_out(desk):
    await one_of_each(desk)
    undelivered, handed, failed, asking = await desk.items()

    await desk.act("POST", "answer", asking, answer="yes", question_id=asking["question"]["id"])
    await desk.act("PUT", "mode", handed, mode="agent")
    await desk.act("POST", "dismiss", failed, message_ids=failed["message_ids"])
    [part] = undelivered["delivery_ids"]
    await desk.ok("POST", f"/api/conversations/b/deliveries/{part}/retry")

    assert await desk.application.wait_for_texts("una", 1) == ["Re: hello"]
    assert await desk.items() == []


async def test_what_ends_in_any_other_way_leaves_too(desk):
    [part] = (await desk.undelivered("a", "discarded"))["delivery_ids"]
    redacted = await desk.undelivered("a", "redacted")
    cancelled, taken = [await desk.say("a", user, "refund") for user in ("cancelled", "taken")]
    expired = await desk.say("a", "expired", "refund")
    await desk.say("a", "stopped", "refund")
    await desk.say("a", "deleted", "crash")
    await desk.say("a", "deleted", "human")
    await desk.say("a", "old", "crash")
    await desk.quiet()

    await desk.ok("POST", f"/api/conversations/a/deliveries/{part}/discard")
    params = {"thread_id": redacted["thread_id"]}
    [record] = (await desk.ok("GET", "/api/conversations/a/transcript", params=params))["items"]
    await desk.act("POST", "redact", redacted, message_ids=record["history_ids"])
    await desk.act("POST", "cancel", cancelled)
    await desk.act("PUT", "mode", taken, mode="manual")
    await desk.say("a", "stopped", "/stop")
    assert (await desk.delete("a", "bridge:a:deleted")).status == 200
    await desk.quiet()
    assert await desk.listed() == [
        ("question", "expired"),
        ("failed_turn", "old"),
        ("handoff", "taken"),
    ]

    travel(desk, 40 * 86_400)
    await desk.gateway.takeover.expire_question(int(expired["message_id"]))
    await desk.gateway.retention.expire_records()
    [left] = await desk.items()
    assert (left["thread_id"], left["preview"]) == ("bridge:a:taken", None)


async def test_a_question_waits_from_when_it_was_put_to_an_operator(desk):
    first = await desk.say("a", "sid", "size")
    await desk.say("a", "quin", "refund")
    await desk.application.wait_for_texts("sid", 1)
    await desk.say("a", "sid", "large")
    await desk.gateway.records.wait(int(first["message_id"]), 60)

    assert await desk.listed() == [("question", "quin"), ("question", "sid")]


async def test_a_hand_off_shows_whether_the_participant_wrote_last(desk):
    async def shown():
        return [(each["preview"], each["participant_wrote_last"]) for each in await desk.items()]

    hal = await desk.say("a", "hal", "human")
    await desk.say("a", "ivy", "human too")
    [began, _] = await desk.items()
    await desk.say("a", "hal", "anyone?")
    await desk.act("PUT", "mode", hal, mode="manual")
    await desk.act("POST", "messages", hal, text="Later", send_at="2100-01-01T00:00:00Z")
    assert await shown() == [("anyone?", True), ("human too", True)]
    assert (await desk.items())[0]["since"] == began["since"]

    await desk.act("POST", "messages", hal, text="I am here")
    await desk.say("a", "joe", "human three")
    assert await shown() == [("human too", True), ("human three", True), ("I am here", False)]
    page = await desk.page()
    assert (page["counts"]["handoff"], page["waiting"]["total"]) == (3, 2)

    await desk.say("a", "hal", "thanks")
    assert (await shown())[-1] == ("thanks", True)


async def test_a_threads_failures_are_one_item_and_only_those_seen_are_dismissed(desk):
    ids = [(await desk.say("a", "fay", f"crash {n}"))["message_id"] for n in range(2)]
    [seen] = await desk.items()
    assert (seen["count"], seen["message_ids"], seen["preview"]) == (2, ids, "crash 0")

    later = await desk.say("a", "fay", "crash 2")
    other = await desk.say("a", "gus", "crash")
    named = [*ids, other["message_id"]]
    assert (await desk.act("POST", "dismiss", seen, message_ids=named)).json["message_ids"] == ids
    assert [each["preview"] for each in await desk.items()] == ["crash 2", "crash"]

    retried = await desk.ok("POST", "/api/conversations/a/failures/retry", json={})
    assert [each["code"] for each in retried["passed_over"]] == ["dismissed"] * 2
    await desk.gateway.records.wait(int(later["message_id"]), 60)
    await desk.gateway.records.wait(int(other["message_id"]), 60)
    assert (await desk.act("POST", "retry", seen, message_id=ids[0])).status == 202
    await desk.gateway.records.wait(int(ids[0]), 60)
    assert sorted(each["count"] for each in await desk.items()) == [1, 2]


async def test_an_outage_buries_no_question_and_paging_passes_over_nothing(desk):
    await large_store.fail(desk.store, turns=300, route="a", agent="desk")
    await desk.say("b", "quin", "refund")

    page = await desk.page()
    assert [each["reason"] for each in page["items"]].index("question") == FAILURES_AHEAD
    assert page["counts"]["failed_turn"] == 300

    for item in page["items"][:3]:
        await desk.act("POST", "dismiss", item, message_ids=item["message_ids"])
    rest = await desk.items(cursor=page["next_cursor"], limit=1000)
    assert len({each["thread_id"] for each in page["items"] + rest}) == 301

    door = "/api/conversations/a/failures/dismiss"
    assert await desk.ok("POST", door, json={"before": "2001-01-01T00:00:00Z"}) == {"dismissed": 0}
    assert await desk.ok("POST", door, json={}) == {"dismissed": 297}
    assert await desk.listed() == [("question", "quin")]


async def test_a_key_sees_its_routes_and_the_people_who_use_no_others(desk):
    await desk.link("a:both", "b:both")
    await desk.link("a:here", "a:too")
    left = await desk.link("a:left", "b:left")
    await desk.say("b", "left", "hello")
    await desk.ok(
        "POST", f"/api/people/{left['person_id']}/unlink", json={"route": "b", "address": "left"}
    )
    for route, user in ("aa", "bb", "cc", ("a", "both"), ("a", "here"), ("a", "left")):
        await desk.say(route, user, f"crash {user}")
    narrow, wide = [await desk.key("Ana", routes=routes) for routes in (["a"], ["a", "b"])]

    async def previews(key):
        page = await desk.page(key)
        assert page["waiting"]["total"] == page["counts"]["failed_turn"] == len(page["items"])
        return [each["preview"].split()[1] for each in page["items"]]

    assert await previews(narrow) == ["a", "here"]
    assert await previews(wide) == ["a", "b", "both", "here", "left"]
    refused = await desk.call("GET", "/api/inbox?route=b", key=narrow["key"])
    assert problem(refused) == (403, "forbidden")
    rows = (await desk.ok("GET", "/api/conversations/a/threads", key=narrow["key"]))["items"]
    assert [bool(each["preview"]) for each in rows] == [False, True, False, True]

    await desk.ok("POST", "/api/conversations/a/failures/dismiss", json={}, key=narrow["key"])
    assert await previews(wide) == ["b", "both", "left"]


async def test_a_hand_off_follows_its_participant_through_links_and_a_deleted_route(desk):
    await desk.add_route("x")
    hal = await desk.say("x", "hal", "human")
    await desk.act("PUT", "assignment", hal, assignee="me", expected=None)
    [before] = await desk.items()

    person = await desk.link("x:hal", "a:hal")
    [linked] = await desk.items()
    assert linked["thread_id"] == person["thread_id"]
    assert (linked["since"], linked["assignee"]) == (before["since"], "admin")

    await desk.say("a", "hal", "over here")
    await desk.say("x", "hal", "and here")
    assert [each["route"] for each in await desk.items()] == ["x"]
    await desk.ok("DELETE", "/api/conversations/x")
    [moved] = await desk.items()
    assert (await desk.act("PUT", "mode", moved, mode="agent")).status == 200

    await desk.say("b", "ivy", "human")
    person = await desk.link("b:ivy", "c:ivy")
    await desk.act("PUT", "mode", person | {"route": "b"}, mode="agent")
    assert await desk.items() == []
    unlink = f"/api/people/{person['person_id']}/unlink"
    await desk.ok("POST", unlink, json={"route": "b", "address": "ivy"})
    assert await desk.listed() == [("handoff", "ivy")]


async def test_a_caller_can_wait_for_a_change(desk):
    version, quin = (await desk.page())["version"], {"route": "a", "thread_id": "bridge:a:quin"}
    await desk.say("a", "pat", "all is well")
    assert (await desk.page(version=version, wait_seconds=0.05))["version"] == version

    for change in (
        lambda: desk.say("a", "quin", "refund"),
        lambda: desk.act("PUT", "assignment", quin, assignee="me", expected=None),
    ):
        waiting = asyncio.create_task(desk.page(version=version, wait_seconds=60))
        await change()
        page = await asyncio.wait_for(waiting, 30)
        [item], version = page["items"], page["version"]
    assert item["assignee"] == "admin"


async def test_a_key_that_is_revoked_while_it_waits_is_shown_nothing(desk, monkeypatch):
    key = await desk.key("Ana")

    async def revoke(_inbox, _version, _seconds):
        await desk.call("DELETE", f"/api/keys/{key['id']}")

    monkeypatch.setattr(type(desk.gateway.inbox), "wait_for_change", revoke)
    answer = await desk.call("GET", "/api/inbox?version=1&wait_seconds=60", key=key["key"])
    assert answer.status == 401


async def test_the_migration_finds_all_that_already_waits(desk):
    await one_of_each(desk)
    replied = await desk.say("c", "rex", "human")
    await desk.act("POST", "messages", replied, text="Hello")
    await desk.quiet()
    before = await desk.items()

    revision = next(p for p in REVISIONS_FOLDER.glob("*.py") if "def fill_waits" in p.read_text())
    fill_waits = import_module(f"bridge.store.migrations.versions.{revision.stem}").fill_waits
    await desk.store.transact(lambda tx: tx.run(delete(waits)))
    async with desk.store.engine.exclusive() as connection:
        await connection.run_sync(fill_waits)

    timeless = {"since": None}
    assert [each | timeless for each in await desk.items()] == [each | timeless for each in before]


async def test_the_thread_list_has_names_and_the_start_of_the_latest_message(desk):
    await desk.say("a", "long", "é" * 5000, name="Zoë")
    await desk.say("a", "asks", "refund")
    written = await desk.say("a", "told", "hello", name="Tom")
    await desk.act("POST", "messages", written, text="Dear\nTom")
    await desk.write("a", "room", "member", "hi all", group=True)
    redacted = await desk.say("a", "gone", "card 4111", name="Gil")
    await desk.act("POST", "redact", redacted, message_ids=redacted["history_ids"])

    rows = (await desk.ok("GET", "/api/conversations/a/threads"))["items"]
    assert [(each["name"], each["preview"], each["preview_by"]) for each in rows] == [
        (None, None, None),
        (None, "Re: hi all", "agent"),
        ("Tom", "Dear Tom", "operator"),
        (None, "refund", "participant"),
        ("Zoë", "Re: " + "é" * 135 + "…", "agent"),
    ]
