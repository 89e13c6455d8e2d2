import asyncio
import json
import time
from contextlib import AsyncExitStack

import pytest
from pydantic import ValidationError
from slack_sdk.errors import SlackApiError
from slack_sdk.models.blocks import Block
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.response import SocketModeResponse
from slack_sdk.web.async_client import AsyncWebClient
from structlog.testing import capture_logs

from bridge.channels import base
from bridge.channels.base import (
    BadCredentials,
    ChannelContext,
    Deferred,
    Refused,
    UnknownOutcome,
    Webhook,
)
from bridge.channels.http import Response
from bridge.channels.network import Network
from bridge.channels.slack import SlackConfig, manifest, sending
from bridge.values.errors import InvalidRequestError, UnauthorizedError, UnavailableError
from bridge.values.messages import Attachment, Choice, File, Reply, Retraction, Sender, Target
from tests.support.driving import Inbox, deliver, listening
from tests.support.slack import APP_TOKEN, BOT, SECRET, TOKEN, FakeSlack

YES_NO = (Choice("Yes", "q1:0"), Choice("No", "q1:1"))


@pytest.fixture
async def slack():
    async with FakeSlack() as fake:
        yield fake


@pytest.fixture
def open_channel(slack, open_config):
    def opened(*, socket=False, **changes):
        return open_config(SlackConfig(**slack.config(socket=socket) | changes))

    return opened


@pytest.fixture
def channel(open_channel):
    return open_channel()


@pytest.fixture
def read(channel, slack):
    async def event_of(payload, via=channel, **more_headers):
        body, headers = slack.request(payload)
        events = (await via.receive(Webhook(body=body, headers=headers | more_headers))).events
        return events[0] if events else None

    return event_of


class TestConfig:
    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({"signing_secret": ""}, "Signing Secret"),
            ({"signing_secret": None}, "exactly one"),
            ({"app_token": APP_TOKEN}, "exactly one"),
            ({"signing_secret": TOKEN}, "Signing Secret"),
            ({"token": APP_TOKEN}, "Bot User OAuth Token"),
            ({"token": "xoxp-violet"}, "Bot User OAuth Token"),
            ({"token": "xoxb-violet\r\nX: 1"}, "Bot User OAuth Token"),
            ({"signing_secret": None, "app_token": TOKEN}, "App-Level Token"),
        ],
    )
    def test_a_bad_credential_is_named_and_never_shown(self, fields, cause):
        with pytest.raises(ValidationError, match=cause) as caught:
            SlackConfig(**{"token": TOKEN, "signing_secret": SECRET} | fields)
        assert "violet" not in str(caught.value)

    async def test_pasted_values_work(self, open_channel, slack, read):
        pasted = {"token": f" {TOKEN}\n", "signing_secret": f"{SECRET} "}
        channel = open_channel(api_url=f"{slack.url}/api/", **pasted)
        await deliver(channel, (await read(slack.message("U7", "hi"), channel)).target, "hello")
        assert slack.texts("U7") == ["hello"]

    async def test_abilities_follow_the_config(self, open_channel):
        for socket in (False, True):
            channel = open_channel(socket=socket)
            for ability in (base.Checks, base.ShowsTyping, base.ShowsDrafts, base.FetchesFiles):
                assert isinstance(channel, ability)
            assert isinstance(channel, base.Listens)
            assert isinstance(channel, base.TakesWebhooks) != socket

    async def test_every_spelling_of_an_address_gives_one_target(self, channel):
        for typed in ("U07AB", " u07ab\n", "<@U07AB>", "<@U07AB|sam>", "@U07AB"):
            assert channel.target(typed) == Target("U07AB")
        assert channel.target("<#C01|general>") == Target("C01")
        assert channel.target("C01 : 17.000100") == channel.target("C01:17.000100")
        for typed in ("#general", "@walter", "", "D07AB", "C01:", "sam@example.com"):
            with pytest.raises(InvalidRequestError, match="member id"):
                channel.target(typed)

    def test_the_manifest_fits_the_way_in(self):
        url = "https://bridge.example/hooks/support"
        hooks, socket = manifest("Help Desk", url), manifest("Help Desk", None)
        assert hooks["features"]["bot_user"]["display_name"] == "help-desk"
        assert hooks["settings"]["event_subscriptions"]["request_url"] == url
        assert hooks["settings"]["interactivity"]["request_url"] == url
        assert not hooks["settings"]["socket_mode_enabled"]
        assert socket["settings"]["socket_mode_enabled"]
        assert "request_url" not in str(socket)


class TestVerification:
    async def test_only_a_fresh_request_with_our_signature_is_read(self, channel, slack):
        payload = slack.message("U7", "hi")
        body, headers = slack.request(payload)
        for bad_body, bad_headers in [
            slack.request(payload, secret="another"),
            slack.request(payload, age_s=400),
            slack.request(payload, age_s=-400),
            (body + b" ", headers),
            (body, {}),
            (body, headers | {"x-slack-signature": ""}),
            (body, headers | {"x-slack-signature": "v0=é"}),
            (body, headers | {"x-slack-request-timestamp": "nan"}),
            (body, headers | {"x-slack-request-timestamp": str(int(time.time()) + 9)}),
            slack.request({"type": "url_verification", "challenge": "c"}, secret="another"),
        ]:
            with pytest.raises(UnauthorizedError):
                await channel.receive(Webhook(body=bad_body, headers=bad_headers))

    async def test_the_signature_covers_the_bytes_as_they_were_escaped(self, slack, read):
        payload = slack.message("U7", "crème 1/2")
        assert rb"cr\u00e8me 1\/2" in slack.request(payload)[0]
        assert (await read(payload)).text == "crème 1/2"

    async def test_handshakes_are_answered(self, channel, slack):
        body, headers = slack.request({"type": "url_verification", "challenge": "3eZb"})
        assert (await channel.receive(Webhook(body=body, headers=headers))).ack.body == b"3eZb"
        body, headers = slack.request("ssl_check=1&token=x")
        headers["content-type"] = "application/x-www-form-urlencoded"
        assert await channel.receive(Webhook(body=body, headers=headers)) == base.Received()

    @pytest.mark.parametrize("body", ["", "[]", "{}", "not json", "[" * 5000])
    async def test_a_body_that_is_not_slacks_is_refused(self, read, body):
        with pytest.raises(InvalidRequestError):
            await read(body)

    async def test_unknown_and_malformed_events_are_acknowledged(self, slack, read):
        with capture_logs() as logs:
            assert await read(slack.message("U7", "violet", type="pin_added")) is None
            assert await read(slack.message("U7", "violet", files=3)) is None
            assert await read({"type": "app_rate_limited"}) is None
        assert [each["event"] for each in logs] == [
            "slack.malformed_event",
            "slack.events_withheld",
        ]
        assert "violet" not in str(logs)


class TestMessages:
    async def test_a_direct_message_is_addressed_by_its_sender(self, channel, slack, read):
        event = await read(slack.message("U7", "hi", user_profile={"real_name": "Sam"}))
        assert (event.text, event.sender, event.group) == ("hi", Sender("U7", "Sam"), False)
        assert event.target.address == channel.target(event.sender.id).address

    async def test_a_retry_that_was_never_seen_is_a_message(self, slack, read):
        assert (await read(slack.message("U7", "hi"), **{"x-slack-retry-num": "1"})).text == "hi"

    async def test_one_mention_is_one_message_and_calls_nobody(self, slack, read):
        payload = slack.message("C1", f"<@{BOT}> /stop")
        event = await read(payload)
        assert event == await read(slack.as_mention(payload)) == await read(payload)
        assert (event.text, event.group, event.mentioned) == ("/stop", True, True)
        assert slack.calls == []

    async def test_one_timestamp_in_two_channels_is_two_messages(self, slack, read):
        first, second = [await read(slack.message(c, "hi", ts="17.000100")) for c in ("C1", "C2")]
        assert first.id != second.id

    async def test_in_a_channel_only_mentions_and_replies_are_meant_for_us(self, slack, read):
        assert not (await read(slack.message("C1", "lunch, <@U8>?"))).mentioned
        assert not (await read(slack.message("C1", f"&lt;@{BOT}&gt;"))).mentioned
        assert (await read(slack.message("C1", f"ask <@{BOT}>"))).mentioned
        assert (await read(slack.message("C1", "ok", thread="1.1", parent_user_id=BOT))).mentioned
        assert not (await read(slack.message("C1", "hi") | {"authorizations": []})).mentioned

    async def test_a_channel_is_answered_in_the_thread(self, channel, slack, read):
        root = slack.message("C1", f"<@{BOT}> hi")
        ts = root["event"]["ts"]
        first, later = await read(root), await read(slack.message("C1", "more", thread=ts))
        assert first.target == later.target
        assert channel.target(first.target.address).address == first.target.address == f"C1:{ts}"
        await deliver(channel, first.target, "a")
        await deliver(channel, first.target.address, "b")
        assert [each["thread_ts"] for each in slack.sent["C1"]] == [ts, ts]

    async def test_direct_messages_share_a_memory_and_are_answered_where_asked(
        self, channel, slack, read
    ):
        for thread in (None, None, "5.5"):
            event = await read(slack.message("U7", "which locker?", thread=thread))
            assert event.target.address == "U7"
            await deliver(channel, event.target, "14")
        assert [each.get("thread_ts") for each in slack.sent["U7"]] == [None, None, "5.5"]

    async def test_each_direct_thread_can_have_its_own_memory(self, open_channel, slack, read):
        apart = open_channel(dm_memory="per-thread")
        first = await read(slack.message("U7", "a", ts="1.1"), apart)
        second = await read(slack.message("U7", "b", ts="2.2"), apart)
        assert (first.target.address, second.target.address) == ("U7:1.1", "U7:2.2")
        assert (await read(slack.message("U7", "c", thread="1.1"), apart)).target == first.target
        assert (await read(slack.press("U7", "v", thread="1.1"), apart)).target == first.target

    async def test_bots_echoes_and_previews_start_no_turn(self, slack, read):
        ours, theirs = slack.echo("U7", "see <https://a.example>"), slack.message("U7", "link")
        for payload in [
            ours,
            slack.message("U7", "upload", user=BOT),
            slack.as_mention(slack.message("C1", f"<@{BOT}> hi", bot_id="B9")),
            slack.message("C1", "reminder", user="USLACKBOT"),
            slack.message("C1", "joined", subtype="channel_join"),
            slack.change(ours, attachments=[{"text": "preview"}]),
            slack.change(theirs, attachments=[{"text": "preview"}]),
            slack.edit(theirs, "link"),
            slack.edit(ours, "a longer draft"),
            slack.deletion(ours),
        ]:
            assert await read(payload) is None

    @pytest.mark.parametrize(
        ("wire", "typed"),
        [
            ("a &lt;b&gt; &amp;lt; c", "a <b> &lt; c"),
            ("<https://a.example/?x=1&amp;y=2|docs>", "docs (https://a.example/?x=1&y=2)"),
            ("<http://a.example|a.example> <https://b.example>", "a.example https://b.example"),
            ("<mailto:a@b.example|a@b.example>", "a@b.example"),
            ("<@U8> <#C2|ops> <!here> <!subteam^S1|@devs>", "@U8 #ops @here @devs"),
            ("cut \ud83d", "cut \ufffd"),
        ],
    )
    async def test_text_reads_as_it_was_typed(self, slack, read, wire, typed):
        assert (await read(slack.message("U7", wire))).text == typed

    async def test_a_forwarded_message_keeps_its_text(self, slack, read):
        shared = [{"is_share": True, "text": "the plan"}]
        assert (
            await read(slack.message("U7", attachments=shared))
        ).text == "[Forwarded]\n> the plan"

    @pytest.mark.parametrize(("chat", "thread"), [("U7", None), ("C1", None), ("C1", "1.1")])
    async def test_edits_and_deletes_name_the_message(self, slack, read, chat, thread):
        payload = slack.message(chat, "two", thread=thread)
        original = await read(payload)
        edit, again = await read(slack.edit(payload, "three")), await read(slack.edit(payload, "4"))
        assert (edit.original, edit.message.text) == (original.id, "three")
        assert edit.message.target == original.target
        assert len({original.id, edit.message.id, again.message.id}) == 3
        gone = Retraction(original=original.id, address=original.target.address)
        assert await read(slack.deletion(payload)) == gone
        assert await read(slack.change(payload, subtype="tombstone", user="USLACKBOT")) == gone

    @pytest.mark.parametrize(
        ("chat", "thread", "address"),
        [("U7", None, "U7"), ("U7", "1.1", "U7"), ("C1", "1.1", "C1:1.1"), ("C1", None, "C1")],
    )
    async def test_a_press_goes_to_the_thread_that_asked(self, slack, read, chat, thread, address):
        press = await read(slack.press(chat, "q1:0", thread=thread))
        assert (press.value, press.sender.id, press.target.address) == ("q1:0", "U7", address)
        assert press.id != (await read(slack.press(chat, "q1:0", thread=thread))).id


class TestSending:
    async def test_text_is_escaped_and_pings_nobody(self, channel, slack):
        await deliver(channel, "C1", "**a** < b & <!channel> <@U8> @here")
        [sent] = slack.sent["C1"]
        assert sent["text"] == "*a* &lt; b &amp; &lt;!channel&gt; &lt;@U8&gt; @\u200bhere"
        assert not any(sent.get(key) for key in ("link_names", "parse", "unfurl_links"))

    @pytest.mark.parametrize("unit", ["👩‍👩‍👧", "&", "x"])
    async def test_long_text_arrives_whole(self, channel, slack, unit):
        await deliver(channel, "U7", unit * 4500)
        assert "".join(slack.texts("U7")).replace("&amp;", "&") == unit * 4500
        assert max(len(text.encode("utf-16-le")) for text in slack.texts("U7")) <= 8000

    async def test_choices_are_buttons_that_the_sdk_finds_valid(self, channel, slack):
        await deliver(channel, "U7", Reply("word " * 780, YES_NO))
        first, last = slack.sent["U7"]
        assert "blocks" not in first
        section, actions = (Block.parse(block).to_dict() for block in last["blocks"])
        assert section["text"]["verbatim"]
        assert [button["value"] for button in actions["elements"]] == ["q1:0", "q1:1"]

    @pytest.mark.parametrize("labels", [["x"] * 26, ["x" * 76]])
    async def test_choices_that_fit_no_button_are_numbered(self, channel, slack, labels):
        await deliver(channel, "U7", Reply("Which?", tuple(Choice(each, "v") for each in labels)))
        assert f"{len(labels)}. {labels[-1]}" in slack.texts("U7")[0]

    @pytest.mark.parametrize(
        ("error", "status", "expected"),
        [
            ("channel_not_found", 200, Refused),
            ("token_revoked", 200, BadCredentials),
            ("said violet", 400, Refused),
            ("rate_limited", 200, Deferred),
            ("service_unavailable", 200, Deferred),
            ("", 503, Deferred),
            ("internal_error", 200, UnknownOutcome),
            ("fatal_error", 200, UnknownOutcome),
            ("", 504, UnknownOutcome),
        ],
    )
    async def test_errors_are_classed_by_their_code(self, channel, slack, error, status, expected):
        slack.refuse(error, status=status)
        with pytest.raises(expected) as caught:
            await deliver(channel, "C1", "violet")
        assert "violet" not in str(caught.value)

    async def test_a_rate_limit_says_how_long_to_wait(self, channel, slack):
        slack.rate_limit(140)
        with pytest.raises(Deferred) as caught:
            await deliver(channel, "C1", "hi")
        assert caught.value.retry_after_s == 140

    async def test_a_dropped_connection_is_an_unknown_outcome(self, channel, slack):
        slack.drop()
        with pytest.raises(UnknownOutcome):
            await deliver(channel, "C1", "hi")
        assert slack.texts("C1") == ["hi"]

    async def test_typing_shows_in_threads(self, channel, slack):
        await channel.show_typing(Target("U7"))
        await channel.show_typing(Target("C1:1.1"))
        assert [(name, f["thread_ts"]) for name, f in slack.calls] == [
            ("agents.sessions.setStatus", "1.1"),
            ("assistant.threads.setStatus", "1.1"),
        ]


class TestDrafts:
    async def test_a_draft_grows_and_becomes_the_reply(self, channel, slack):
        target = Target("U7")
        draft = await channel.show_draft(target, "One", None)
        assert await channel.show_draft(target, "One **two**", draft) == draft
        assert slack.texts("U7") == ["One *two*"]
        await deliver(channel, target, Reply("One two three?", YES_NO), draft=draft)
        assert slack.texts("U7") == ["One two three?"]
        assert slack.sent["U7"][0]["blocks"]

    async def test_all_drafts_share_one_allowance_of_edits(self, channel, slack, monkeypatch):
        monkeypatch.setattr(sending, "_EDIT_GAP_S", 3600)
        for chat in ("C1", "C2", "C3"):
            draft = await channel.show_draft(Target(chat), "a", None)
            assert await channel.show_draft(Target(chat), "a b", draft) == draft
        assert len(slack.called("chat.update")) == 1

    async def test_a_draft_that_cannot_be_edited_is_replaced(self, channel, slack):
        draft = await channel.show_draft(Target("C1"), "One", None)
        slack.refuse("edit_window_closed", method="chat.update")
        await deliver(channel, "C1", "One two", draft=draft)
        assert slack.texts("C1") == ["One two"]

    async def test_a_draft_is_taken_back_when_no_text_follows(self, channel, slack):
        await channel.drop_draft(Target("C1"), await channel.show_draft(Target("C1"), "a", None))
        draft = await channel.show_draft(Target("C1"), "b", None)
        await deliver(channel, "C1", Reply("", files=(File(data=b"1"),)), draft=draft)
        assert [each["file"]["data"] for each in slack.sent["C1"]] == [b"1"]


class TestFiles:
    @pytest.fixture
    def fetch(self, channel, slack, read):
        async def fetched(file):
            event = await read(slack.message("U7", subtype="file_share", files=[file]))
            assert slack.url not in repr(event)
            return await channel.fetch(event.attachments[0])

        return fetched

    async def test_a_file_is_fetched_even_if_the_event_has_only_its_id(self, slack, fetch):
        file = slack.file(b"<p>", "crème.html", "text/html")
        expected = File(data=b"<p>", name="crème.html", media_type="text/html")
        assert await fetch(file) == expected
        assert await fetch({"id": file["id"], "file_access": "check_file_info"}) == expected

    async def test_a_sign_in_page_is_not_taken_for_the_file(self, slack, fetch):
        with pytest.raises(Refused, match="files:read"):
            await fetch(slack.file(b"data", locked=True))

    async def test_a_file_that_is_too_large_is_not_downloaded(self, slack, fetch):
        with pytest.raises(Refused, match="50 MB"):
            await fetch(slack.file(b"", size=2**30))
        assert slack.downloads == []

    async def test_no_other_host_is_visited(self, slack, fetch):
        async with FakeSlack() as other:
            url = other.file(b"data")["url_private_download"]
            for fields in ({"url_private_download": url}, {"moved_to": url}):
                with pytest.raises(Refused):
                    await fetch(slack.file(b"data", **fields))
            assert other.downloads == []

    async def test_the_token_goes_to_the_file_host_and_not_on_to_the_cdn(self):
        file_url, cdn_url = "https://files.slack.com/f", "https://a.slack-edge.com/f"
        info = json.dumps({"ok": True, "file": {"url_private": file_url}}).encode()
        answers = {
            "https://slack.com/api/files.info": Response(200, {}, info),
            file_url: Response(302, {"Location": cdn_url}, b""),
            cdn_url: Response(200, {}, b"data"),
        }
        with_token = []

        class Canned(Network):
            async def call(self, method, url, *, headers, **options):
                with_token.append(TOKEN in str(headers))
                return answers[str(url)]

        context = ChannelContext(route="support", network=Canned(allow_private=False))
        channel = SlackConfig(token=TOKEN, signing_secret=SECRET).open(context)
        assert (await channel.fetch(Attachment(ref="F1"))).data == b"data"
        assert with_token == [True, True, False]

    async def test_a_file_is_shared_once_after_the_text(self, channel, slack):
        reply = Reply("Here", files=(File(data=b"a,b", name="crème 1.csv"),))
        await deliver(channel, "U7:1.1", reply)
        text, shared = slack.sent["U7"]
        assert (text["text"], shared["thread_ts"]) == ("Here", "1.1")
        assert shared["file"] == {"name": "crème 1.csv", "data": b"a,b"}

    async def test_only_the_last_step_of_an_upload_can_be_unknown(self, channel, slack):
        steps = {
            "files.getUploadURLExternal": Deferred,
            "files.completeUploadExternal": UnknownOutcome,
        }
        for method, expected in steps.items():
            slack.drop(method=method)
            with pytest.raises(expected):
                await deliver(channel, "C1", Reply("", files=(File(data=b"1"),)))


class TestChecks:
    async def test_a_good_app_has_no_problems(self, open_channel):
        assert await open_channel().check() == await open_channel(socket=True).check() == []

    async def test_each_problem_says_how_to_mend_it(self, open_channel, slack):
        assert "copy the token" in (await open_channel(token="xoxb-old").check())[0]
        assert "app_token" in (await open_channel(socket=True, app_token="xapp-old").check())[0]
        slack.scopes.remove("files:read")
        assert "lacks files:read" in (await open_channel().check())[0]


class TestSocketMode:
    @pytest.fixture
    def inbox(self):
        return Inbox()

    @pytest.fixture
    async def listener(self, open_channel, slack, inbox):
        async with listening(open_channel(socket=True), inbox) as task:
            await slack.wait_until(lambda: slack.sockets)
            yield task

    async def test_events_are_stored_in_order_and_only_then_acknowledged(
        self, slack, inbox, listener
    ):
        inbox.gate.clear()
        await slack.push(*(slack.message("U7", str(n)) for n in range(50)))
        await slack.push(slack.echo("U7", "x"), {"type": "unheard_of"}, slack.press("U7", "q1:0"))
        await slack.wait_until(lambda: inbox.held)
        assert len(slack.unacked) == 53
        inbox.gate.set()
        await slack.wait_until(lambda: not slack.unacked)
        assert inbox.texts == [str(n) for n in range(50)]
        assert inbox.events[-1].value == "q1:0"

    async def test_what_could_not_be_stored_comes_again(self, open_channel, slack, inbox, listener):
        inbox.error = UnavailableError("no database")
        await slack.push(slack.message("U7", "hi"))
        with pytest.raises(UnavailableError):
            await listener
        inbox.error = None
        async with listening(open_channel(socket=True), inbox):
            await slack.wait_until(lambda: not slack.unacked)
        assert inbox.texts == ["hi"]

    async def test_the_old_socket_is_heard_until_the_new_one_is_open(self, slack, inbox, listener):
        release = slack.hang(method="apps.connections.open")
        await slack.disconnect("warning")
        await slack.disconnect("refresh_requested")
        await slack.push(slack.message("U7", "old"))
        await slack.wait_until(lambda: not slack.unacked)
        release.set()
        await slack.wait_until(lambda: "closed" in slack.socket_log)
        await slack.push(slack.message("U7", "new"))
        await slack.wait_until(lambda: inbox.texts == ["old", "new"])
        assert slack.socket_log == ["opened", "opened", "closed"]

    async def test_a_dropped_socket_is_dialled_again(self, slack, listener):
        slack.drop_sockets()
        with pytest.raises(Deferred):
            await listener

    async def test_socket_mode_turned_off_is_a_refusal(self, slack, listener):
        await slack.disconnect("link_disabled")
        with pytest.raises(Refused, match="turned off"):
            await listener

    async def test_a_bad_app_token_is_a_refusal(self, open_channel, inbox):
        with pytest.raises(Refused, match="invalid_auth"):
            await open_channel(socket=True, app_token="xapp-old").listen(inbox)


class TestTheFakeAgainstSlacksOwnSdk:
    @pytest.fixture
    def sdk(self, slack):
        return AsyncWebClient(TOKEN, base_url=f"{slack.url}/api/", retry_handlers=[])

    @pytest.mark.filterwarnings("ignore:assistant.threads.setStatus is deprecated")
    async def test_the_sdk_posts_edits_uploads_and_is_refused(self, sdk, slack):
        assert (await sdk.auth_test())["user_id"] == BOT
        direct = (await sdk.conversations_open(users="U7"))["channel"]["id"]
        ts = (await sdk.chat_postMessage(channel=direct, text="one"))["ts"]
        await sdk.assistant_threads_setStatus(channel_id=direct, thread_ts=ts, status="is typing")
        await sdk.chat_update(channel=direct, ts=ts, text="two")
        assert slack.texts("U7") == ["two"]
        await sdk.chat_delete(channel=direct, ts=ts)
        await sdk.files_upload_v2(channel=direct, content=b"data", filename="a.txt")
        assert [each["file"] for each in slack.sent["U7"]] == [{"name": "a.txt", "data": b"data"}]
        slack.rate_limit(7)
        with pytest.raises(SlackApiError, match="ratelimited") as caught:
            await sdk.chat_postMessage(channel=direct, text="three")
        assert caught.value.response.headers["Retry-After"] == "7"

    async def test_the_sdk_takes_events_over_the_socket(self, sdk, slack):
        heard = asyncio.Queue()

        async def acknowledge(client, request):
            await client.send_socket_mode_response(SocketModeResponse(request.envelope_id))
            heard.put_nowait(request)

        async with AsyncExitStack() as stack:
            client = SocketModeClient(APP_TOKEN, web_client=sdk, auto_reconnect_enabled=False)
            stack.push_async_callback(client.close)
            client.socket_mode_request_listeners.append(acknowledge)
            await client.connect()
            await slack.wait_until(lambda: slack.sockets)
            await slack.push(slack.message("U7", "hi"))
            request = await heard.get()
            await slack.wait_until(lambda: not slack.unacked)
        assert (request.type, request.payload["event"]["text"]) == ("events_api", "hi")
