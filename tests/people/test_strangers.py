"""One string can be several people, and one number has many spellings."""

import pytest

LONDON, MAINE, MOBILE = "+442079460123", "+12079460123", "+447400123456"


@pytest.fixture
async def office(open_office, phone_routes, telegram):
    async with open_office(phone_routes | {"tg": telegram.config()}) as opened:
        yield opened


def ask(office, door, address, key=None, **more):
    options = {"key": key} if key else {}
    return office.call("POST", f"/api/{door}", json={"address": address, **more}, **options)


async def test_a_national_number_is_erased_on_a_route_that_has_no_country(office, twilio, whatsapp):
    await office.chat("uk", twilio, MOBILE, "violet by text")
    await office.chat("wa", whatsapp, MOBILE, "violet by app", user="GB.1")
    receipt = await office.erase(address="07400 123456")
    assert (receipt["counts"]["threads"], receipt["unread_routes"]) == (2, [])
    assert "violet" not in await office.dump()


async def test_a_number_from_a_country_with_no_route_is_offered_and_not_passed_over(
    office, whatsapp
):
    await office.chat("wa", whatsapp, "+33612345678", "violet")
    refused = await ask(office, "erasures", "06 12 34 56 78")
    assert (refused.status, "on wa" in refused.json["detail"]) == (409, True)
    [only] = refused.json["candidates"]
    assert only["addresses"] == [{"route": "wa", "address": "+33612345678"}]
    await office.erase(address="06 12 34 56 78", candidate=only["id"])
    assert "violet" not in await office.dump()


async def test_a_route_that_cannot_read_a_number_is_named_and_no_receipt_covers_it(office):
    for door in ("export", "erasures"):
        refused = await ask(office, door, "123456")
        assert (refused.status, refused.json["code"]) == (400, "unreadable_address")
        assert refused.json["detail"].startswith("uk, us, wa cannot read")
    assert (await office.lookup("123456"))["unread_routes"] == ["uk", "us", "wa"]
    await office.say("a", "123456", "an id, and no number")
    receipt = await office.erase(address="123456")
    assert (receipt["unread_routes"], "wa" in receipt["routes"]) == (["uk", "us", "wa"], False)


@pytest.mark.parametrize("typed", ["5550009", "(207) 946-0123"])
async def test_strangers_who_share_a_spelling_are_exported_and_erased_only_one_by_one(
    office, telegram, twilio, typed
):
    if typed == "5550009":
        await office.say("a", "5550009", "violet")
        await office.chat("tg", telegram, 5550009, "indigo")
    else:
        await office.chat("uk", twilio, LONDON, "violet")
        await office.chat("us", twilio, MAINE, "indigo")
    listed = (await office.lookup(typed))["candidates"]
    for door in ("export", "erasures"):
        refused = await ask(office, door, typed)
        assert (refused.status, refused.json["code"]) == (409, "ambiguous_address")
        assert refused.json["candidates"] == listed
    assert await office.rows("erasures") == []
    violet, _ = listed
    for choice in ({"candidate": violet["id"]}, {"route": violet["addresses"][0]["route"]}):
        text = (await ask(office, "export", typed, **choice)).body
        assert (b"violet" in text, b"indigo" in text) == (True, False)
    assert (await ask(office, "erasures", "another", candidate=violet["id"])).status == 404
    for erased in (1, 0):
        receipt = await office.erase(address=typed, candidate=violet["id"])
        assert receipt["counts"]["threads"] == erased
    held = await office.dump()
    assert ("violet" in held, "indigo" in held) == (False, True)


async def test_a_link_a_mailbox_and_a_providers_id_each_make_one_person(open_office, telegram):
    async with open_office({"one": telegram.config(), "two": telegram.config()}) as office:
        for route in "ab":
            await office.say(route, "ann", "hello")
            await office.say(route, "ann@x.org", "hello")
        for route in ("one", "two"):
            await office.chat(route, telegram, 7, "hello")
        assert (await ask(office, "export", "ann")).status == 409
        await office.link("a:ann", "b:ann")
        for typed in ("ann", "Ann@X.org", "7"):
            assert len((await ask(office, "export", typed)).json["threads"]) == 2, typed


async def test_a_key_is_shown_no_candidate_beyond_its_routes(office):
    for route in "abc":
        await office.say(route, "ann", "hello")
    key = await office.key("a", "b")
    listed = (await ask(office, "export", "ann", key)).json["candidates"]
    assert [each["addresses"][0]["route"] for each in listed] == ["a", "b"]
    beyond = (await office.lookup("ann"))["candidates"][2]["id"]
    assert (await ask(office, "erasures", "ann", key, candidate=beyond)).status == 404


async def test_an_unlink_takes_out_one_address_though_the_spelling_fits_two(office):
    person = await office.link("a:07400123456", f"a:{MOBILE}")
    body = {"route": "a", "address": "07400123456"}
    left = await office.ok("POST", f"/api/people/{person['person_id']}/unlink", json=body)
    assert left["addresses"] == [{"route": "a", "address": MOBILE}]
