"""Every part of a Slack message, statuses, streams, and outages."""

import asyncio
import time

import pytest
from slack_sdk.models.blocks import Block

from bridge.channels.base import Outgoing, Webhook
from bridge.channels.marks import UNREADABLE
from bridge.channels.slack import SlackConfig, backfill, content, sending
from bridge.testing import gateway
from bridge.values.messages import Part, Target
from tests.gateway.driving import hook
from tests.support.driving import deliver
from tests.support.listening import listening
from tests.support.slack import BOT, FakeSlack

THREAD = Target("U7", {"channel": "D7", "thread": "1.1"})


@pytest.fixture
async def slack():
    async with FakeSlack() as fake:
        yield fake


@pytest.fixture
def channel(slack, open_config, monkeypatch):
    monkeypatch.setattr(sending, "_EDIT_GAP_S", 0)
    return open_config(SlackConfig(**slack.config()))


@pytest.fixture
def read(channel, slack):
    async def events_of(payload):
        body, headers = slack.request(payload)
        return (await channel.receive(Webhook(body=body, headers=headers))).events

    return events_of


def rich(*elements):
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}


WORD = {"type": "plain_text", "text": "violet"}
SECTION = {"type": "section", "text": WORD}
ROWS = {"rows": [[{"type": "raw_text", "text": "violet"}]]}
READ = {
    **{kind: {"text": WORD} for kind in ("section", "header", "alert")},
    **{kind: {"title": WORD} for kind in ("card", "plan", "task_card")},
    **dict.fromkeys(("table", "data_table"), ROWS),
    "actions": {"elements": [{"type": "button", "text": WORD}]},
    "carousel": {"elements": [{"type": "card", "body": WORD}]},
    "container": {"child_blocks": [SECTION]},
    "context": {"elements": [WORD]},
    "input": {"label": WORD},
    "markdown": {"text": "violet"},
    "rich_text": rich({"type": "text", "text": "violet"}),
}
ONLY_NOTED = {"layout"}


class TestParts:
    def test_each_of_the_sdks_blocks_is_decided(self):
        kinds = {each.type for each in Block.__subclasses__()}
        assert kinds - {*READ, *ONLY_NOTED, *content.MARKED, *content.SILENT} == set()

    async def test_each_block_is_read_or_leaves_a_mark(self, slack, read):
        for kind in (*READ, *content.MARKED, *ONLY_NOTED, "hologram"):
            [message] = await read(
                slack.message("U7", blocks=[{"type": kind, **READ.get(kind, {})}])
            )
            assert "violet" in message.text if kind in READ else message.text.startswith("[")
        [message] = await read(slack.message("U7", "hi", blocks=[1]))
        assert message.text == f"hi\n{UNREADABLE}"

    async def test_pasted_cells_are_text_and_a_preview_is_not(self, slack, read):
        link = rich({"type": "link", "url": "https://a.example", "text": "Pen"})
        rows = [
            [rich({"type": "user", "user_id": "U8"}), None],
            [link, {"type": "raw_number", "value": 0}],
        ]
        attachments = [
            {"fallback": "[no preview available]", "blocks": [{"type": "table", "rows": rows}]},
            {"from_url": "https://a.example", "title": "Buy now"},
        ]
        typed = [rich({"type": "text", "text": "Sum these"})]
        payload = slack.message("U7", "Sum *these*", blocks=typed, attachments=attachments)
        [message] = await read(payload)
        assert message.text == "Sum *these*\n| @U8 |  |\n| Pen (https://a.example) | 0 |"

    @pytest.mark.parametrize("user", ["USLACK", "USLACKBOT"])
    async def test_slacks_own_messages_start_no_turn(self, slack, read, user):
        assert not await read(slack.message("U7", "You were added", user=user))

    async def test_a_long_text_may_go_on_without_a_mention(self, slack, read):
        texts = (f"<@{BOT}> " + "a" * 3900, "rest")
        pieces = [(await read(slack.message("C1", text, thread="1.1")))[0] for text in texts]
        assert [(m.mentioned, m.may_go_on) for m in pieces] == [(True, True), (True, False)]


class TestStatus:
    @pytest.mark.parametrize("reply", ["done", None])
    async def test_a_session_is_busy_for_as_long_as_its_turn(self, slack, reply):
        slack.is_agent = True

        async def waits(turn):
            await slack.wait_until(lambda: slack.sessions == {("D7", "1.1"): "processing"})
            return reply

        async with gateway(waits, route={"channel": slack.config()}) as chat:
            await hook(chat, slack, slack.message("U7", "hi", thread="1.1"))
            await slack.wait_until(lambda: slack.sessions == {("D7", "1.1"): "active"})
        assert not slack.called("assistant.threads.setStatus")

    async def test_the_end_never_overtakes_the_start(self, channel, slack):
        slack.is_agent = True
        release = slack.hang(accepted=False, method="agents.sessions.setStatus")
        typing = asyncio.create_task(channel.show_typing(THREAD))
        await slack.wait_until(lambda: slack.calls)
        typing.cancel()
        ending = asyncio.create_task(channel.end_typing(THREAD))
        await deliver(channel, THREAD, "done")
        release.set()
        await ending
        assert slack.sessions == {("D7", "1.1"): "active"}

    async def test_progress_outlives_the_old_call(self, channel, slack):
        slack.is_agent = True
        slack.refuse("method_deprecated", method="assistant.threads.setStatus", times=9)
        for _ in range(2):
            await channel.show_progress(THREAD, "Looking")
        assert slack.sessions == {("D7", "1.1"): "processing"}
        assert len(slack.called("assistant.threads.setStatus")) == 1


class TestDrafts:
    async def test_a_direct_thread_streams_and_ends_as_the_reply(self, channel, slack):
        draft = await channel.show_draft(THREAD, "One", None)
        assert await channel.show_draft(THREAD, "One **two", draft) == draft
        assert [call["markdown_text"] for _, call in slack.calls] == ["One", " **two"]
        await deliver(channel, THREAD, "One **two**", draft=draft)
        assert (slack.texts("U7"), slack.streaming) == (["One *two*"], set())

    @pytest.mark.parametrize("text", ["One a.example", "One <!here>", "Another run"])
    async def test_a_stream_that_cannot_simply_grow_is_edited(self, channel, slack, text):
        draft = await channel.show_draft(THREAD, "One", None)
        draft = await channel.show_draft(THREAD, text, draft)
        assert [name for name, _ in slack.calls][1:] == ["chat.stopStream", "chat.update"]
        await channel.drop_draft(THREAD, draft)
        assert slack.texts("U7") == []

    async def test_an_app_that_may_not_stream_edits(self, channel, slack):
        slack.refuse("not_authorized", method="chat.startStream")
        await deliver(channel, THREAD, "Two", draft=await channel.show_draft(THREAD, "One", None))
        assert slack.texts("U7") == ["Two"]

    @pytest.mark.parametrize("word", ["日本語です。", "привет "])
    async def test_a_draft_of_many_bytes_goes_on_moving(self, channel, slack, word):
        target, text = Target("C1:1.1"), word * 450
        draft = await channel.show_draft(target, word, None)
        await channel.show_draft(target, text + "end", draft)
        assert slack.texts("C1")[0].endswith("end")
        await deliver(channel, target, text + "end.", draft=draft)
        assert slack.texts("C1") == [text + "end."]

    async def test_a_post_of_many_bytes_can_be_rewritten(self, channel, slack):
        target, part = Target("C1"), Part("語" * 2000)
        outgoing = Outgoing(key="k", target=target, part=part, message_id="m", thread_id="t")
        await channel.rewrite(target, part, await channel.post(outgoing))
        assert slack.sent["C1"][0]["blocks"][0]["text"]["text"] == part.text


class TestOutages:
    @pytest.mark.parametrize("socket", [False, True])
    async def test_what_slack_gave_up_on_is_fetched(
        self, slack, open_config, read, socket, monkeypatch
    ):
        monkeypatch.setattr(backfill, "_PAGE", 2)
        now = int(time.time())
        root = slack.message("C1", "long ago", ts=f"{now - 9000}.000001")["event"]["ts"]
        missed = [slack.message("U7", text) for text in "abc"]
        missed.append(slack.message("C1", f"<@{BOT}> this?", thread=root))
        slack.echo("U7", "ours")
        slack.message("C2", f"<@{BOT}> before the invitation")
        slack.message("C2", "joined", user=BOT, subtype="channel_join")
        slack.rate_limit(0.01, method="conversations.history")
        cursor = f"{now - 99_000} {now - 3600}"
        async with listening(
            open_config(SlackConfig(**slack.config(socket=socket))), cursor
        ) as inbox:
            await inbox.wait_until(lambda: inbox.cursor != cursor)
        assert inbox.events == [(await read(each))[0] for each in missed]

    async def test_a_first_run_and_a_quick_restart_fetch_nothing(self, channel, slack):
        async with listening(channel) as inbox:
            cursor = inbox.cursor
        async with listening(channel, cursor) as inbox:
            await inbox.wait_until(lambda: inbox.cursor != cursor)
        assert slack.calls == []
