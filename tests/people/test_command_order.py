"""Commands take effect where they arrived, among the messages around them."""

import asyncio

from bridge.config.routes import Notices
from bridge.intake import intake
from bridge.values.errors import StoreUnavailableError
from tests.people.test_commands import new_code
from tests.support.scripting import eventually

NOTICES = Notices()


async def texts_in(office, thread_id, route="tg"):
    path = f"/api/conversations/{route}/transcript"
    return [
        r["text"] for r in (await office.ok("GET", path, params={"thread_id": thread_id}))["items"]
    ]


def poll(telegram, *written):
    telegram.push(*(telegram.message(chat, text) for chat, text in written))


async def test_forget_erases_what_came_before_it_in_one_poll_and_nothing_after(
    open_office, telegram
):
    async with open_office({"tg": telegram.config(polling=True)}) as office:
        poll(telegram, (5, "/forget"), (5, "violet"), (5, "/forget confirm"), (5, "hello"))
        await eventually(lambda: {NOTICES.forgotten, "[]"} <= set(telegram.texts(5)))
        await eventually(lambda: not telegram.pending)
        assert await texts_in(office, "bridge:tg:5") == ["hello"]
        assert "violet" not in await office.dump()


async def test_forget_keeps_its_place_among_a_persons_other_addresses(open_office, telegram):
    async with open_office({"tg": telegram.config(polling=True)}) as office:
        person = await office.link("tg:5", "tg:6")
        poll(telegram, (5, "/forget"), (6, "violet"), (5, "/forget confirm"), (6, "hello"))
        await eventually(lambda: not telegram.pending)
        assert await texts_in(office, person["thread_id"]) == ["hello"]


async def test_link_and_unlink_part_the_messages_of_one_poll(open_office, telegram):
    async with open_office({"tg": telegram.config(polling=True)}) as office:
        code = await new_code(office)
        poll(telegram, *((5, t) for t in ("one", f"/link {code}", "two", "/unlink", "three")))
        await eventually(lambda: not telegram.pending)
        [person] = (await office.ok("GET", "/api/people"))["items"]
        assert await texts_in(office, "bridge:tg:5") == ["one", "/unlink", "three"]
        assert await texts_in(office, person["thread_id"], "a") == ["/link", "two"]


async def test_a_message_waits_behind_its_senders_link_and_nobody_elses_does(
    office, agent, monkeypatch
):
    monkeypatch.setattr("bridge.people.commands._WAIT_FOR_QUIET_S", 60)
    code, taken, link = await new_code(office), [], office.gateway.intake.intake.commands["/link"]

    async def noted(*arguments):
        taken.append(True)
        return await link(*arguments)

    office.gateway.intake.intake.commands["/link"] = noted
    await office.say("b", "ann", "hold", wait=0)
    linking = asyncio.create_task(office.say("b", "ann", f"/link {code}"))
    await eventually(lambda: taken)
    following = asyncio.create_task(office.say("b", "ann", "next"))
    assert (await office.say("b", "bob", "hello"))["status"] == "answered"
    agent.released.set()
    assert (await following)["thread_id"] == (await linking)["thread_id"] != "bridge:b:ann"


async def test_forget_does_not_pass_a_message_that_must_come_again(
    open_office, telegram, monkeypatch
):
    accept, outages = intake.accept, [StoreUnavailableError("down")]

    def failing_once(tx, items):
        return [outages.pop()] * len(items) if outages else accept(tx, items)

    monkeypatch.setattr(intake, "accept", failing_once)
    async with open_office({"tg": telegram.config(polling=True)}) as office:
        poll(telegram, (5, "/forget"), (5, "violet"), (5, "/forget confirm"))
        await eventually(lambda: not telegram.pending)
        assert (outages, await texts_in(office, "bridge:tg:5")) == ([], [])
