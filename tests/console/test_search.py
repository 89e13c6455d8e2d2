import pytest

from bridge.admin import threads


async def find(bridge, text, key=None, **more):
    answer = await bridge.call("POST", "search", json={"text": text, **more}, key=key)
    assert answer.status == 200, answer.body
    return answer.json


async def every_page(bridge, text, **more):
    pages = [await find(bridge, text, **more)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(await find(bridge, text, cursor=cursor, **more))
    return [[hit["thread_id"].split(":")[-1] for hit in page["items"]] for page in pages]


async def test_text_is_found_whatever_its_case_spacing_or_composition(two_routes):
    await two_routes.say("Grüße from the\r\n  Cafe\u0301, 100% sure", user="ada")
    await two_routes.say("something else", user="bob")
    for typed, match in [("GRÜSSE", "Grüße"), (" the  café", "the Café"), ("0% s", "0% s")]:
        [hit] = (await find(two_routes, typed))["items"]
        assert (hit["thread_id"], hit["excerpt"]["match"]) == ("bridge:a:ada", match)
        assert "Grüße from the Café, 100% sure" in "".join(hit["excerpt"].values())
    assert (await find(two_routes, "%else"))["items"] == []


async def test_an_address_is_found_by_a_part_or_by_a_phone_spelling(two_routes):
    await two_routes.say("hello", user="+15550001234")
    for typed in ("0001", "+1 (555) 000-1234", "bridge:a:+15550001234"):
        assert await every_page(two_routes, typed, within="addresses") == [["+15550001234"]]
    assert await every_page(two_routes, "bridge", within="addresses") == [[]]


@pytest.mark.parametrize(
    ("bound", "within"),
    [("MOST_ROWS", "messages"), ("MOST_ROWS", "addresses"), ("MOST_BYTES", "messages")],
)
async def test_a_call_does_bounded_work_and_its_cursor_misses_nothing(
    two_routes, monkeypatch, bound, within
):
    monkeypatch.setattr(threads, bound, 2)
    for user in ("pin-1", "hay-1", "hay-2", "hay-3", "pin-2", "pin-3"):
        await two_routes.say(user, user=user)
    pages = await every_page(two_routes, "pin", within=within)
    assert [] in pages[:-1]
    assert [user for page in pages for user in page] == ["pin-3", "pin-2", "pin-1"]


async def test_a_full_page_goes_on_from_its_last_hit(two_routes):
    for user in "xyz":
        await two_routes.say("pin", user=user)
    assert await every_page(two_routes, "pin", limit=2) == [["z", "y"], ["x"]]


async def test_other_routes_modes_and_deleted_threads_are_not_found(two_routes):
    for user in ("kept", "manual", "deleted"):
        await two_routes.say("pin", user=user)
    await two_routes.delete("deleted")
    mode = {"thread_id": "bridge:a:manual", "mode": "manual"}
    await two_routes.call("PUT", "thread/mode", json=mode)
    assert await every_page(two_routes, "pin") == [["manual", "kept"]]
    assert await every_page(two_routes, "pin", mode="manual") == [["manual"]]
    two_routes.route = "b"
    assert await every_page(two_routes, "pin") == [[]]


async def test_a_persons_thread_is_found_only_with_all_of_its_routes(two_routes, make_key):
    addresses = [{"route": route, "address": "ada"} for route in "ab"]
    await two_routes.call("POST", "/api/people", json={"addresses": addresses})
    await two_routes.say("pin", user="ada")
    for routes, hits in [(["a"], 0), (["a", "b"], 1)]:
        key = await make_key(two_routes, "read", routes=routes)
        assert len((await find(two_routes, "pin", key))["items"]) == hits
    elsewhere = await make_key(two_routes, "read", routes=["b"])
    refused = await two_routes.call("POST", "search", json={"text": "pin"}, key=elsewhere)
    assert refused.status == 403


async def test_a_blank_text_or_an_unknown_route_is_refused(two_routes):
    blank = await two_routes.call("POST", "search", json={"text": " \n"})
    assert (blank.status, blank.json["detail"]) == (400, "text: is blank")
    two_routes.route = "nowhere"
    assert (await two_routes.call("POST", "search", json={"text": "pin"})).status == 404
