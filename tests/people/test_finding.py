import base64

import pytest

from tests.people.office import without_questions

NUMBER, NEW_NUMBER = "+14155550107", "+14155550199"


@pytest.fixture
async def office(open_office, whatsapp):
    async with open_office({"wa": whatsapp.config() | {"region": "US"}}) as opened:
        yield opened


@pytest.fixture
def chat(office, whatsapp):
    return lambda *words, **more: office.chat("wa", whatsapp, *words, **more)


async def test_a_number_is_found_however_it_is_typed(office, chat):
    await chat(NUMBER, "hello", user="US.1")
    await office.say("a", NUMBER, "hello")
    await office.say("a", NEW_NUMBER, "someone else")
    for typed in (NUMBER, " +1 415-555-0107 ", "(415) 555 0107", "001 415 555 0107"):
        assert await office.found(typed) == {"bridge:wa:US.1", f"bridge:a:{NUMBER}"}, typed
    assert (
        await office.found("us.1") == await office.found(NUMBER, route="wa") == {"bridge:wa:US.1"}
    )
    assert (await office.call("POST", "/api/lookup", json={"address": " "})).status == 400


async def test_a_pasted_address_is_found_among_its_words(office, chat):
    await chat(NUMBER, "hello", user="US.1")
    await office.say("a", "ann@x.org", "hello")
    for typed in (f"whatsapp:{NUMBER}", "Tel.+1 415\u2011555 0107 (mobile)", f"'{NUMBER}',"):
        assert await office.found(typed) == {"bridge:wa:US.1"}, typed
    for typed in ("Ann <Ann@x.org>", "mailto:ann@x.org"):
        assert await office.found(typed) == {"bridge:a:ann@x.org"}, typed
    for typed in ("order-4155550107", "u4155550107", "4155550107-b"):
        assert await office.found(typed) == set(), typed
    for typed in ("Phone: (415) 555-0107", "https://wa.me/14155550107"):
        unsure = await office.call("POST", "/api/erasures", json={"address": typed})
        assert unsure.json["code"] == "ambiguous_address", typed
    assert (await office.erase(address=f"whatsapp:{NUMBER}"))["counts"]["threads"] == 1


async def test_a_mailbox_is_found_in_any_case_and_after_its_route_is_gone(open_office, office):
    for token in ("one", "two"):
        await office.write("a", f"ann@x.org/{token}", "ann@x.org", "mail")
    routing = office.gateway.routing
    del routing.from_file["a"]
    assert await office.found("Ann@X.org") == {"bridge:a:ann@x.org/one", "bridge:a:ann@x.org/two"}
    assert (await office.erase(address="ANN@x.org"))["counts"]["threads"] == 2


async def test_a_key_finds_only_what_is_on_its_routes(office):
    for route in "ab":
        await office.say(route, "ann", "hello")
    key = await office.key("b")
    found = await office.ok("POST", "/api/lookup", json={"address": "ann"}, key=key)
    assert [each["thread_id"] for each in found["threads"]] == ["bridge:b:ann"]


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("named_by_number", [False, True])
async def test_a_recycled_number_inherits_nothing(office, whatsapp, chat, linked, named_by_number):
    if named_by_number:
        body = {"address": NUMBER, "text": "Welcome"}
        await office.ok("POST", "/api/conversations/wa/thread/messages", json=body)
    await chat(NUMBER, "speak Welsh", user="US.1")
    if linked:
        await office.link(f"wa:{NUMBER}", "a:ann")
    assert await chat(NUMBER, "new owner", user="US.2") == "[]"
    assert await chat(NUMBER, "language?", user="US.2") == "none"
    assert "Welsh" not in str(await office.ok("POST", "/api/export", json={"address": NUMBER}))
    assert (await office.erase(address=NUMBER))["counts"]["threads"] == 1
    assert await chat(NUMBER, "again", user="US.2") == "[]"
    assert "Welsh" in str(await office.ok("POST", "/api/export", json={"address": "US.1"}))


async def test_a_link_by_number_holds_when_the_number_is_hidden(office, chat):
    await office.link(f"wa:{NUMBER}", "a:ann")
    await chat(NUMBER, "shown", user="US.1")
    assert await chat("US.1", "hidden") == '["shown"]'
    await chat("US.1", "/unlink")
    assert await chat(NUMBER, "alone", user="US.1") == "[]"


@pytest.mark.parametrize("linked", [False, True])
async def test_an_announced_new_number_keeps_its_conversation(office, whatsapp, chat, linked):
    if linked:
        await office.link(f"wa:{NUMBER}", "a:ann")
    await chat(NUMBER, "old", user="US.1")
    change = {"type": "user_changed_number", "user_id": "US.2", "wa_id": NEW_NUMBER[1:]}
    await office.hook("wa", whatsapp, whatsapp.message(NUMBER, user="US.1", system=change))
    assert await chat(NEW_NUMBER, "new", user="US.2") == '["old"]'
    assert await chat(NUMBER, "stranger", user="US.3") == "[]"
    await office.erase(address=NEW_NUMBER)
    assert await chat(NEW_NUMBER, "?", user="US.2") == "[]"
    assert without_questions(await chat(NUMBER, "?", user="US.3")) == ["stranger"]


async def test_an_export_has_all_of_a_person_and_nothing_of_others(office):
    file = {"base64": base64.b64encode(b"\xff\xfepassport").decode(), "name": "id.png"}
    await office.say("a", "ann", "speak Welsh", files=[file])
    await office.write("a", "room", "ann", "ann in the room", group=True)
    await office.write("a", "room", "bob", "bob in the room", group=True)
    person = await office.link("a:ann", "b:nan")
    await office.say("b", "nan", "linked")
    export = await office.ok("POST", "/api/export", json={"address": "nan"})
    earlier, own = export["threads"]
    assert [part.get("base64") for part in earlier["history"][0]["content"]] == [
        None,
        file["base64"],
    ]
    assert [each["text"] for each in own["records"]] == ["linked"]
    [room] = export["shared_threads"]
    assert [each["content"] for each in room["history"]] == ["ann in the room"]
    assert export["person_state"] == [{"route": "a", "key": "language", "value": "Welsh"}]
    assert "bob" not in str(export)
    by_id = await office.ok("GET", f"/api/people/{person['person_id']}/export")
    assert by_id | {"exported_at": ""} == export | {"exported_at": ""}


async def test_what_an_address_wrote_before_it_left_a_person_is_still_its_own(office):
    person = await office.link("a:ann", "b:nan")
    await office.say("b", "nan", "by nan")
    await office.say("a", "ann", "by ann")
    await office.say("b", "nan", "/unlink")
    export = await office.ok("POST", "/api/export", json={"address": "nan"})
    assert ("by nan" in str(export), "by ann" in str(export)) == (True, False)
    await office.erase(address="nan")
    assert "nan" not in await office.dump()
    assert (await office.say("a", "ann", "?"))["thread_id"] == person["thread_id"]


async def test_an_address_that_left_without_a_word_leads_to_nothing_of_the_persons(office):
    person = await office.link("a:ann", "b:typo")
    await office.say("a", "ann", "by ann")
    door = f"/api/people/{person['person_id']}/unlink"
    await office.ok("POST", door, json={"route": "b", "address": "typo"})
    assert await office.found("typo") == set()
    await office.erase(address="typo")
    assert await office.recalled("a", "ann") == ["by ann"]


async def test_a_web_visitor_is_found_in_any_letter_case(open_office):
    async with open_office({"site": {"kind": "web"}}) as office:
        await office.write("site", "c0ffee", "c0ffee", "hello")
        assert await office.found("C0FFEE") == {"bridge:site:c0ffee"}
