import json

import pytest
from pydantic import ValidationError
from structlog.testing import capture_logs

from bridge.channels import base
from bridge.channels.base import (
    BadCredentials,
    ChannelContext,
    Deferred,
    Rate,
    Refused,
    ServerFault,
    UnknownOutcome,
)
from bridge.channels.http import Response
from bridge.channels.matrix import MatrixConfig, addresses, events
from bridge.channels.network import Network
from bridge.values.errors import InvalidRequestError
from bridge.values.messages import (
    Attachment,
    Choice,
    DeliveryReport,
    File,
    Moved,
    Reply,
    Retraction,
    Sender,
    Target,
    Unreadable,
)
from tests.support.driving import deliver
from tests.support.listening import listening
from tests.support.servers import free_port


@pytest.fixture
def open_channel(matrix, open_config):
    return lambda **changes: open_config(MatrixConfig(**matrix.config() | changes))


@pytest.fixture
def channel(open_channel):
    return open_channel()


@pytest.fixture
async def sam(matrix):
    return await matrix.user("sam")


@pytest.fixture
async def kim(matrix):
    return await matrix.user("kim")


@pytest.fixture
async def direct(matrix, sam):
    room = await sam.open_room(matrix.bot)
    await matrix.bot.join(room)
    return room


@pytest.fixture
async def group(matrix, sam, kim):
    room = await sam.open_room(matrix.bot, kim)
    await matrix.bot.join(room)
    await kim.join(room)
    return room


@pytest.fixture
async def inbox(channel, direct):
    async with listening(channel) as opened:
        yield opened


@pytest.fixture
async def group_inbox(channel, group):
    async with listening(channel) as opened:
        yield opened


def offline(network=None, **changes):
    config = MatrixConfig(**{"homeserver": "https://matrix.example.test", "token": "t"} | changes)
    return config.open(ChannelContext(route="support", network=network))


class TestConfig:
    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({"token": "violet otter"}, "access_token"),
            ({"token": ""}, "access_token"),
            ({"homeserver": "violet"}, "valid URL"),
            ({"invitations": "violet"}, "own-server"),
        ],
    )
    def test_a_bad_value_is_named_and_never_shown(self, fields, cause):
        with pytest.raises(ValidationError, match=cause) as caught:
            offline(**fields)
        assert "violet" not in str(caught.value)

    def test_it_has_its_abilities_and_keeps_to_the_default_limit_of_synapse(self):
        channel = offline()
        abilities = (base.Listens, base.Checks, base.ShowsTyping, base.ShowsDrafts)
        assert all(isinstance(channel, each) for each in (*abilities, base.FetchesFiles))
        assert channel.pace(Target("!a")).account == Rate(interval_s=5, burst=10)
        assert channel.draft_interval_s == 5

    @pytest.mark.parametrize(
        ("typed", "address"),
        [
            (" @Sam:Example.org\n", "@sam:example.org"),
            ("sam:example.org:8448", "@sam:example.org:8448"),
            ("https://matrix.to/#/%40sam%3Aexample.org", "@sam:example.org"),
            ("matrix:u/sam:example.org?action=chat", "@sam:example.org"),
            ("!AbC", "!AbC"),
            ("https://matrix.to/#/!AbC:example.org/$Ro_ot?via=a.org", "!AbC:example.org/$Ro_ot"),
            ("matrix:roomid/AbC/e/Root", "!AbC/$Root"),
        ],
    )
    def test_every_spelling_of_an_address_gives_one_target(self, typed, address):
        assert offline().target(typed) == offline().target(address) == Target(address)

    @pytest.mark.parametrize(
        "typed", ["", "sam", "#help:example.org", "!", "!a\0", "!" + "a" * 256]
    )
    def test_what_is_no_address_is_refused_with_the_forms_that_are(self, typed):
        with pytest.raises(InvalidRequestError, match="user id such as"):
            offline().target(typed)

    def test_the_longest_ids_make_an_address_within_the_limit(self):
        one, other = (addresses.of_room("!" + "r" * 254, "$" + end * 254) for end in "ab")
        assert one != other
        assert offline().target(one).address == one

    async def test_a_check_names_what_is_wrong(self, open_channel, matrix):
        assert await open_channel(homeserver=matrix.url + "/").check() == []
        assert "log in again" in (await open_channel(token="violet").check())[0]
        assert "homeserver setting" in (await open_channel(homeserver=matrix.url + "/x").check())[0]
        device = (await matrix.bot.call("GET", "account", "whoami"))["device_id"]
        keys = {"user_id": matrix.bot.id, "device_id": device, "algorithms": []}
        keys |= {"keys": {}, "signatures": {}}
        await matrix.bot.call("POST", "keys", "upload", body={"device_keys": keys})
        assert "encryption keys" in (await open_channel().check())[0]


class TestSync:
    async def test_a_direct_message_is_addressed_by_its_sender(self, channel, inbox, sam, direct):
        event_id = await sam.say(direct, "crème 🦦")
        message = await inbox.next()
        assert (message.id, message.text, message.group) == (event_id, "crème 🦦", False)
        assert message.sender == Sender(sam.id, "Sam")
        assert message.target.address == channel.target(sam.id.upper()).address == sam.id

    async def test_the_first_start_answers_no_old_message(self, channel, sam, direct):
        await sam.say(direct, "old")
        async with listening(channel) as inbox:
            await sam.say(direct, "new")
            assert (await inbox.next()).text == "new"
        assert "desk" not in inbox.cursor

    async def test_a_gap_is_filled_in_order(self, channel, sam, direct):
        async with listening(channel) as first:
            await sam.say(direct, "seen")
            await first.next()
        texts = [str(number) for number in range(160)]
        for text in texts:
            await sam.say(direct, text)
        async with listening(channel, first.cursor) as inbox:
            assert [message.text for message in await inbox.take(160)] == texts
            assert not inbox.events

    async def test_a_failed_sync_keeps_the_cursor(self, channel, matrix, sam, direct):
        async with listening(channel) as first:
            pass
        await sam.say(direct, "hi")
        matrix.refuse(502, method="state")
        with pytest.raises(ServerFault):
            async with listening(channel, first.cursor) as failed:
                await failed.next()
        async with listening(channel, failed.cursor) as inbox:
            assert (await inbox.next()).text == "hi"

    async def test_another_account_s_cursor_is_not_used(self, channel, matrix, sam, direct):
        async with listening(channel, "0123abcd s999_nonsense") as inbox:
            await matrix.wait_until_listening()
            await sam.say(direct, "hi")
            assert (await inbox.next()).text == "hi"

    async def test_a_logged_out_token_is_refused(self, open_channel):
        with pytest.raises(BadCredentials, match="M_UNKNOWN_TOKEN"):
            async with listening(open_channel(token="violet")):
                pass

    async def test_bots_and_echoes_start_nothing(self, channel, inbox, matrix, sam, direct):
        await deliver(channel, Target(direct), Reply("mine", files=(File(data=b"x"),)))
        await matrix.bot.say(direct, "from another device")
        await sam.say(direct, "beep", msgtype="m.notice")
        file = {key: value for key, value in matrix.sent[direct][1].items() if key != "event_id"}
        await sam.send(direct, file)
        await sam.say(direct, "a person")
        assert (await inbox.next()).text == "a person"

    async def test_odd_content_costs_no_other_message(self, inbox, sam, direct):
        deep = json.loads("[" * 100 + "]" * 100)
        await sam.say(direct, "one", info=7, url=[], **{"m.new_content": "x", "deep": deep})
        await sam.send(
            direct, {"msgtype": "m.text", "body": "two", "m.relates_to": {"event_id": 1}}
        )
        await sam.send(direct, {"body": 5, "url": None}, "m.sticker")
        await sam.say(direct, "three")
        assert [message.text for message in await inbox.take(4)] == ["one", "two", "", "three"]

    def test_a_malformed_event_is_left_out(self):
        good = {"type": "m.room.message", "sender": "@a:b", "content": {"body": "ab"}}
        with capture_logs() as logs:
            [event] = events.parse([{"type": "violet"}, None, good])
        assert event.content.body == "ab"
        assert "violet" not in str(logs)

    async def test_an_encrypted_message_gets_a_notice(self, channel, matrix, sam):
        room = await sam.open_room(matrix.bot, encrypted=True)
        async with listening(channel) as inbox:
            await sam.send(room, {"algorithm": "m.megolm.v1.aes-sha2"}, "m.room.encrypted")
            event = await inbox.next()
        assert isinstance(event, Unreadable)
        await deliver(channel, event.target, event.notice)
        assert "encryption turned off" in matrix.texts(room)[0]


class TestInvitations:
    async def test_what_follows_the_invitation_is_answered(self, channel, matrix, sam):
        room = await sam.open_room()
        await sam.say(room, "before the invitation")
        async with listening(channel) as inbox:
            release = matrix.hang(method="join", accepted=False)
            await sam.invite(room, matrix.bot)
            await sam.say(room, "while it is open")
            await matrix.wait_until(lambda: matrix.called("join"))
            release.set()
            await matrix.bot.wait_to_join(room)
            await sam.say(room, "after")
            assert [m.text for m in await inbox.take(2)] == ["while it is open", "after"]

    async def test_an_invitation_outlives_a_listener(self, channel, matrix, sam):
        matrix.hang(method="join", accepted=False)
        async with listening(channel) as first:
            start = first.cursor
            room = await sam.open_room(matrix.bot)
            await first.wait_until(lambda: first.cursor != start)
            await matrix.wait_until(lambda: matrix.called("join"))
        texts = [str(number) for number in range(55)]
        for text in texts:
            await sam.say(room, text)
        async with listening(channel, first.cursor) as inbox:
            assert [message.text for message in await inbox.take(55)] == texts

    async def test_a_join_that_must_wait_holds_up_no_chat(self, inbox, matrix, sam, kim, direct):
        matrix.refuse(429, retry_after=1, method="join")
        release = matrix.hang(method="join", accepted=False)
        room = await kim.open_room(matrix.bot)
        await sam.say(direct, "hi")
        assert (await inbox.next()).text == "hi"
        release.set()
        await matrix.bot.wait_to_join(room)

    async def test_a_room_joined_by_hand_brings_no_history(self, open_channel, matrix, sam, direct):
        async with listening(open_channel(invitations="nobody")) as inbox:
            await sam.open_room(matrix.bot)
            public = await sam.open_room(preset="public_chat")
            await sam.say(public, "old")
            await matrix.bot.join(public)
            await sam.say(public, "new")
            message = await inbox.next()
        assert (message.text, message.group) == ("new", True)
        assert not matrix.called("join")

    async def test_own_server_admits_its_users(self, open_channel, matrix, sam):
        async with listening(open_channel(invitations="own-server")):
            room = await sam.open_room(matrix.bot)
            await matrix.bot.wait_to_join(room)
        assert await matrix.bot.rooms() == [room]

    async def test_an_upgraded_room_stays_one_thread(self, channel, matrix, sam):
        old = await sam.open_room(preset="public_chat", room_version="10")
        await matrix.bot.join(old)
        async with listening(channel) as inbox:
            upgraded = await sam.call("POST", "rooms", old, "upgrade", body={"new_version": "11"})
            assert await inbox.next() == Moved(old=old, new=upgraded["replacement_room"])

    async def test_a_room_cannot_claim_another_s_thread(self, group_inbox, matrix, kim, group):
        claim = {"predecessor": {"room_id": group, "event_id": "$x"}}
        room = await kim.open_room(matrix.bot, creation_content=claim)
        await kim.say(room, "hi")
        assert (await group_inbox.next()).text == "hi"


class TestGroups:
    async def test_mentions_and_replies_are_for_the_bot(
        self, channel, group_inbox, matrix, sam, group
    ):
        bot = matrix.bot
        [ours] = await deliver(channel, Target(group), "hello")
        plain = await sam.say(group, f"talking about {bot.id}")
        await sam.say(group, "Desk: /stop", mentions=[bot])
        await sam.send(group, {"msgtype": "m.text", "body": f"ask {bot.id}."})
        await sam.send(group, {"msgtype": "m.text", "body": f"ask {bot.id}.org"})
        await sam.say(group, f"> <{bot.id}> hello\n\nthanks", reply_to=ours)
        await sam.say(group, "> my own quote\nyes", reply_to=plain)
        await sam.say(group, "under yours", thread=ours)
        found = await group_inbox.take(7)
        assert [m.mentioned for m in found] == [False, True, True, False, True, False, True]
        assert [found[n].text for n in (1, 4, 5)] == ["/stop", "thanks", "> my own quote\nyes"]

    async def test_a_reply_to_the_bot_is_known_after_a_restart(self, channel, sam, group):
        [ours] = await deliver(channel, Target(group), "hello")
        async with listening(channel) as inbox:
            await sam.say(group, "thanks", reply_to=ours)
            assert (await inbox.next()).mentioned

    async def test_a_thread_is_its_own_conversation(self, channel, group_inbox, matrix, sam, group):
        root = await sam.say(group, "top")
        inner = await sam.say(group, "inside", thread=root)
        top, inside = await group_inbox.take(2)
        assert (top.target.address, inside.target.address) == (group, f"{group}/{root}")
        for target in (top.target, inside.target, channel.target(inside.target.address)):
            await deliver(channel, target, "answer")
        thread = {"rel_type": "m.thread", "event_id": root, "is_falling_back": True}
        assert [sent["m.relates_to"] for sent in matrix.sent[group]] == [
            {"m.in_reply_to": {"event_id": root}},
            thread | {"m.in_reply_to": {"event_id": inner}},
            thread | {"m.in_reply_to": {"event_id": root}},
        ]

    async def test_a_direct_chat_has_one_memory_and_is_answered_where_asked(
        self, channel, inbox, matrix, sam, direct
    ):
        root = await sam.say(direct, "my locker is 14")
        await sam.say(direct, "which locker?", thread=root)
        for message in await inbox.take(2):
            assert message.target.address == sam.id
            await deliver(channel, message.target, "14")
        places = [sent.get("m.relates_to", {}).get("event_id") for sent in matrix.sent[direct]]
        assert places == [None, root]

    async def test_a_third_member_ends_a_direct_chat(self, inbox, sam, kim, direct):
        await sam.say(direct, "private")
        assert not (await inbox.next()).group
        await sam.invite(direct, kim)
        await sam.say(direct, "shared")
        message = await inbox.next()
        assert (message.group, message.target.address) == (True, direct)


class TestChanges:
    async def test_only_its_author_edits_a_message(self, group_inbox, sam, kim, group):
        root = await sam.say(group, "top")
        original = await sam.say(group, "at 5", thread=root)
        await kim.edit(group, original, "at never")
        changed = await sam.edit(group, original, "at 6")
        _, first, edit = await group_inbox.take(3)
        assert (edit.original, edit.message.id, edit.message.text) == (original, changed, "at 6")
        assert edit.message.target == first.target

    async def test_a_deletion_names_the_message_s_address(self, inbox, sam, direct):
        event_id = await sam.say(direct, "oops")
        await inbox.next()
        await sam.redact(direct, event_id)
        assert await inbox.next() == Retraction(original=event_id, address=sam.id)

    async def test_a_deletion_in_a_thread_is_placed_after_a_restart(self, channel, sam, kim, group):
        root = await sam.say(group, "top")
        event_id = await kim.say(group, "oops", thread=root)
        await deliver(channel, Target(f"{group}/{root}"), "answer")
        async with listening(channel) as inbox:
            await sam.redact(group, event_id)
            assert Retraction(original=event_id, address=f"{group}/{root}") in await inbox.take(3)

    async def test_also_in_a_thread_long_quiet(self, channel, sam, kim, group, monkeypatch):
        monkeypatch.setattr("bridge.channels.matrix.reading._THREADS_A_PAGE", 2)
        roots = [await sam.say(group, "top") for _ in range(5)]
        said = [await kim.say(group, "oops", thread=root) for root in roots]
        await deliver(channel, Target(f"{group}/{roots[0]}"), "answer")
        for root in roots[1:]:
            await kim.say(group, "later", thread=root)
        async with listening(channel) as inbox:
            await sam.redact(group, said[0])
            assert Retraction(original=said[0], address=f"{group}/{roots[0]}") in await inbox.take(
                7
            )

    async def test_a_read_receipt_covers_all_before_it(self, channel, inbox, sam, direct):
        ids = [(await deliver(channel, Target(direct), text))[0] for text in "abc"]
        await sam.call("POST", "rooms", direct, "receipt", "m.read", ids[1], body={})
        await sam.say(direct, "later")
        reports = [event for event in await inbox.take(3) if isinstance(event, DeliveryReport)]
        assert reports == [DeliveryReport(provider_id=each, status="read") for each in ids[:2]]


class TestSending:
    async def test_markup_is_html_and_nobody_is_pinged(self, channel, matrix, direct):
        choices = (Choice("Yes", "y"),)
        await deliver(channel, Target(direct), Reply("**@room** <b> a_b", choices))
        [sent] = matrix.sent[direct]
        assert (sent["msgtype"], sent["m.mentions"]) == ("m.notice", {})
        assert "</strong> &lt;b&gt; a_b" in sent["formatted_body"]
        assert "@room" not in sent["body"]
        assert sent["body"].endswith("1. Yes")

    @pytest.mark.parametrize("text", ["🦦" * 40_000, '**"<&**\n' * 6000], ids=["emoji", "escapes"])
    async def test_long_text_fits_even_as_an_edit(self, channel, matrix, direct, text):
        target = Target(direct)
        draft = await channel.show_draft(target, text, None)
        ids = await deliver(channel, target, text, draft=draft)
        assert ids[0] == draft
        mark = text.strip("*")[0]
        assert "".join(matrix.texts(direct)).count(mark) == text.count(mark)

    async def test_a_lost_answer_is_safe_to_send_again(self, channel, matrix, direct):
        matrix.drop()
        with pytest.raises(UnknownOutcome):
            await deliver(channel, Target(direct), "once", key="a" * 20)
        await deliver(channel, Target(direct), "once", key="a" * 20)
        assert matrix.texts(direct) == ["once"]

    @pytest.mark.parametrize(
        ("status", "failure"),
        [
            (429, Deferred),
            (500, ServerFault),
            (504, UnknownOutcome),
            (401, Refused),
            (413, Refused),
        ],
    )
    async def test_failures_are_classed_and_quote_nothing(self, channel, matrix, status, failure):
        matrix.refuse(status, retry_after=140)
        with pytest.raises(failure) as caught:
            await deliver(channel, Target("!violet"), "hi")
        assert caught.value.retry_after_s == (None if failure is Refused else 140)
        assert "violet" not in str(caught.value)

    async def test_a_room_that_the_bot_is_not_in_is_refused(self, channel, sam):
        room = await sam.open_room()
        with pytest.raises(Refused, match="not in the room") as caught:
            await deliver(channel, Target(room), "hi")
        assert room not in str(caught.value)

    async def test_a_server_that_is_down_defers(self, open_channel):
        with pytest.raises(Deferred):
            await deliver(
                open_channel(homeserver=f"http://127.0.0.1:{free_port()}"), Target("!a"), "x"
            )

    async def test_a_person_is_reached_where_only_they_can_read(
        self, open_channel, inbox, matrix, sam, kim, direct
    ):
        await sam.say(direct, "hi")
        await inbox.next()
        await deliver(open_channel(), Target(sam.id), "here")
        await sam.invite(direct, kim)
        for text in ("elsewhere", "again"):
            await deliver(open_channel(), Target(sam.id), text)
        [new] = set(matrix.sent) - {direct}
        await sam.join(new)
        assert (matrix.texts(direct), matrix.texts(new)) == (["here"], ["elsewhere", "again"])

    async def test_typing_ends_with_the_reply(self, channel, sam, direct):
        async def typists():
            room = (await sam.call("GET", "sync", filter=json.dumps({"n": next(calls)})))["rooms"]
            signals = room["join"][direct]["ephemeral"]["events"]
            return [user for each in signals for user in each["content"].get("user_ids", ())]

        calls = iter(range(2))
        await channel.show_typing(Target(direct))
        assert len(await typists()) == 1
        await deliver(channel, Target(direct), "done")
        assert await typists() == []

    async def test_a_draft_is_edited_into_the_reply(self, channel, matrix, direct):
        target = Target(direct)
        draft = await channel.show_draft(target, "One", None)
        assert await channel.show_draft(target, "One **two", draft) == draft
        for _ in range(2):
            await deliver(channel, target, "One **two**", key="b" * 20, draft=draft)
        assert matrix.texts(direct) == ["One two"]

    async def test_drafts_give_way_to_the_rate_limit(self, channel, matrix, direct):
        target = Target(direct)
        draft = await channel.show_draft(target, "One", None)
        matrix.refuse(429, retry_after=5)
        assert await channel.show_draft(target, "One two", draft) == draft
        assert await channel.show_draft(target, "Another turn", None) is None
        assert matrix.texts(direct) == ["One"]

    async def test_a_draft_that_a_file_follows_is_taken_back(self, channel, sam, direct):
        draft = await channel.show_draft(Target(direct), "Hmm", None)
        await deliver(channel, Target(direct), Reply("", files=(File(data=b"x"),)), draft=draft)
        assert (await sam.call("GET", "rooms", direct, "event", draft))["content"] == {}


class TestFiles:
    async def test_a_file_comes_in_with_its_caption(self, channel, inbox, sam, direct):
        file = {"url": await sam.upload(b"otter"), "info": {"mimetype": "audio/ogg", "size": 5}}
        await sam.say(
            direct, "a.ogg", msgtype="m.audio", **file, **{"org.matrix.msc3245.voice": {}}
        )
        await sam.say(direct, "what is it?", msgtype="m.file", filename="b.ogg", **file)
        bare, captioned = await inbox.take(2)
        assert (bare.text, bare.attachments[0].voice, captioned.text) == ("", True, "what is it?")
        fetched = await channel.fetch(captioned.attachments[0])
        assert fetched == File(data=b"otter", name="b.ogg", media_type="audio/ogg")

    async def test_a_file_goes_out(self, channel, matrix, sam, direct):
        file = File(data=b"\x89PNG", name="crème.png", media_type="Image/PNG; x=\r\n")
        await deliver(channel, Target(direct), Reply("See", files=(file,)))
        sent = matrix.sent[direct][1]
        assert (sent["msgtype"], sent["body"]) == ("m.image", "crème.png")
        assert await sam.download(sent["url"]) == file.data

    async def test_a_file_over_the_limit_is_refused(self, open_channel, synapse, direct):
        reply = Reply("", files=(File(data=bytes(8 * 2**20)),))
        with pytest.raises(Refused, match="large"):
            await deliver(open_channel(homeserver=synapse.url), Target(direct), reply)

    @pytest.mark.parametrize("ref", ["", "https://files.example/a", "mxc://a/../b", "mxc://../a"])
    async def test_only_the_media_repository_is_asked(self, ref):
        with pytest.raises(Refused, match="media repository"):
            await offline().fetch(Attachment(ref=ref))

    async def test_a_cdn_gets_no_token_and_a_private_host_no_request(self):
        class Mock(Network):
            async def call(self, method, url, headers):
                asked.append((url.host, bool(headers)))
                if url.host == "matrix.example.test":
                    return Response(307, {"Location": location}, b"")
                return Response(200, {}, b"otter")

        channel, attachment = offline(Mock(allow_private=True)), Attachment(ref="mxc://a/b")
        asked, location = [], "https://cdn.example.test/b"
        assert (await channel.fetch(attachment)).data == b"otter"
        assert asked == [("matrix.example.test", True), ("cdn.example.test", False)]
        for location in ("https://127.0.0.1/b", "http://cdn.example.test/b"):  # noqa: B007
            with pytest.raises(Refused, match="provider's hosts"):
                await channel.fetch(attachment)


class TestEveryKind:
    async def test_a_chat_with_one_person_and_services_is_answered_but_is_not_private(
        self, sam, kim, group, group_inbox
    ):
        await sam.say(group, "before")
        assert not (await group_inbox.next()).mentioned
        state = ("rooms", group, "state", events.SERVICE_MEMBERS, "")
        await sam.call("PUT", *state, body={"service_members": [kim.id]})
        await sam.say(group, "after")
        await kim.say(group, "bridged")
        heard = await group_inbox.take(2)
        assert [(each.mentioned, each.group) for each in heard] == [(True, True), (False, True)]

    async def test_polls_galleries_links_and_unknown_kinds_are_heard(self, sam, direct, inbox):
        question, *answers = [{"org.matrix.msc1767.text": each} for each in ("When?", "Now", "May")]
        poll = events.POLL_TYPES[1]
        picture = {"itemtype": "m.image", "body": "a.png", "url": "mxc://a/b"}
        link = '<a href="https://a.example/?a&amp;b">this</a>'
        await sam.send(direct, {poll: {"question": question, "answers": answers}}, poll)
        await sam.send(direct, {"msgtype": "m.gallery", "body": "Two", "itemtypes": [picture] * 2})
        await sam.say(direct, "this", formatted_body=link)
        await sam.send(direct, {"msgtype": "m.key.verification.request", "body": "Verify"})
        await sam.send(direct, {"msgtype": "nic.custom.confetti", "body": "Hooray"})
        await sam.send(direct, {"call_id": "1"}, "m.call.hangup")
        await sam.send(direct, {"body": "Milk"}, "com.example.note")
        assert [(each.text, len(each.attachments)) for each in await inbox.take(5)] == [
            ("[Poll: When?]\n- Now\n- May", 0),
            ("Two", 2),
            ("this\n[Link: https://a.example/?a&b]", 0),
            ("Hooray", 0),
            ("Milk\n[Something that cannot be read here: com.example.note]", 0),
        ]
