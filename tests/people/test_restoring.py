"""What was undone for people after a backup stays undone in its restore."""

import json

import pytest

from bridge.config.settings import Settings
from bridge.maintenance.backup import back_up
from bridge.maintenance.repeating import read_receipts
from bridge.maintenance.restore import restore
from bridge.values.actions import REPEATED_BY_RESTORE

ZED = "+447400123456"


@pytest.fixture
def restored(open_office, phone_routes, database_url, tmp_path, monkeypatch):
    """Runs `before`, backs up, runs `after`, and gives an office on the restored data."""
    monkeypatch.chdir(tmp_path)

    def settings(**place):
        return Settings.load(**place, secret_key="for these tests alone", redis_url=None)

    async def go(before, after):
        backup, kept = tmp_path / "backup", tmp_path / "receipts"
        async with open_office(phone_routes) as office:
            made = await before(office)
            await back_up(settings(data_dir=tmp_path / "data", database_url=database_url), backup)
            await after(office, made)
            actions = {"action": ",".join(REPEATED_BY_RESTORE)}
            deeds = (await office.ok("GET", "/api/audit", params=actions))["items"]
            deeds += [e["receipt"] for e in (await office.ok("GET", "/api/erasures"))["items"]]
        kept.write_text("\n".join(map(json.dumps, deeds)))
        place = {"data_dir": tmp_path / "new", "database_url": None}
        await restore(settings(**place), backup, read_receipts([kept]))
        return open_office(phone_routes, **place)

    return go


async def three_in_one(office):
    person = await office.link("a:amy", "b:bo", f"uk:{ZED}")
    await office.say("a", "amy", "by amy")
    await office.write("uk", ZED, ZED, "speak zedish")
    await office.say("a", "amy", "amy again")
    return person


async def unlink_zed(office, person):
    body = {"route": "uk", "address": "07400 123456"}
    await office.ok("POST", f"/api/people/{person['person_id']}/unlink", json=body)


async def test_addresses_that_were_unlinked_stay_apart(restored):
    async def after(office, person):
        await unlink_zed(office, person)
        await office.say("b", "bo", "/unlink")

    async with await restored(three_in_one, after) as office:
        [person] = (await office.ok("GET", "/api/people"))["items"]
        assert person["addresses"] == [{"route": "a", "address": "amy"}]


async def test_one_who_left_and_was_erased_takes_only_their_own_words(restored):
    async def after(office, person):
        await unlink_zed(office, person)
        await office.erase(address=ZED)

    async with await restored(three_in_one, after) as office:
        assert "zedish" not in await office.dump()
        assert await office.recalled("a", "amy") == ["by amy", "amy again"]


async def test_a_delete_is_repeated_on_all_that_it_reached_however_it_was_named(restored):
    async def before(office):
        await office.write("uk", ZED, ZED, "violet by text")
        people = await office.link("a:ann"), await office.link("b:nan")
        await office.say("b", "nan", "violet, absorbed")
        await office.link("a:ann", "b:nan")
        return people[0]

    async def after(office, survivor):
        assert (await office.delete("uk", "bridge:uk:07400 123456")).json["removed"] == 1
        assert (await office.delete("a", survivor["thread_id"])).json["removed"] == 1

    async with await restored(before, after) as office:
        assert "violet" not in await office.dump()
