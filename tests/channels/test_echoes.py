"""What a colleague sends from Meta's own inbox, or from the WhatsApp Business app."""

from contextlib import asynccontextmanager

import pytest

import bridge.testing
from tests.gateway.driving import Gated, settled, until
from tests.support import cases
from tests.support.messenger import mid, update

ALL = [cases.FacebookMessenger, cases.Instagram, cases.WhatsApp]


@asynccontextmanager
async def running(kind, **settings):
    async with kind.provider() as fake:
        case = kind(fake)
        case.agent, route = Gated(), {"channel": case.config(), "pace_sends": False}
        async with bridge.testing.gateway(case.agent.reply, route=route, **settings) as case.chat:
            yield case


async def exchange(case, message):
    """Gives what the agent remembered."""
    before = len(case.texts())
    await case.deliver(case.message(message) if isinstance(message, str) else message)
    await case.fake.wait_until(lambda: len(case.texts()) > before)
    return [each.text for each in case.agent.turns[-1].history]


def echo_of(case, sent):
    return case.fake.echo(case.peer, **{key: sent[key] for key in sent if key != "tag"})


@pytest.mark.parametrize("kind", ALL)
async def test_the_agent_knows_what_a_colleague_has_said(kind):
    async with running(kind) as case:
        await case.deliver(case.echo("To a stranger"))
        await exchange(case, "Hello")
        await case.deliver(echo := case.echo("It ships on Monday"))
        await case.deliver(echo)
        assert await exchange(case, "Thanks") == ["Hello", "re Hello", "It ships on Monday"]
        said = case.agent.turns[-1].history[-1]
        assert (said.role, said.metadata) == ("assistant", {"by": "operator"})
        assert case.texts() == ["re Hello", "re Thanks"]


async def test_a_running_turn_starts_again_and_sees_it(database_url):
    async with running(cases.Instagram, database_url=database_url) as case:
        await case.deliver(case.message("slow"))
        await case.agent.running()
        await case.deliver(case.echo("I have it"))
        await case.agent.running(2)
        case.agent.gate.set()
        await case.fake.wait_for_texts(case.peer, 1)
        assert [each.text for each in case.agent.turns[-1].history] == ["I have it"]
        assert await exchange(case, "Thanks") == ["slow", "I have it", "re slow"]


@pytest.mark.parametrize("kind", ALL[:2])
async def test_our_own_sends_are_never_a_colleagues(kind):
    async with running(kind) as case:
        release = case.fake.hang()
        await exchange(case, "Hello")
        await case.deliver(echo_of(case, case.sent[-1]), case.echo("Meanwhile"))
        release.set()
        await exchange(case, "/link")
        await case.deliver(*(echo_of(case, each) for each in case.sent))
        assert await exchange(case, "Thanks") == ["Hello", "re Hello", "Meanwhile"]


async def test_a_late_echo_brings_back_nothing_of_a_deleted_thread():
    async with running(cases.Instagram) as case:
        await exchange(case, "Secret")
        update(late := echo_of(case, case.sent[-1]))["timestamp"] -= 60_000
        await settled(case.chat, case.peer)
        thread = {"thread_id": f"bridge:test:{case.peer}"}

        async def deleted():
            return (await case.chat.call("DELETE", "thread", params=thread)).status == 200

        await until(deleted)
        await exchange(case, "Hello")
        await case.deliver(late)
        assert await exchange(case, "Thanks") == ["Hello", "re Hello"]


async def test_it_can_be_quoted_and_unsent():
    async with running(cases.Instagram) as case:
        await exchange(case, "Hello")
        await case.deliver(echo := case.echo("Half price"))
        quoting = {"reply_to": {"mid": mid(echo)}}
        await exchange(case, case.fake.message(case.peer, "Really?", **quoting))
        assert [(q.text, q.ours) for q in case.agent.turns[-1].quotes] == [("Half price", True)]
        await case.deliver(case.fake.echo(case.peer, "", mid=mid(echo), is_deleted=True))
        remembered = await exchange(case, case.fake.message(case.peer, "And?", **quoting))
        assert "Half price" not in str(remembered)
        assert [each.text for each in case.agent.turns[-1].quotes] == [None]


async def test_it_is_heard_while_metas_inbox_has_the_conversation():
    async with running(cases.FacebookMessenger) as case:
        await exchange(case, "Hello")
        photo = {"type": "image", "payload": {"url": "https://cdn.example/1.png"}}
        [entry] = (echo := case.fake.echo(case.peer, "", attachments=[photo]))["entry"]
        entry["standby"] = entry.pop("messaging")
        await case.deliver(echo)
        assert (await exchange(case, "Thanks"))[-1] == '[Attached: "photo.png"]'
