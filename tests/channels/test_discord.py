import ast
import asyncio
import json
import time
import warnings
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from aiohttp import web
from pydantic import ValidationError
from structlog.testing import capture_logs
from yarl import URL

from bridge.channels import base, marks
from bridge.channels.base import (
    BadCredentials,
    Deferred,
    Outgoing,
    Refused,
    ServerFault,
    UnknownOutcome,
)
from bridge.channels.discord import DiscordConfig, backfill, payloads
from bridge.channels.discord import listening as stream
from bridge.values.errors import InvalidRequestError, UnavailableError
from bridge.values.messages import Choice, File, Part, Reply, Retraction, Sender, Target
from tests.support.discord import BOT, BOT_ROLE, CHANNEL, GUILD, MESSAGE_CONTENT, TOKEN, FakeDiscord
from tests.support.driving import Inbox, deliver, listening

with warnings.catch_warnings():
    # It imports audioop, which Python 3.11 deprecates.
    warnings.simplefilter("ignore", DeprecationWarning)
    import discord as library

ROOM = f"channel:{CHANNEL}"
US = f"<@{BOT['id']}>"
HEARTBEAT, IDENTIFY, RESUME, RECONNECT, INVALID_SESSION = 1, 2, 6, 7, 9
FETCH = "GET channels/_/messages"
YES_NO = (Choice("Yes", "q1:0"), Choice("No", "q1:1"))


@pytest.fixture
async def discord():
    async with FakeDiscord() as fake:
        yield fake


@pytest.fixture
def open_channel(discord, open_config):
    return lambda **changes: open_config(DiscordConfig(**discord.config() | changes))


@pytest.fixture
def channel(open_channel):
    return open_channel()


@pytest.fixture
def inbox():
    return Inbox()


@pytest.fixture
def caught_up(discord, inbox):
    """Waits until the listener has stored everything that its session holds."""

    def level():
        session = json.loads(inbox.cursor or "{}").get("session")
        held = session and discord.sessions.get(session["id"])
        return held and held.socket is not None and session["seq"] == len(held.log) > 1

    return lambda: discord.wait_until(level)


@pytest.fixture
def connected(open_channel, discord, inbox, caught_up):
    """Listens as a new process would, unless it is given a channel."""

    @asynccontextmanager
    async def run(channel=None):
        async with listening(channel or open_channel(), inbox) as task:
            await caught_up()
            yield task
        await discord.wait_until(lambda: all(s.socket is None for s in discord.sessions.values()))

    return run


@pytest.fixture
async def read(channel, discord, inbox, connected, caught_up):
    async def event_of(dispatch):
        inbox.events.clear()
        await discord.push(dispatch)
        await caught_up()
        return inbox.events[0] if inbox.events else None

    async with connected(channel):
        yield event_of


@pytest.fixture
def no_identify_gap(monkeypatch):
    monkeypatch.setattr(backfill, "_FIRST_IDENTIFY_GAP_S", 0)


class TestConfig:
    @pytest.mark.parametrize("token", ["", "violet otter", "violet\r\nX: 1"])
    def test_a_bad_token_is_named_and_never_shown(self, token):
        with pytest.raises(ValidationError, match="Developer Portal") as caught:
            DiscordConfig(token=token)
        assert "violet" not in str(caught.value)

    async def test_pasted_values_work(self, open_channel, discord):
        channel = open_channel(token=f" Bot {TOKEN}\n", api_url=f"{discord.url}/api/v10/")
        await deliver(channel, "7", "hi")
        assert discord.texts(7) == ["hi"]

    async def test_it_listens_and_takes_no_webhooks(self, channel):
        for each in (
            base.Listens,
            base.Checks,
            base.ShowsTyping,
            base.ShowsDrafts,
            base.FetchesFiles,
        ):
            assert isinstance(channel, each)
        assert not isinstance(channel, base.TakesWebhooks)

    async def test_every_spelling_of_an_address_gives_one_target(self, channel):
        for typed in ("7", " 007\n", "<@7>", "<@!7>"):
            assert channel.target(typed) == Target("7")
        for typed in ("channel:9", "Channel : 9", "<#9>", "https://discord.com/channels/1/9/55"):
            assert channel.target(typed) == Target("channel:9")
        for typed in ("sam", "#general", "", "<@&7>", "channel:9/../1"):
            with pytest.raises(InvalidRequestError, match="numeric user id"):
                channel.target(typed)


class TestMessages:
    async def test_a_direct_message_is_addressed_by_its_sender(self, channel, discord, read):
        event = await read(discord.message(7, "hi"))
        assert (event.text, event.sender, event.group) == ("hi", Sender("7", "Sam"), False)
        assert event.target.address == channel.target(event.sender.id).address
        await deliver(channel, event.target, "hello")
        assert discord.texts(7) == ["hello"]
        assert discord.called("POST users/@me/channels") == []

    async def test_in_a_server_only_mentions_and_replies_are_meant_for_us(self, discord, read):
        async def meant(text, **fields):
            event = await read(discord.message(CHANNEL, text, **fields))
            assert (event.group, event.target.address) == (True, ROOM)
            return event.mentioned and event.text

        assert await meant(f"{US} /stop") == "/stop"
        assert await meant(f"<@&{BOT_ROLE}> yes") == "yes"
        assert await meant(f"ask {US} or <@8> <:wave:55>") == "ask @Desk or @Sam :wave:"
        assert await meant("ok", type=19, referenced_message={"author": BOT}) == "ok"
        assert not await meant("ok", type=19, referenced_message=None)
        assert not await meant("@everyone <@&5> <@8>", mention_everyone=True)

    async def test_bots_echoes_and_previews_start_no_turn(self, discord, read):
        theirs = discord.message(7, "https://a.example")
        for dispatch in [
            discord.echo(7, "hi"),
            discord.edit(discord.echo(7, "a"), "a b"),
            discord.message(CHANNEL, f"{US} hi", author={"id": "5", "bot": True}),
            discord.message(CHANNEL, f"{US} hi", webhook_id="5"),
            discord.message(7, "pinned", type=6),
            ("MESSAGE_UPDATE", theirs[1] | {"embeds": [{"title": "A"}]}),
            ("TYPING_START", {"channel_id": "1"}),
        ]:
            assert await read(dispatch) is None

    async def test_a_malformed_event_does_not_stop_the_next(self, discord, read):
        with capture_logs() as logs:
            assert await read(discord.message(7, "violet", attachments=3)) is None
        assert logs == [{"event": "discord.malformed_event", "log_level": "warning"}]
        assert (await read(discord.message(7, "cut \ud83d"))).text == "cut \ufffd"

    async def test_stickers_forwards_and_polls_are_not_lost_in_silence(self, discord, read):
        sticker = discord.message(7, sticker_items=[{"name": "Wave"}])
        assert (await read(sticker)).text == "[Sticker: Wave]"
        forward = discord.message(7, message_snapshots=[{"message": {"content": "the plan"}}])
        assert (await read(forward)).text == "[Forwarded]\n> the plan"
        answers = [{"poll_media": {"text": "Now"}}, {"poll_media": {"emoji": {"name": "🌙"}}}]
        _, poll = discord.message(7, poll={"question": {"text": "When?"}, "answers": answers})
        assert (await read(("MESSAGE_CREATE", poll))).text == "[Poll: When?]\n- Now\n- 🌙"
        assert (await read(discord.message(7, hologram={}))).text == marks.UNREADABLE

    def test_each_field_of_the_sdks_message_is_decided(self):
        says_nothing = """application_id call interaction interaction_metadata mention_channels
            mention_everyone nonce pinned position purchase_notification reactions
            role_subscription_data thread timestamp tts"""
        # Its module of types imports in a circle, except for a type checker.
        source = (Path(library.__file__).parent / "types" / "message.py").read_text()
        [message] = [
            each for each in ast.parse(source).body if getattr(each, "name", "") == "Message"
        ]
        fields = {each.target.id for each in message.body}
        assert fields - {*payloads.Message.__annotations__, *says_nothing.split()} == set()

    def test_each_of_the_sdks_message_types_is_decided(self):
        # Discord's own notices, and bots' answers to commands. People write only 0 and 19.
        unwritten = {*range(1, 19), *range(20, 33), *range(36, 40), 44, 46, 63}
        assert {each.value for each in library.MessageType} - unwritten == {0, 19}

    async def test_each_of_the_sdks_components_is_read_in_a_forward(self, discord, read):
        for kind in set(library.ComponentType) - {library.ComponentType.separator}:
            body = {
                "components": [{"type": 17, "components": [{"type": kind.value, "content": "Hi"}]}]
            }
            text = (await read(discord.message(7, message_snapshots=[{"message": body}]))).text
            assert text.startswith("[Forwarded]\n> " + ("Hi" if kind.value == 10 else "["))

    @pytest.mark.parametrize("chat", [7, CHANNEL])
    async def test_edits_and_deletes_name_the_message(self, discord, read, chat):
        original = await read(dispatch := discord.message(chat, "two"))
        edit = await read(discord.edit(dispatch, "three"))
        assert (edit.original, edit.message.text) == (original.id, "three")
        assert edit.message.id != original.id
        gone = Retraction(original=original.id, address=original.target.address)
        assert await read(discord.deletion(dispatch)) == gone

    async def test_a_delete_finds_a_user_that_this_process_has_not_heard(self, discord, read):
        assert (await read(discord.deletion(discord.message(8, "old")))).address == "8"

    async def test_a_bulk_delete_retracts_each_message(self, discord, inbox, read):
        place = {"channel_id": str(CHANNEL), "guild_id": str(GUILD)}
        await read(("MESSAGE_DELETE_BULK", place | {"ids": ["1", "2"]}))
        assert inbox.events == [Retraction(original=each, address=ROOM) for each in "12"]

    @pytest.mark.parametrize(("chat", "address"), [(7, "7"), (CHANNEL, ROOM)])
    async def test_a_press_is_stored_and_answered(self, discord, read, chat, address):
        press = await read(discord.press(chat, "q1:0"))
        assert (press.value, press.sender.id, press.target.address) == ("q1:0", "7", address)
        await discord.wait_until(lambda: discord.called("POST interactions/_/violet/callback"))


class TestSessions:
    async def test_a_press_is_answered_while_a_backfill_is_stuck(
        self, channel, discord, inbox, connected, caught_up, no_identify_gap
    ):
        async with connected():
            pass
        discord.expire_sessions()
        await discord.push(discord.message(CHANNEL, f"{US} missed"))
        release = discord.hang(accepted=False, method="GET channels/_/messages")
        async with listening(channel, inbox) as listener:
            await listener
        async with listening(channel, inbox):
            await discord.wait_until(lambda: discord.called("GET channels/_/messages"))
            await discord.push(discord.press(7, "q1:0"))
            await discord.wait_until(lambda: discord.called("POST interactions/_/violet/callback"))
            assert [each.value for each in inbox.events] == ["q1:0"]
            release.set()
            await caught_up()
        assert len(discord.called("POST interactions/_/violet/callback")) == 1
        assert (len(inbox.events), inbox.texts) == (2, ["missed"])

    async def test_a_new_session_replaces_one_whose_resumes_are_cut_off(
        self, channel, discord, inbox, connected, no_identify_gap
    ):
        async with connected():
            pass
        discord.resets_resumes = True
        await discord.push(discord.message(CHANNEL, f"{US} missed"))
        for _ in range(3):
            with pytest.raises(Deferred):
                await channel.listen(inbox)
        async with connected(channel):
            assert (len(discord.heard(IDENTIFY)), inbox.texts) == (2, ["missed"])

    async def test_another_worker_resumes_where_a_cancelled_one_stopped(
        self, discord, inbox, connected, caught_up
    ):
        async with connected():
            await discord.push(discord.message(7, "one"))
            await caught_up()
        assert discord.close_codes == [4000]
        await discord.push(discord.message(7, "two"), discord.message(CHANNEL, f"{US} three"))
        async with connected():
            assert [event.text for event in inbox.events] == ["one", "two", "three"]
        assert len(discord.heard(IDENTIFY)) == 1

    async def test_what_could_not_be_stored_is_replayed(self, discord, inbox, connected):
        async with connected() as listener:
            inbox.error = UnavailableError("no database")
            await discord.push(discord.message(7, "hi"))
            with pytest.raises(UnavailableError):
                await listener
        inbox.error = None
        async with connected():
            assert inbox.texts == ["hi"]

    @pytest.mark.parametrize("ending", ["reconnect", "resumable", "closed", "dropped", "silent"])
    async def test_an_interruption_is_resumed(self, discord, connected, ending):
        discord.heartbeat_ms = 500 if ending == "silent" else 41_250
        async with connected() as listener:
            match ending:
                case "reconnect":
                    await discord.tell(RECONNECT)
                case "resumable":
                    await discord.tell(INVALID_SESSION, True)
                case "closed":
                    await discord.close_sockets(4008)
                case "dropped":
                    discord.drop_sockets()
                case "silent":
                    discord.answers_heartbeats = False
            with suppress(Deferred):
                await listener
        discord.heartbeat_ms = 41_250
        async with connected():
            assert (len(discord.heard(IDENTIFY)), len(discord.heard(RESUME))) == (1, 1)
        assert set(discord.close_codes) == {4000}

    async def test_a_heartbeat_claims_only_what_is_stored(self, discord, inbox, connected):
        async with connected():
            inbox.gate.clear()
            await discord.push(discord.message(7, "hi"))
            await discord.wait_until(lambda: inbox.held)
            discord.frames.clear()
            await discord.tell(HEARTBEAT)
            await discord.wait_until(lambda: discord.heard(HEARTBEAT))
            assert discord.heard(HEARTBEAT)[-1] == 2

    async def test_a_resume_host_that_is_gone_is_passed_over(self, discord, connected):
        discord.resume_url = f"{discord.gateway_url}-gone"
        for _ in range(2):
            async with connected():
                assert len(discord.heard(IDENTIFY)) == 1

    @pytest.mark.parametrize("code", [4004, 4011, 4014])
    async def test_a_fatal_close_is_a_refusal(self, discord, connected, code):
        async with connected() as listener:
            await discord.close_sockets(code)
            with pytest.raises(Refused, match=str(code)):
                await listener

    async def test_a_wrong_token_never_reaches_the_gateway(self, open_channel, discord, inbox):
        with pytest.raises(Refused, match="token is wrong"):
            await open_channel(token="old").listen(inbox)
        assert discord.frames == []

    @pytest.mark.usefixtures("no_identify_gap")
    async def test_message_content_is_asked_for_once_it_is_granted(self, discord, connected):
        for flags, asked in ((0, False), (1 << 19, True)):
            discord.app["flags"] = flags
            async with connected():
                assert bool(discord.heard(IDENTIFY)[-1]["intents"] & MESSAGE_CONTENT) == asked

    async def test_a_crash_loop_does_not_identify_again_at_once(
        self, open_channel, discord, inbox, connected, monkeypatch
    ):
        monkeypatch.setattr(backfill, "_FIRST_IDENTIFY_GAP_S", 600)
        async with connected():
            discord.expire_sessions()
        await open_channel().listen(inbox)
        for _ in range(5):
            with pytest.raises(Deferred, match="waiting") as caught:
                await open_channel().listen(inbox)
        assert caught.value.retry_after_s > 500
        assert len(discord.heard(IDENTIFY)) == 1

    def test_a_day_of_crashes_stays_far_below_the_limit(self, monkeypatch):
        stored, identified = None, 0
        for now in range(10**9, 10**9 + 86_400, 5):
            monkeypatch.setattr(time, "time", lambda now=now: now)
            state = backfill.Cursor.load(stored, "1")
            with suppress(Deferred):
                state.count_identify()
                stored, identified = state.model_dump_json(), identified + 1
        monkeypatch.undo()
        assert 24 < identified < 300

    async def test_the_last_sessions_of_the_day_are_not_spent(self, channel, discord, inbox):
        discord.sessions_left = 20
        with pytest.raises(Deferred, match="used up") as caught:
            await channel.listen(inbox)
        assert (caught.value.retry_after_s, discord.frames) == (3600, [])

    async def test_the_cursor_names_no_user_and_no_channel(self, discord, inbox, read):
        event = await read(discord.message(777_000_777, "violet"))
        for secret in ("violet", event.sender.id, event.target.details["channel"]):
            assert secret not in inbox.cursor


@pytest.mark.usefixtures("no_identify_gap")
class TestBackfill:
    @pytest.fixture
    async def outage(self, channel, discord, inbox, connected, caught_up):
        """User 7 has written, and since then the session has been lost."""
        await discord.push(discord.message(CHANNEL, "before the first start", age_s=5))
        async with connected(channel):
            await discord.push(discord.message(7, "seen"))
            await caught_up()
        discord.expire_sessions()
        await channel.listen(inbox)

    @pytest.mark.usefixtures("outage")
    async def test_a_new_session_fetches_what_was_missed_in_order(
        self, channel, discord, inbox, connected
    ):
        missed = [f"m{n}" for n in range(230)]
        await discord.push(*(discord.message(CHANNEL, f"{US} {text}") for text in missed))
        await discord.push(discord.echo(CHANNEL, "ours"), discord.message(7, "direct"))
        discord.rate_limit(0.01, method=FETCH, chat=CHANNEL)
        async with connected(channel):
            assert inbox.texts == ["seen", "direct", *missed]
        last = inbox.events[-1]
        assert (last.group, last.mentioned, last.target.address) == (True, True, ROOM)

    @pytest.mark.usefixtures("outage")
    async def test_a_user_with_no_thread_is_caught_up_when_they_next_write(
        self, discord, inbox, connected, caught_up
    ):
        await discord.push(discord.message(8, "missed"))
        async with connected():
            await discord.push(discord.message(8, "hello?"), discord.message(8, "anyone?"))
            await caught_up()
        assert inbox.texts == ["seen", "missed", "hello?", "anyone?"]
        assert len(discord.called(FETCH)) == 2  # Once for each user.

    @pytest.mark.usefixtures("outage")
    async def test_an_interrupted_backfill_is_finished(
        self, open_channel, discord, inbox, connected
    ):
        await discord.push(discord.message(CHANNEL, "missed"))
        discord.hang(method=FETCH)
        async with listening(open_channel(), inbox):
            await discord.wait_until(lambda: discord.called(FETCH))
        async with connected():
            assert inbox.texts == ["seen", "missed"]

    @pytest.mark.usefixtures("outage")
    async def test_a_channel_that_cannot_be_read_holds_nothing_up(
        self, channel, discord, inbox, connected
    ):
        await discord.push(discord.message(CHANNEL, "missed"))
        discord.refuse(403, 50001, method=FETCH, chat=7)
        async with connected(channel):
            assert inbox.texts == ["seen", "missed"]

    @pytest.mark.usefixtures("outage")
    async def test_nothing_from_before_the_bot_joined_is_answered(self, discord, inbox, connected):
        await discord.push(discord.message(CHANNEL, "history"))
        discord.joined_at = discord.message(7, age_s=-1)[1]["timestamp"]
        async with connected():
            assert inbox.texts == ["seen"]

    async def test_nothing_older_than_the_dedupe_window_is_fetched(self, discord, inbox, connected):
        day_s = 86_400
        state = backfill.Cursor(bot=BOT["id"], complete_until=time.time() - 30 * day_s)
        inbox.cursor = state.model_dump_json()
        await discord.push(*(discord.message(CHANNEL, str(n), age_s=n * day_s) for n in (9, 6)))
        async with connected():
            assert inbox.texts == ["6"]

    async def test_heartbeats_move_the_start_of_the_next_backfill(
        self, discord, inbox, connected, monkeypatch
    ):
        monkeypatch.setattr(stream, "_MARGIN_S", 0)
        async with connected():
            now = time.time()
            await discord.tell(HEARTBEAT)
            await discord.wait_until(lambda: json.loads(inbox.cursor)["complete_until"] > now)


class TestSending:
    async def test_nothing_pings_in_a_message_or_an_edit(self, channel, discord):
        draft = await channel.show_draft(Target(ROOM), "@everyone", None)
        await channel.show_draft(Target(ROOM), "@everyone lunch", draft)
        await deliver(channel, ROOM, "@everyone lunch is here", draft=draft)
        await deliver(channel, ROOM, "<@&5> too")
        assert [fields["allowed_mentions"] for _, fields in discord.calls] == [{"parse": []}] * 4
        assert discord.texts(CHANNEL)[0] == "@\u200beveryone lunch is here"
        assert len(discord.sent[CHANNEL]) == 2

    @pytest.mark.parametrize("unit", ["👩‍👩‍👧", "|", "x"])
    async def test_long_text_arrives_whole_and_quotes_once(self, channel, discord, unit):
        await deliver(channel, Target(ROOM, {"quote": "55"}), unit * 4500)
        assert "".join(discord.texts(CHANNEL)).replace("\\", "") == unit * 4500
        first, *rest = ["message_reference" in each for each in discord.sent[CHANNEL]]
        assert (first, set(rest)) == (True, {False})

    async def test_a_reply_goes_unquoted_if_history_is_closed_to_us(self, channel, discord):
        discord.refuse(400, 160002)
        await deliver(channel, Target(ROOM, {"quote": "55"}), "hi")
        assert ["message_reference" in each for each in discord.sent[CHANNEL]] == [False]

    async def test_a_send_with_an_unknown_outcome_can_be_repeated(self, channel, discord):
        discord.drop()
        with pytest.raises(UnknownOutcome):
            await deliver(channel, ROOM, "hi", key="a" * 20)
        await deliver(channel, ROOM, "hi", key="a" * 20)
        assert discord.texts(CHANNEL) == ["hi"]

    async def test_a_rewritten_message_loses_its_buttons(self, channel, discord):
        target, [part] = channel.target("7"), channel.render(Reply("Which?", YES_NO))
        outgoing = Outgoing(key="0" * 24, target=target, part=part, message_id="", thread_id="")
        await channel.rewrite(target, Part("Answered"), await channel.post(outgoing))
        [shown] = discord.sent[7]
        assert (shown["content"], shown["components"]) == ("Answered", [])

    async def test_choices_are_rows_of_buttons_or_else_numbered(self, channel, discord):
        for count in (7, 26):
            choices = tuple(Choice(f"No. {n}", str(n)) for n in range(count))
            await deliver(channel, "7", Reply("Which?", choices))
        buttons, numbered = discord.sent[7]
        rows = [library.ActionRow(row).children for row in buttons["components"]]
        assert [[button.custom_id for button in row] for row in rows] == [[*"01234"], [*"56"]]
        assert "26. No. 25" in numbered["content"]

    @pytest.mark.parametrize(
        ("status", "code", "expected"),
        [
            (403, 50007, Refused),
            (401, 0, BadCredentials),
            (400, 200000, Refused),
            (503, 0, Deferred),
            (500, 0, ServerFault),
            (524, 0, UnknownOutcome),
        ],
    )
    async def test_errors_are_classed_and_quote_nothing(
        self, channel, discord, status, code, expected
    ):
        discord.refuse(status, code)
        with pytest.raises(expected) as caught:
            await deliver(channel, ROOM, "violet")
        assert "violet" not in str(caught.value)

    @pytest.mark.parametrize("everywhere", [False, True])
    async def test_a_rate_limit_is_not_tried_again_early(self, channel, discord, everywhere):
        discord.rate_limit(64.57, everywhere=everywhere)
        for _ in range(2):
            with pytest.raises(Deferred) as caught:
                await deliver(channel, ROOM, "hi")
            assert 30 < caught.value.retry_after_s <= 64.57
        assert len(discord.calls) == 1
        with suppress(Deferred):
            await deliver(channel, "7", "hi")
        assert discord.texts(7) == ([] if everywhere else ["hi"])

    async def test_a_limit_that_a_send_used_up_is_not_tried(self, channel, discord):
        headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset-After": "60"}
        discord.answer_with(lambda: web.json_response({"id": "1"}, headers=headers))
        await deliver(channel, ROOM, "one")
        with pytest.raises(Deferred):
            await deliver(channel, ROOM, "two")
        assert len(discord.calls) == 1

    async def test_a_ban_stops_every_call(self, channel, discord):
        discord.answer_with(lambda: web.Response(status=429, text="<html>"))
        for address in (ROOM, "7"):
            with pytest.raises(Deferred):
                await deliver(channel, address, "hi")
        assert len(discord.calls) == 1

    async def test_a_channel_id_given_as_a_user_says_how_to_write_it(self, channel):
        with pytest.raises(Refused, match="channel:ID"):
            await deliver(channel, str(CHANNEL), "hi")

    async def test_typing_is_shown(self, channel, discord):
        await channel.show_typing(Target(ROOM))
        assert discord.called("POST channels/_/typing") == [{}]

    async def test_a_reply_still_arrives_if_its_draft_is_gone(self, channel, discord):
        draft = await channel.show_draft(Target("7"), "One", None)
        await channel.drop_draft(Target("7"), draft)
        await deliver(channel, "7", Reply("One two?", YES_NO), draft=draft)
        assert discord.texts(7) == ["One two?"]

    async def test_a_long_draft_shows_its_first_part_and_then_rests(self, channel, discord):
        draft = await channel.show_draft(Target(ROOM), "word " * 500, None)
        assert await channel.show_draft(Target(ROOM), "word " * 5000, draft) == draft
        assert len(discord.calls) == 1
        await deliver(channel, ROOM, "word " * 5000, draft=draft)
        assert " ".join(discord.texts(CHANNEL)).split() == ["word"] * 5000


class TestFiles:
    async def test_a_file_is_fetched_by_a_fresh_url_without_the_token(self, channel, discord, read):
        voice = discord.file(b"ogg", "voice.ogg", "audio/ogg")
        [attachment] = (
            await read(discord.message(7, attachments=[voice], flags=1 << 13))
        ).attachments
        assert attachment.voice
        assert "violet" not in attachment.ref
        expected = File(data=b"ogg", name="voice.ogg", media_type="audio/ogg")
        assert (await channel.fetch(attachment), discord.downloads) == (expected, [None])

    async def test_files_that_are_huge_or_elsewhere_are_not_fetched(self, channel, discord, read):
        async with FakeDiscord() as other:
            files = [other.file(b"1"), discord.file(b"1", size=2**30)]
            first, second = (await read(discord.message(7, attachments=files))).attachments
            for attachment, cause in ((first, "hosts"), (second, "50 MB")):
                with pytest.raises(Refused, match=cause):
                    await channel.fetch(attachment)
            assert other.downloads == discord.downloads == []

    async def test_a_file_is_uploaded_under_a_safe_name(self, channel, discord):
        await deliver(channel, "7", Reply("Here", files=(File(data=b"1", name='crème "1"\n.csv'),)))
        assert discord.sent[7][1]["file"] == {"name": "crème _1__.csv", "data": b"1"}

    async def test_a_file_above_the_servers_limit_is_refused(self, channel):
        with pytest.raises(Refused, match="too large"):
            await deliver(channel, "7", Reply("", files=(File(data=bytes(11 * 2**20)),)))


class TestChecks:
    async def test_a_good_bot_has_no_problems_and_starts_no_session(self, channel, discord):
        assert (await channel.check(), discord.frames) == ([], [])

    async def test_each_problem_says_how_to_mend_it(self, open_channel, discord):
        assert "token is wrong" in (await open_channel(token="old").check())[0]
        discord.guilds = []
        discord.app["interactions_endpoint_url"] = "https://a.example"
        invite, buttons = await open_channel().check()
        assert "Interactions Endpoint URL" in buttons
        granted = library.Permissions(int(URL(invite.split()[-1]).query["permissions"]))
        assert granted == library.Permissions(
            embed_links=True,
            view_channel=True,
            send_messages=True,
            send_messages_in_threads=True,
            attach_files=True,
            read_message_history=True,
            add_reactions=True,
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning:discord")
async def test_discord_py_logs_in_to_the_fake_reads_its_dispatches_and_resumes(
    discord, monkeypatch
):
    monkeypatch.setattr(library.http.Route, "BASE", discord.config()["api_url"])
    monkeypatch.setattr(
        library.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", URL(discord.gateway_url)
    )
    intents = library.Intents(guilds=True, messages=True, message_content=True)

    async with library.Client(intents=intents, guild_ready_timeout=0.01) as client:

        async def heard(event, dispatch):
            waiting = client.wait_for(event, timeout=30)
            await discord.push(dispatch)
            return await waiting

        await client.login(TOKEN)
        running = asyncio.create_task(client.connect())
        await asyncio.wait_for(client.wait_until_ready(), 30)
        dispatch = discord.message(CHANNEL, f"{US} hi", attachments=[discord.file(b"data")])
        message = await heard("message", dispatch)
        assert (message.guild.id, message.author.display_name) == (GUILD, "Sam")
        assert client.user.mentioned_in(message)
        assert await message.attachments[0].read() == b"data"
        assert (await heard("message_edit", discord.edit(dispatch, "ho")))[1].content == "ho"
        assert await heard("message_delete", discord.deletion(dispatch)) == message
        press = await heard("interaction", discord.press(CHANNEL, "q1:0"))
        assert (press.user.id, press.data["custom_id"]) == (7, "q1:0")

        await (await message.reply("one")).edit(content="two")
        assert discord.texts(CHANNEL) == ["two"]
        with pytest.raises(library.HTTPException, match="50035"):
            await message.channel.send("x" * 2001)

        await discord.close_sockets(4000)
        direct = await heard("message", discord.message(7, "while away"))
        assert (direct.guild, direct.content) == (None, "while away")
        assert len(discord.heard(IDENTIFY)) == 1
    await running
