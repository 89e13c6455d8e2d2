"""What is written to a listening channel while the gateway is down is answered when it is back."""

from contextlib import asynccontextmanager

import pytest

import bridge.testing
from bridge.channels.discord import backfill
from tests.support import cases
from tests.support.served_cases import EmailCase, MatrixCase


@pytest.fixture
def running(tmp_path):
    @asynccontextmanager
    async def run(case):
        route = {"channel": case.config()}
        options = {"data_dir": tmp_path, "shutdown_grace_seconds": 30}
        async with bridge.testing.gateway(route=route, **options) as chat:
            yield chat

    return run


async def shows(case, *texts):
    await case.fake.wait_until(lambda: len(case.texts()) >= len(texts))
    assert case.texts() == list(texts)


async def outlast_a_restart(running, case):
    async with running(case):
        await case.ready()
        await case.deliver(case.message("before"))
        await shows(case, "before")
    await case.deliver(case.message("one"), case.message("two"))
    async with running(case):
        await shows(case, "before", "one", "two")


@pytest.mark.parametrize("case", [cases.TelegramPolling, cases.SlackSocket, cases.Discord])
async def test_a_provider_that_holds_messages_is_caught_up_with(running, case):
    async with case.provider() as fake:
        await outlast_a_restart(running, case(fake))


async def test_a_matrix_room_is_caught_up_with(running, matrix):
    await outlast_a_restart(running, MatrixCase(matrix, await matrix.user("sam")))


async def test_a_mailbox_is_caught_up_with(running, mail):
    await outlast_a_restart(running, EmailCase(mail))


@pytest.mark.slow
async def test_discord_direct_messages_outlast_a_lost_session(running, monkeypatch):
    monkeypatch.setattr(backfill, "_FIRST_IDENTIFY_GAP_S", 0)
    wrote, greeted, erased = 7, 8, 9
    async with cases.Discord.provider() as discord:
        async with running(discord) as chat:
            await discord.wait_for_session()
            await discord.push(discord.message(wrote, "hi"), discord.message(erased, "hi"))
            await chat.call("POST", "thread/messages", json={"address": str(greeted), "text": "hi"})
            for user in (wrote, greeted, erased):
                await discord.wait_for_texts(user, 1)
            await chat.delete(str(erased))
        discord.expire_sessions()
        await discord.push(*(discord.message(user, "missed") for user in (wrote, greeted)))
        async with running(discord):
            for user in (wrote, greeted):
                assert await discord.wait_for_texts(user, 2) == ["hi", "missed"]
        assert len(discord.called("GET channels/_/messages")) == 2
        assert discord.texts(erased) == ["hi"]
