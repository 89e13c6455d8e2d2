"""Messenger and Instagram, beyond the contract."""

import pytest
from aiohttp import web
from pydantic import ValidationError
from structlog.testing import capture_logs

import bridge.testing
from bridge.channels.base import BadCredentials, Deferred, Refused, UnknownOutcome, Webhook
from bridge.channels.messenger import InstagramConfig, MessengerConfig, tokens
from bridge.channels.messenger import events as webhooks
from bridge.maintenance.restore import halt
from bridge.runtime.keeping import StoredKeeper
from bridge.values.cards import Button, Card
from bridge.values.errors import InvalidRequestError, UnauthorizedError
from bridge.values.messages import Choice, File, Reply, Sender
from tests.gateway.driving import deliveries, hook, until
from tests.operating.test_health import shows
from tests.support.driving import deliver
from tests.support.messenger import ACCOUNT_ID, DAY_S, FakeInstagram, FakeMessenger, mid, update
from tests.support.meta import TOKEN, VERIFY_TOKEN, failure

SAM = "6843219870550107"
HOOK = "https://bridge.example/hooks/support"
LINK = "https://cdn.example/1"
only_messenger = pytest.mark.parametrize("meta", [FakeMessenger], indirect=True)
only_instagram = pytest.mark.parametrize("meta", [FakeInstagram], indirect=True)


@pytest.fixture(params=[FakeMessenger, FakeInstagram])
async def meta(request):
    async with request.param() as fake:
        yield fake


@pytest.fixture
def open_channel(meta, open_config):
    config = MessengerConfig if meta.kind == "messenger" else InstagramConfig
    return lambda **changes: open_config(config(**meta.config() | changes), HOOK)


@pytest.fixture
def channel(open_channel):
    return open_channel()


@pytest.fixture
def receive(meta, channel):
    async def received(*payloads):
        body, headers = meta.request(*payloads)
        return list((await channel.receive(Webhook(body=body, headers=headers))).events)

    return received


class TestSetUp:
    async def test_a_name_is_no_id(self, open_channel, channel):
        with pytest.raises(ValidationError, match="numeric id"):
            open_channel(account_id="@shop")
        with pytest.raises(InvalidRequestError, match="not a name"):
            channel.target("@sam")
        assert open_channel(account_id=int(ACCOUNT_ID)).target(f" {SAM}\n").address == SAM

    async def test_the_handshake_needs_the_verify_token(self, channel):
        def asking(token):
            query = f"hub.mode=subscribe&hub.challenge=1158&hub.verify_token={token}"
            return channel.receive(Webhook(body=b"", headers={}, method="GET", query=query))

        assert (await asking(VERIFY_TOKEN)).ack.body == b"1158"
        with pytest.raises(UnauthorizedError):
            await asking("guess")

    async def test_the_check_names_each_gap(self, open_channel, channel, meta):
        assert await channel.check() == []
        assert "token is wrong" in (await open_channel(token="x").check())[0]
        assert "account_id" in (await open_channel(account_id="9011").check())[0]
        meta.subscribed = ["messages"]
        [problem] = await channel.check()
        assert "not subscribed to the account's messaging_postbacks" in problem

    @only_messenger
    async def test_a_pages_check_covers_the_app_too(self, open_channel, channel, meta):
        assert "app_secret" in (await open_channel(app_secret="x").check())[0]
        meta.callback_url, meta.app_fields = "https://old.example/hooks/support", ["messages"]
        url, fields = await channel.check()
        assert HOOK in url
        assert "lacks messaging_postbacks" in fields

    @only_messenger
    async def test_a_pages_check_warns_of_what_will_not_last(self, channel, meta):
        meta.expires_at, meta.active = 1_900_000_000, False
        token, hook = await channel.check()
        assert "will expire" in token
        assert "webhook off" in hook


@only_instagram
class TestRenewing:
    @pytest.fixture
    def gateway(self, meta, database_url):
        return lambda **changes: bridge.testing.gateway(
            route={"channel": meta.config() | changes}, database_url=database_url
        )

    async def kept(self, chat):
        return await until(StoredKeeper(chat.gateway.store, chat.route).read)

    async def test_the_renewed_token_outlives_the_process_and_the_configured_one(
        self, meta, gateway
    ):
        async with gateway() as chat:
            assert "violet" not in await self.kept(chat)
        meta.tokens.remove(TOKEN)
        async with gateway() as chat:
            await chat.call("POST", "thread/messages", json={"address": SAM, "text": "hi"})
            assert await meta.wait_for_texts(SAM, 1) == ["hi"]
            assert await chat.gateway.routing.known[chat.route].channel.check() == []
            await chat.gateway.store.transact(halt)
            assert await self.kept(chat)
        assert len(meta.tokens) == 1
        meta.tokens = ["another"]
        async with gateway(token="another") as chat:
            await meta.wait_until(lambda: len(meta.tokens) == 2)

    async def test_a_young_token_is_no_fault_until_it_is_refused_a_day_later(
        self, meta, gateway, monkeypatch
    ):
        meta.renews = False
        async with gateway() as chat:
            await self.kept(chat)
            await shows(chat)
        monkeypatch.setattr(tokens, "_RENEW_AFTER_S", 0)
        async with gateway() as chat:
            await shows(chat, "not_renewed")

    async def test_a_dead_token_is_a_fault_before_anyone_writes(self, gateway):
        async with gateway(token="dead") as chat:
            await shows(chat, "not_renewed")


class TestReceiving:
    @pytest.mark.parametrize("body", [b"", b"[]", b"{}"])
    async def test_a_body_that_is_no_notification_is_refused(self, receive, body):
        with pytest.raises(InvalidRequestError):
            await receive(body)

    async def test_what_asks_for_no_answer_starts_no_turn(self, receive, meta):
        elsewhere, standby, own = (meta.message(SAM, "hi") for _ in range(3))
        elsewhere["entry"][0]["id"] = "1"
        standby["entry"][0]["standby"] = standby["entry"][0].pop("messaging")
        update(own)["message"]["is_echo"] = True
        others = ("optin", "account_linking", "pass_thread_control", "game_play")
        assert not await receive(
            elsewhere,
            standby,
            own,
            meta.event(SAM, read={"watermark": 1}),
            meta.event(SAM, delivery={"watermark": 1}),
            meta.event(SAM, message_edit={"mid": "m_1", "num_edit": 0}),
            *(meta.event(SAM, **{name: {"a": 1}}) for name in others),
        )
        assert not await receive(meta.message(SAM, "hi") | {"object": "user"})

    async def test_bad_items_cost_only_themselves(self, receive, meta):
        one, two = meta.message(SAM, "one"), meta.message(SAM, "violet", attachments=7)
        two["entry"][0]["messaging"] += [7, {"message": "violet"}]
        two["entry"].append(None)
        with capture_logs() as logs:
            texts = [each.text for each in await receive(two, one)]
        assert texts == ["one", "violet\n[Something that cannot be read here]"]
        assert "violet" not in str(logs)

    @pytest.mark.parametrize(
        ("kind", "payload", "text"),
        [
            ("sticker", {"url": LINK, "sticker_id": 5}, "[Sticker]"),
            ("image", {"url": LINK, "sticker_id": 369239263222822}, "👍"),
            ("like_heart", {}, "❤️"),
            ("story_mention", {"url": LINK}, f'[Mentioned you in their story: {{"url":"{LINK}"}}]'),
            ("share", {"url": LINK}, f'[Shared post: {{"url":"{LINK}"}}]'),
            ("post", {"title": "A]\n/stop"}, '[Shared post: {"title":"A]\\n/stop"}]'),
            ("ig_post", {"title": "A"}, '[Shared post: {"title":"A"}]'),
            ("reel", {"title": "A"}, '[Shared reel: {"title":"A"}]'),
            ("ig_reel", {"title": "A"}, '[Shared reel: {"title":"A"}]'),
            ("ig_story", {}, "[Shared story]"),
            ("fallback", {}, "[Shared link]"),
            ("template", {"product": {"id": "5"}}, '[Shared card: {"product":{"id":"5"}}]'),
            (
                "appointment_booking",
                {"status": "requested"},
                '[Appointment: {"status":"requested"}]',
            ),
            ("location", {"coordinates": {"lat": 0, "long": 2.5}}, "[Location: 0, 2.5]"),
            ("ephemeral", {}, "[A disappearing photo or video, which cannot be seen here]"),
            ("image", {}, "[Something that cannot be read here: image]"),
            (
                "hologram",
                {"url": LINK},
                "[Something that cannot be read here: hologram]",
            ),
        ],
    )
    async def test_an_attachment_that_is_no_file_leaves_a_mark(
        self, receive, meta, kind, payload, text
    ):
        [message] = await receive(meta.attached(SAM, kind, **payload))
        assert (message.text, message.attachments) == (text, ())

    async def test_nothing_is_said_twice(self, receive, meta):
        both = [{"type": kind, "payload": {"sticker_id": 5}} for kind in ("sticker", "image")]
        link = meta.attached(SAM, "fallback", LINK, url=LINK, title="A page")
        events = await receive(link, meta.message(SAM, attachments=both))
        assert [each.text for each in events] == [LINK, "[Sticker]"]

    async def test_a_story_an_ad_and_a_link_are_named(self, receive, meta):
        ad = {"source": "ADS", "ads_context_data": {"ad_title": "Sale", "photo_url": LINK}}
        events = await receive(
            meta.message(SAM, "Nice", reply_to={"story": {"id": "5"}}),
            meta.message(SAM, "Price?", referral=ad),
            meta.event(SAM, referral={"ref": "a"}),
            meta.event(SAM, postback={"title": "Get Started", "referral": {"ref": "b"}}),
            meta.message(SAM, is_unsupported=True),
        )
        assert [each.text for each in events] == [
            'Nice\n[In reply to your story: {"id":"5"}]',
            'Price?\n[Came from: {"source":"ADS","ad_title":"Sale"}]',
            '[Came from: {"ref":"a"}]',
            'Get Started\n[Came from: {"ref":"b"}]',
            "[Something that cannot be read here]",
        ]

    async def test_events_with_no_id_differ_and_are_the_same_again(self, receive, meta):
        first = meta.message(SAM, "a")
        payloads = [meta.edit(first, "b"), meta.edit(first, "c", 2)]
        payloads += [meta.reaction(SAM, "m_1", emoji) for emoji in ("👍", None, "👍")]
        payloads += [meta.event(SAM, referral={"ref": "a"}) for _ in range(2)]
        events = await receive(*payloads)
        assert len({getattr(each, "message", each).id for each in events} - {mid(first)}) == 7
        assert events == await receive(*payloads)

    async def test_a_name_is_asked_for_once(self, receive, channel, meta):
        [first] = await receive(meta.message(SAM, "a"))
        name = (await channel.complete(first)).sender.name
        assert name == {"messenger": "Sam Lee", "instagram": "sam.lee"}[meta.kind]
        assert (await receive(meta.message(SAM, "b")))[0].sender.name == name
        await channel.complete(first)
        assert len(meta.called("node")) == 1

    @pytest.mark.parametrize(("code", "asked"), [(100, 2), (2, 1)])
    async def test_a_name_that_cannot_be_had_is_not_asked_for_each_turn(
        self, receive, channel, meta, code, asked
    ):
        meta.refuse(code, None, method="node", times=9)
        for message in await receive(*(meta.message(who, "a") for who in (SAM, SAM, "77"))):
            assert await channel.complete(message) == message
        assert len(meta.called("node")) == asked


class TestFiles:
    @pytest.mark.parametrize(
        ("kind", "link", "served", "name", "media_type"),
        [
            ("image", "a", "image/webp", "photo.webp", "image/webp"),
            ("audio", "audioclip-1.mp4", "video/mp4", "audio.mp4", "audio/mp4"),
            ("video", "a.mp4", "video/mp4", "video.mp4", "video/mp4"),
            ("audio", "song.mp3", "audio/mpeg", "audio.mp3", "audio/mpeg"),
            ("file", "my%20bill.pdf", "text/plain", "my bill.pdf", "application/pdf"),
        ],
    )
    async def test_each_kind_is_fetched(
        self, receive, channel, meta, kind, link, served, name, media_type
    ):
        [message] = await receive(meta.attached(SAM, kind, url=meta.file(b"x", served, link)))
        [attachment] = message.attachments
        assert attachment.voice == link.startswith("audioclip")
        assert await channel.fetch(attachment) == File(data=b"x", name=name, media_type=media_type)

    async def test_a_link_to_another_host_is_not_followed(self, receive, channel, meta):
        async with FakeMessenger() as other:
            [message] = await receive(meta.attached(SAM, "image", url=other.file(b"x")))
            with pytest.raises(Refused, match="provider's hosts"):
                await channel.fetch(message.attachments[0])

    async def test_an_upload_keeps_its_name(self, channel, meta):
        paper = File(data=b"pdf", name="é 1.pdf", media_type="Application/PDF; a=b")
        await deliver(channel, SAM, Reply(files=[paper]))
        [kept] = meta.media.values()
        assert (kept["name"], kept["kind"], kept["data"]) == ("é 1.pdf", "file", b"pdf")

    @only_instagram
    async def test_a_file_that_cannot_go_is_refused_with_the_cause(self, channel):
        large = File(data=bytes(8 * 2**20 + 1), media_type="image/png")
        for file, cause in ((large, "8 MB"), (File(data=b"x", media_type="text/csv"), "PDF")):
            with pytest.raises(Refused, match=cause):
                await deliver(channel, SAM, Reply(files=[file]))


def button(label):
    made = Button(label)
    object.__setattr__(made, "token", f"tb{'A' * 22}.1")
    return made


class TestSending:
    async def test_text_is_cut_by_the_products_own_measure(self, channel, meta):
        await deliver(channel, SAM, "語" * 1998)
        assert "".join(meta.texts(SAM)) == "語" * 1998
        assert len(meta.texts(SAM)) == {"messenger": 1, "instagram": 6}[meta.kind]

    @pytest.mark.parametrize(("count", "length", "drawn"), [(13, 20, 13), (14, 2, 0), (2, 21, 0)])
    async def test_choices_are_quick_replies_if_they_fit(self, channel, meta, count, length, drawn):
        choices = tuple(Choice(f"{n:0{length}}", f"v{n}") for n in range(count))
        await deliver(channel, SAM, Reply("Which?", choices))
        [sent] = meta.sent[SAM]
        assert len(sent.get("quick_replies", ())) == drawn
        assert all(choice.label in str(sent) for choice in choices)

    async def test_no_file_follows_quick_replies(self, channel):
        files = [File(data=b"x", media_type="image/png")]
        asked = channel.render(Reply("Which?", (Choice("A", "a"),), files))
        offered = channel.draw(Reply("Here", suggestions=[button("A")], files=files))
        for photo, last in (asked, offered):
            assert photo.file
            assert last.extra["quick_replies"]

    async def test_cards_are_a_carousel(self, channel):
        cards = [Card(n, "**Big**", image_url=LINK, buttons=[button("Buy")]) for n in "AB"]
        lead, carousel = channel.draw(Reply("Two:", cards=cards))
        elements = carousel.extra["attachment"]["payload"]["elements"]
        assert lead.text == "Two:"
        assert [(each["title"], each["subtitle"]) for each in elements] == [
            ("A", "Big"),
            ("B", "Big"),
        ]

    async def test_typing_is_shown(self, channel, meta):
        await channel.show_typing(channel.target(SAM))
        assert [call["recipient"] for call in meta.called("typing_on")] == [{"id": SAM}]

    @pytest.mark.parametrize(
        ("code", "subcode", "error", "named"),
        [
            (613, None, Deferred, "613"),
            (4, None, Deferred, "call rate"),
            (190, 463, BadCredentials, "expired"),
            (200, 2534041, BadCredentials, "turned off"),
            (10, 1893063, BadCredentials, "stopped this account"),
            (100, 2534029, BadCredentials, "stopped this account"),
            (100, 2534037, Refused, "another app"),
            (613, 2018338, Refused, "tagged"),
            (10, 2018300, Refused, "another app"),
            (368, 1346003, Refused, "blocked"),
        ],
    )
    async def test_errors_are_sorted_by_code(self, channel, meta, code, subcode, error, named):
        meta.refuse(code, subcode)
        with pytest.raises(error, match=named) as caught:
            await deliver(channel, SAM, "violet")
        assert isinstance(caught.value, BadCredentials) == (error is BadCredentials)
        assert "violet" not in str(caught.value)

    async def test_access_that_is_off_is_known_without_its_subcode(self, channel, meta):
        said = "(#200) The account owner has disabled access to Instagram Direct Messaging."
        meta.answer_with(lambda: failure(200, 403, message=said))
        with pytest.raises(BadCredentials, match="turned off"):
            await deliver(channel, SAM, "hi")

    async def test_an_answer_with_no_id_is_an_unknown_outcome(self, channel, meta):
        meta.answer_with(lambda: web.json_response({}))
        with pytest.raises(UnknownOutcome):
            await deliver(channel, SAM, "hi")


class TestWindow:
    async def operator_says(self, chat, text):
        answer = await chat.call("POST", "thread/messages", json={"address": SAM, "text": text})
        assert answer.status in (200, 202)

    @pytest.mark.parametrize(("human_agent", "days"), [(False, 2), (True, 8)])
    async def test_a_late_send_fails_and_says_why(self, meta, human_agent, days):
        meta.silent_s[SAM] = days * DAY_S
        route = {"channel": meta.config() | {"human_agent": human_agent}}
        async with bridge.testing.gateway(route=route) as chat:
            await self.operator_says(chat, "late")
            [failed] = await deliveries(chat, "failed", 1)
        assert "24-hour window" in failed["reason"]
        assert len(meta.called("messages")) == 1 + human_agent

    async def test_the_tag_is_for_an_operators_late_words_alone(self, meta):
        route = {"channel": meta.config() | {"human_agent": True}}
        async with bridge.testing.gateway(route=route) as chat:
            await self.operator_says(chat, "early")
            await meta.wait_for_texts(SAM, 1)
            meta.silent_s[SAM] = 2 * DAY_S
            # The agent's words wait, so that the operator's queue up behind them.
            meta.rate_limit(0.3)
            await chat.call("POST", "thread/events", json={"address": SAM, "text": "remind"})
            await meta.wait_until(lambda: len(meta.called("messages")) == 2)
            await self.operator_says(chat, "late")
            await meta.wait_for_texts(SAM, 2)
            await self.operator_says(chat, "later")
            await meta.wait_for_texts(SAM, 3)
            await deliveries(chat, "failed", 1)
        sent = [(each["text"], each["tag"]) for each in meta.sent[SAM]]
        assert sent == [("early", None), ("late", "HUMAN_AGENT"), ("later", "HUMAN_AGENT")]


async def test_a_message_that_got_a_notice_as_it_waited_still_gets_its_name(meta, monkeypatch):
    names, read = [], webhooks.read
    # As in a web process, which has looked up no name.
    monkeypatch.setattr(webhooks, "read", lambda *given: read(*given[:-1], Sender))

    async def agent(turn):
        names.append(turn.sender.name)
        return await turn.ask("Which?", ["A", "B"]) if turn.text == "ask" else "re"

    async with bridge.testing.gateway(agent, route={"channel": meta.config()}) as chat:
        for count, text in enumerate(["ask", "hm", "A"], 1):
            await hook(chat, meta, meta.message(SAM, text))
            await meta.wait_for_texts(SAM, count)
        assert (await meta.wait_for_texts(SAM, 4))[3] == "re"
        assert names[-1] == names[0] is not None
