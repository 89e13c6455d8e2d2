import re

import pytest

from bridge.config.routes import Notices
from bridge.people import commands
from bridge.values.messages import Edit, Inbound, Sender, Target

NOTICES = Notices()


def code_in(text):
    return re.search(r"/link (\w{5}-\w{5})", text)[1]


async def new_code(office, route="a", user="ann"):
    return code_in((await office.say(route, user, "/link"))["answer"])


async def told(office, route, user, text):
    record = await office.say(route, user, text)
    return record["answer"] or record["notice"]


async def test_a_code_links_two_channels_once_and_is_stored_nowhere(
    open_office, telegram, tmp_path
):
    async with open_office({"tg": telegram.config()}) as office:
        await office.chat("tg", telegram, 5, "hello")
        code = code_in(await office.chat("tg", telegram, 5, "/link"))
        assert await told(office, "b", "ann", f"/link {code}") == NOTICES.linked
        assert await office.recalled("b", "ann") == ["hello"]
        assert await told(office, "c", "eve", f"/link {code}") == NOTICES.link_refused
        held = (await office.dump()).encode()
        held += b"".join(file.read_bytes() for file in tmp_path.glob("data/*.db-wal"))
        assert code.encode() not in held
        assert code.replace("-", "").encode() not in held


@pytest.mark.parametrize("typed", [" /LINK  {} ", "/link `{}`.", "/link {}\r\n\r\n-- \r\nAnn"])
async def test_a_code_is_read_as_people_type_it(office, typed):
    code = (await new_code(office)).lower().replace("-", " ").replace("0", "o")
    assert await told(office, "b", "ann", typed.format(code)) == NOTICES.linked


async def test_a_redelivered_command_does_nothing_twice(open_office, telegram):
    async with open_office({"tg": telegram.config()}) as office:
        asking, leaving = telegram.message(5, "/link"), telegram.message(5, "/unlink")
        for _ in range(2):
            await office.hook("tg", telegram, asking)
        [text] = telegram.texts(5)
        await office.say("b", "ann", f"/link {code_in(text)}")
        await office.hook("tg", telegram, leaving)
        assert len(await office.rows("links")) == 1
        await office.link("tg:5", "b:ann")
        await office.hook("tg", telegram, leaving)
        assert len(await office.rows("links")) == 2


async def test_throttled_guesses_look_the_same_and_leave_the_code_to_its_owner(office):
    code = await new_code(office)
    for guess in ["AAAAA-AAAAA"] * commands.GUESSES_AN_HOUR + [code]:
        assert await told(office, "b", "eve", f"/link {guess}") == NOTICES.link_refused
    assert await told(office, "b", "ann", f"/link {code}") == NOTICES.linked


async def test_a_code_dies_when_replaced_expired_shown_to_a_group_or_deleted(office, monkeypatch):
    replaced, shown = await new_code(office), await new_code(office)
    in_group = await office.write("a", "room", "ann", f"/link {shown}", group=True)
    assert (in_group.text, in_group.notice) == ("/link", NOTICES.link_in_group)
    deleted = await new_code(office, user="bob")
    await office.delete("a", "bridge:a:bob")
    monkeypatch.setattr(commands, "CODE_LASTS_S", -1)
    for code in (replaced, shown, deleted, await new_code(office, user="cy")):
        assert await told(office, "b", "ann", f"/link {code}") == NOTICES.link_refused


async def test_a_code_works_neither_on_its_own_account_nor_for_another_agent(office):
    code = await new_code(office)
    assert await told(office, "a", "ann", f"/link {code}") == NOTICES.link_refused
    assert await told(office, "other", "ann", f"/link {code}") == NOTICES.link_refused
    assert await told(office, "b", "ann", f"/link {code}") == NOTICES.linked


async def test_a_code_outlasts_a_busy_thread(office, monkeypatch):
    monkeypatch.setattr(commands, "_WAIT_FOR_QUIET_S", 0.2)
    await office.say("a", "ann", "ask")
    code = await new_code(office)
    assert await told(office, "b", "ann", f"/link {code}") == NOTICES.link_busy
    await office.answer("a", "ann")
    assert await told(office, "b", "ann", f"/link {code}") == NOTICES.linked


async def test_a_flood_of_commands_gets_few_replies_and_can_still_unlink(office):
    assert await told(office, "a", "ann", "/unlink") == NOTICES.not_linked
    await office.link("a:ann", "b:ann")
    replies = [
        await told(office, "a", "ann", "/link") for _ in range(commands.COMMANDS_AN_HOUR + 2)
    ]
    assert replies[-3:] == [NOTICES.capped, None, None]
    assert await told(office, "a", "ann", "/unlink") == NOTICES.unlinked


async def test_a_code_that_is_corrected_by_editing_the_message_is_not_stored(office):
    code, route = await new_code(office), await office.gateway.routing.get("b")
    typo, fixed = (
        Inbound(id=text, target=Target("ann"), sender=Sender("ann"), text=text)
        for text in ("/link WRONG", f"/link {code}")
    )
    for event in (typo, Edit(original=typo.id, message=fixed)):
        await office.gateway.intake.receive(route, [event], redelivers=False)
    assert code not in await office.dump()
