import re

import pytest
from sqlalchemy import update

import bridge
from bridge.channels.web import WebConfig
from bridge.channels.web_labels import LABELS
from bridge.cli.serving import _with_usual_proxies
from bridge.config.notices import Notices
from bridge.config.routes import RouteConfig
from bridge.config.settings import Settings
from bridge.store.tables.threads import records
from bridge.testing import gateway
from bridge.webchat import conversations
from bridge.webchat.appearance import wanted_languages, words_in
from tests.support.events import open_events
from tests.web.visiting import (
    SECRET,
    bubbles,
    conversation,
    new_token,
    operator_says,
    thread_ids,
    web,
    write,
)


@pytest.fixture
def routes():
    table = {"one": web(), "two": web(), "api": {"channel": {"kind": "api"}}}
    return {"routes": {name: {"agent": "echo", **route} for name, route in table.items()}}


async def test_a_token_opens_one_visitors_chat_on_one_route(routes, database_url):
    async with gateway(config=routes, database_url=database_url, secret_key=SECRET) as chat:
        mine, theirs = await new_token(chat, "one"), await new_token(chat, "one")
        for _ in range(2):
            await write(chat, mine, "hello", route="one", id="1")
        assert await conversation(chat, mine, "one") == ["hello", "hello"]
        assert await conversation(chat, theirs, "one") == []
        for token in (mine, chat.admin_key, "", "é"):
            assert (await write(chat, token, "hi", route="two")).status == 401
        assert (await chat.call("GET", "threads", key=mine)).status == 401
        assert (await chat.call("GET", "/chat/api")).status == 404


async def test_a_linked_visitor_sees_nothing_from_their_other_accounts(routes):
    async with gateway(config=routes) as chat:
        mine, other = await new_token(chat, "one"), await new_token(chat, "one")
        await write(chat, mine, "before", route="one")
        aside = (await write(chat, mine, "/link", route="one")).json["aside"]
        command = re.search(r"/link [\w-]+", str(aside))[0]
        await write(chat, other, command, route="one")
        sent = await write(chat, other, "elsewhere", route="one")
        record = await chat.gateway.records.get(int(sent.json["message_id"]))
        assert "@person" in record.thread_id
        await write(chat, mine, "after", route="one")
        shown = await conversation(chat, mine, "one")
        assert (shown[0], shown[-1], "elsewhere" in shown) == ("before", "after", False)


async def test_a_visitor_sees_no_failure_reason_operator_question_or_scheduled_send():
    async def agent(turn):
        if turn.text == "fail":
            raise RuntimeError("secret")
        await turn.ask("secret?", ["secret"], to="operator")
        return "Done."

    async with gateway(agent, route=web()) as chat:
        token = await new_token(chat)
        await write(chat, token, "fail")
        [thread] = (await chat.call("GET", "threads")).json["items"]
        later = {"thread_id": thread["thread_id"], "text": "secret", "send_at": "2099-01-01T00:00Z"}
        assert (await chat.call("POST", "thread/messages", json=later)).status < 300
        await write(chat, token, "ask")
        notices = Notices()
        shown = ["fail", notices.failed, "ask", notices.asked_operator]
        assert await conversation(chat, token) == shown
        await chat.answer("secret", user=thread["thread_id"].split(":")[2])
        assert await conversation(chat, token) == [*shown, "Done."]


async def test_a_hand_off_is_told_after_the_reply_and_an_events_turn_is_not_shown_at_work(puppet):
    async def agent(turn):
        if turn.kind == "event":
            return "".join([piece async for piece in puppet.reply(turn)])
        if turn.text == "person":
            turn.handoff()
        return "One moment"

    async with gateway(agent, route=web()) as chat:
        await write(chat, token := await new_token(chat), "hi")
        event = {"thread_id": (await thread_ids(chat))[0], "text": "secret"}
        await chat.call("POST", "thread/events", json=event)
        async with open_events(f"{chat.url}/chat/test/events", token) as events:
            update = (await anext(events)).data
        assert (update["state"], update["turn"], "secret" in str(update)) == ("idle", None, False)
        puppet.give("News", None)
        await write(chat, token, "person")
        *_, reply, notice = await bubbles(chat, token)
        assert (reply["body"], notice["by"]) == ("One moment", "gateway")


async def test_a_visitor_is_not_shown_an_operators_edit_as_their_own_words():
    async with gateway(route=web()) as chat:
        token = await new_token(chat)
        sent = await write(chat, token, "mine")
        [thread] = (await chat.call("GET", "threads")).json["items"]
        edit = {"thread_id": thread["thread_id"], "message_id": sent.json["message_id"]}
        await chat.call("POST", "thread/edit", json=edit | {"text": "ours", "wait_seconds": 30})
        assert [each["body"] for each in await bubbles(chat, token) if each["by"] == "visitor"] == [
            "mine"
        ]


async def test_neither_a_new_token_nor_a_claimed_address_resets_the_cap(database_url):
    async with gateway(
        route=web(network_messages_per_hour=2), database_url=database_url, secret_key=SECRET
    ) as chat:
        sent = [await write(chat, await new_token(chat), "hi", via=f"192.0.2.{n}") for n in "123"]
        assert [each.status for each in sent] == [202, 202, 429]
        assert int(sent[-1].headers["Retry-After"]) > 3000


async def test_behind_a_proxy_each_network_has_a_cap_within_the_routes(tmp_path):
    route = web(network_messages_per_hour=1, messages_per_hour=3, proxies=1)
    expected = {
        "192.0.2.1": 202,
        "198.51.100.7, 192.0.2.1:4711": 429,
        "::ffff:192.0.2.1": 429,
        "2001:db8::1": 202,
        "[2001:db8::2]:4711": 429,
        "192.0.2.2": 202,
        "192.0.2.3": 429,
    }
    async with gateway(route=route, data_dir=tmp_path) as chat:
        token = await new_token(chat)
        assert {v: (await write(chat, token, "hi", via=v)).status for v in expected} == expected
        assert chat.gateway.metrics.counts["messages", "test", "refused"] == 4
    assert not any(b"192.0.2" in file.read_bytes() for file in tmp_path.glob("*.db*"))


async def test_a_capped_visitor_can_still_stop_their_turn():
    async def asks(turn):
        return await turn.ask("Sure?", ["yes"])

    async with gateway(asks, route=web(network_messages_per_hour=1)) as chat:
        token = await new_token(chat)
        sent = [await write(chat, token, text) for text in ("hi", "/stop", "/stop")]
        assert [each.status for each in sent] == [202, 202, 429]


async def test_a_network_holds_only_so_many_connections():
    async with gateway(route=web(network_connections=1)) as chat:
        async with open_events(f"{chat.url}/chat/test/events", await new_token(chat)) as events:
            await anext(events)
            refused = await chat.call("GET", "/chat/test/events", key=await new_token(chat))
        assert refused.status == 429


async def test_redacted_and_deleted_messages_leave_the_chat():
    async with gateway(route=web()) as chat:
        token = await new_token(chat)
        sent = await write(chat, token, "hello")
        record = await chat.gateway.records.get(int(sent.json["message_id"]))
        thread = {"thread_id": record.thread_id}
        async with open_events(f"{chat.url}/chat/test/events", token) as events:
            assert len((await anext(events)).data["order"]) == 2
            body = thread | {"message_ids": [record.message_id]}
            assert (await chat.call("POST", "thread/redact", json=body)).status == 200
            assert record.message_id not in (await anext(events)).data["order"]
            await chat.call("DELETE", "thread", params=thread)
            assert (await anext(events)).data["order"] == []


def test_an_origin_may_be_typed_loosely_but_is_nothing_more_than_an_origin():
    typed = [" HTTPS://Example.com:443/ ", "https://*.example.com", "http://localhost:3000"]
    assert WebConfig(origins=typed).origins == ("https://example.com", *typed[1:])
    for wrong in ("example.com", "https://example.com/shop", "https://a.example;script-src"):
        with pytest.raises(ValueError, match="an origin is a scheme and a host"):
            WebConfig(origins=[wrong])


@pytest.mark.parametrize(
    ("variables", "proxies"),
    [
        ({}, 0),
        ({"DYNO": "web.1"}, 1),
        ({"FLY_APP_NAME": "shop"}, 2),
        ({"BRIDGE_PROXIES": "0", "DYNO": "web.1"}, 0),
    ],
)
def test_a_proxy_is_expected_only_where_there_always_is_one(monkeypatch, variables, proxies):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert _with_usual_proxies(Settings.load()).proxies == proxies


async def test_only_a_peer_on_a_private_network_is_taken_for_the_hosts_proxy():
    async with gateway(route=web(), proxies=1) as chat:
        route, token = await chat.gateway.routing.get("test"), await new_token(chat)

        def network(*hops):
            identify = chat.gateway.visitors.identify
            return identify(route, route.config.channel, token, list(hops), None).network

        direct, other = "1.2.3.4", "5.6.7.8"
        assert network(direct) != network(other)
        assert network(other, direct) == network(direct)
        for proxy in ("10.0.0.1", "100.64.0.1", "169.254.1.1", "fd00::1", "::ffff:127.0.0.1"):
            assert network(other, direct, proxy) == network(direct)


async def test_tabs_that_ask_for_a_token_under_one_key_are_one_visitor():
    async with gateway(route=web()) as chat:
        asked = [
            await chat.call("POST", "/chat/test/visitors", headers={"Idempotency-Key": key})
            for key in ("a" * 32, "a" * 32, "b" * 32, "short")
        ]
        assert asked.pop().status == 400
        for each in asked:
            await write(chat, each.json["token"], "hi")
        assert len(await thread_ids(chat)) == 2


async def test_stop_and_erase_touch_nothing_but_what_they_name():
    async def asks(turn):
        return await turn.ask("Sure?", ["yes"])

    async with gateway(asks, route=web(network_messages_per_hour=3)) as chat:
        mine, theirs = await new_token(chat), await new_token(chat)
        turn = (await write(chat, mine, "hi")).json["message_id"]
        await write(chat, theirs, "hey")
        await chat.call("POST", "/chat/test/stops", key=theirs, json={"turn": turn})
        assert await conversation(chat, mine) == ["hi", "Sure?"]
        assert await conversation(chat, theirs) == ["hey", "Sure?"]

        async def erase(page_id):
            got = await chat.call("POST", "/chat/test/erasures", key=mine, json={"id": page_id})
            assert got.json["erased"]

        await erase("1")
        await write(chat, mine, "later")
        await erase("1")
        assert await conversation(chat, mine) == ["later", "Sure?"]
        assert (await write(chat, mine, "capped")).status == 429
        await erase("2")
        await erase("3")
        assert len(await thread_ids(chat)) == 1


async def test_a_scheduled_send_reaches_the_end_however_much_was_written_since(monkeypatch):
    monkeypatch.setattr(conversations, "RECORDS_A_PAGE", 2)
    async with gateway(route=web()) as chat:
        token = await new_token(chat)
        await write(chat, token, "0")
        await operator_says(chat, "Later", send_at="2099-01-01T00:00Z")
        params = {"thread_id": (await thread_ids(chat))[0]}
        scheduled = (await chat.call("GET", "transcript", params=params)).json["items"][-1]
        for text in "123":
            await write(chat, token, text)
        await chat.gateway.store.transact(_fall_due, int(scheduled["message_id"]))
        await chat.gateway.sending.send_scheduled(int(scheduled["message_id"]))
        assert await conversation(chat, token) == ["2", "2", "3", "3", "Later"]


def _fall_due(tx, record_id):
    tx.run(update(records).where(records.c.id == record_id).values(due_at=tx.now))


async def test_files_and_earlier_pages_are_their_own_visitors_alone():
    async def returns(turn):
        turn.attach(turn.files[0])
        return "Yours"

    async with gateway(returns, route=web()) as chat:
        mine, theirs = await new_token(chat), await new_token(chat)
        await write(chat, mine, "", files=[{"name": "a.txt", "base64": "aGk="}])
        paths = [bubble["files"][0]["path"] for bubble in await bubbles(chat, mine)]
        for path in paths:
            assert (await chat.call("GET", f"/chat/test/{path}", key=mine)).body == b"hi"
            assert (await chat.call("GET", f"/chat/test/{path}", key=theirs)).status == 404
        for token, count in ((mine, 2), (theirs, 0)):
            page = await chat.call("GET", "/chat/test/earlier?before=99999", key=token)
            assert len(page.json["bubbles"]) == count
        for zone, status in (("Europe/Berlin", 200), ("../etc/passwd", 400), ("Europe", 400)):
            got = await chat.call("GET", "/chat/test/transcript", key=mine, params={"zone": zone})
            assert got.status == status


async def test_the_embed_is_under_5_kb_and_the_whole_chat_under_60_as_they_are_sent():
    async with gateway(route=web(greeting="Hello", starters=["Prices"])) as chat:

        async def fetch(path):
            got = await chat.call("GET", f"/chat/{path}", headers={"Accept-Encoding": "gzip"})
            again = {"If-None-Match": got.headers["ETag"]}
            assert (await chat.call("GET", f"/chat/{path}", headers=again)).status == 304
            return int(got.headers["Content-Length"]), got.body.decode()

        size, page = await fetch("test")
        files = set(re.findall(r'"(test/assets/[^"]+)"', page))
        assert any(name.endswith("tabs.js") for name in files)
        assert (await fetch("test/embed.js"))[0] < 5000
        assert size + sum([(await fetch(name))[0] for name in files]) < 60_000


def test_every_label_has_the_same_blanks_in_every_language():
    for labels in LABELS.values():
        for key, english in LABELS["en"].items():
            assert sorted(re.findall(r"{\w+}", labels[key])) == sorted(
                re.findall(r"{\w+}", english)
            )


@pytest.mark.parametrize(
    ("header", "route", "expected"),
    [
        ("it, de-CH;q=0.8, en;q=0.7", {}, ("de", "ltr", "Hilfe", "Senden")),
        ("en;q=0.1, PT_br", {}, ("pt-BR", "ltr", "Help", "Mandar")),
        ("pt-PT", {}, ("pt", "ltr", "Help", "Enviar")),
        ("ar-EG", {}, ("ar", "rtl", "Help", "إرسال")),
        ("de;q=0, *, ;;", {}, ("en", "ltr", "Help", "Send")),
        ("it", {"language": "fr"}, ("fr", "ltr", "Help", "Envoyer")),
        ("es", {"language": "fr", "translate_notices": False}, ("fr", "ltr", "Help", "Envoyer")),
    ],
)
def test_the_chat_speaks_the_first_language_that_it_and_the_visitor_share(header, route, expected):
    labels = {"DE": {"title": "Hilfe"}, "pt_br": {"send": "Mandar"}, "ar": {"send": "إرسال"}}
    config = RouteConfig(agent="echo", **web(title="Help", labels=labels), **route)
    words = words_in(config, config.channel, wanted_languages(header))
    assert (words.language, words.direction, words.title, words.labels["send"]) == expected


def test_looks_may_be_typed_loosely_and_a_slip_is_named():
    typed = WebConfig(color=" F80 ", position="Left")
    assert (typed.colour, typed.position) == ("#ff8800", "left")
    for wrong, named in (
        ({"colour": "red;}"}, "hex digits"),
        ({"logo": "javascript:alert(1)"}, "a logo is"),
        ({"labels": {"de": {"sned": "x"}}}, "no label is named sned"),
        ({"labels": {"German": {}}}, "language tag"),
        ({"identity_secret": "short"}, "at least 32"),
    ):
        with pytest.raises(ValueError, match=named):
            WebConfig(**wrong)


async def test_the_download_has_an_agents_words_without_their_markup_and_a_visitors_as_typed():
    async def agent(turn):
        card = bridge.Card("Mug", text="*Blue*")
        return bridge.Reply("## Hi\n**Bold** [shop](https://a.example/x_y)", cards=[card])

    async with gateway(agent, route=web()) as chat:
        await write(chat, token := await new_token(chat), "**mine**")
        saved = (await chat.call("GET", "/chat/test/transcript", key=token)).body.decode()
    lines = [line.strip() for line in saved.splitlines() if line.startswith(" ")]
    assert lines == ["**mine**", "Hi", "Bold shop (https://a.example/x_y)", "▸ Mug", "Blue"]


async def test_the_download_has_a_reaction_that_was_the_whole_answer():
    async def agent(turn):
        turn.react("👍")

    async with gateway(agent, route=web()) as chat:
        await write(chat, token := await new_token(chat), "thanks")
        saved = (await chat.call("GET", "/chat/test/transcript", key=token)).body.decode()
    assert saved.endswith("  thanks\n  (👍)\n")


async def test_a_link_with_a_slash_at_its_end_leads_to_the_chat_and_keeps_its_query():
    async with gateway(lambda turn: None, route=web()) as chat:
        page = await chat.call("GET", "/chat/test?lang=de", key="")
        assert (await chat.call("GET", "/chat/test/?lang=de&utm=1", key="")).body == page.body
        assert page.body != (await chat.call("GET", "/chat/test/", key="")).body
        assert (await chat.call("GET", "/chat/other/", key="")).status == 404
