"""Files take bounded memory: turns wait for room, and earlier files are read on demand."""

import asyncio
import copy
import random
from contextlib import nullcontext
from dataclasses import asdict, replace

import pytest
from sqlalchemy import select

from bridge import File, MediaPart
from bridge.history import assets
from bridge.runtime.file_budget import FileBudget, FileRoom
from bridge.store.tables.history import histories
from tests.gateway.driving import hook, post, transcript, until
from tests.support.scripting import eventually

MB = 2**20
HISTORY = select(histories.c.id)


@pytest.fixture
def budgets(monkeypatch):
    """The sends' is the first, and the turns' the last."""
    made, init = [], FileBudget.__init__
    monkeypatch.setattr(FileBudget, "__init__", lambda self, n: made.append(self) or init(self, n))
    return made


@pytest.fixture
def loaded(monkeypatch):
    """The size of every file that is read from a history."""
    sizes, load = [], assets.load

    async def counted(*arguments):
        found = await load(*arguments)
        sizes.extend(map(len, found.values()))
        return found

    monkeypatch.setattr(assets, "load", counted)
    return sizes


def media(turn):
    parts = [p for m in turn.history if not isinstance(m.content, str) for p in m.content]
    return [part for part in parts if isinstance(part, MediaPart)]


def plain_reader(turn):
    return repr([part.data[:1] for part in media(turn)]) if turn.text == "read" else "ok"


async def blocking_reader(turn):
    return plain_reader(turn)


async def awaiting_reader(turn):
    return repr([(await part.read())[:1] for part in media(turn)]) if turn.text == "read" else "ok"


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("reader", [plain_reader, blocking_reader, awaiting_reader])
async def test_large_earlier_files_are_read_only_on_demand(
    gateway, loaded, reader, outside, tmp_path
):
    files_url = str(tmp_path / "files") if outside else None
    async with gateway(reader, files_url=files_url) as chat:
        await chat.say("see", files=[File(data=b"a" * 5 * MB), File(data=b"b")])
        await chat.say("hi")
        assert loaded == [1]
        assert (await chat.say("read")).answer == "[b'a', b'b']"


async def test_an_unread_file_compares_and_copies_like_any_other(embedded):
    whole = MediaPart(media_type="x/y", name="a", data=bytes(5 * MB))

    def compares(turn):
        for part in media(turn):
            assert whole == part == copy.deepcopy(part)
            assert asdict(part) == asdict(whole)
            assert replace(part, name="b").data == whole.data
        return str(len(media(turn)))

    async with embedded(compares) as chat:
        await chat.say("", files=[File(data=whole.data, name="a", media_type="x/y")])
        assert (await chat.say("hi")).answer == "1"


async def test_a_turn_whose_earlier_file_is_erased_under_it_runs_again(embedded, agent):
    async def reads_late(turn):
        await agent.reply(turn)
        return str([len(await part.read()) for part in media(turn)])

    async with embedded(reads_late) as chat:
        await chat.say("see", files=[File(data=bytes(5 * MB))])
        second = asyncio.create_task(chat.say("slow"))
        await agent.running(2)
        await chat.gateway.store.transact(lambda tx: assets.doom(tx, *tx.scalars(HISTORY)))
        agent.gate.set()
        assert (await second).answer == "[]"


async def test_a_waiting_turn_keeps_its_deadline_and_its_file_and_takes_no_slot(
    embedded, agent, budgets
):
    async with embedded(
        agent.reply, max_file_megabytes=1, turn_timeout_seconds=0.5, max_concurrent_turns=1
    ) as chat:
        await chat.say("warm")
        taken = FileRoom(budgets[-1], "test", nullcontext)
        await taken.take(MB)
        waiting = asyncio.create_task(chat.say("see", files=[File(data=bytes(2 * MB))]))
        await eventually(lambda: any(r.waited_s > 0.7 for r, _ in budgets[-1].waiting.values()))
        assert (await chat.say("hi", user="other")).answer == "re hi"
        taken.close()
        assert (await waiting).answer == "re see"
        assert len(agent.turns[-1].files[0].data) == 2 * MB
        await eventually(lambda: not budgets[-1].used_bytes)


@pytest.mark.parametrize("stated", [True, False])
async def test_downloads_wait_for_room_whether_or_not_their_size_is_stated(
    embedded, agent, telegram, budgets, stated
):
    route = {"channel": telegram.config(), "pace_sends": False}
    async with embedded(agent.reply, route=route, max_file_megabytes=3) as chat:
        for number in range(1, 6):
            document = telegram.file(bytes(MB), file_name="a")
            if not stated:
                del document["file_size"]
            await hook(chat, telegram, telegram.message(number, document=document, caption="slow"))
        await eventually(lambda: len(budgets[-1].waiting) == 3 and len(agent.turns) == 2)
        agent.gate.set()
        await agent.running(5)
        assert [len(turn.files[0].data) for turn in agent.turns] == [MB] * 5


async def test_a_turn_that_is_stopped_while_it_waits_gives_up_its_place(embedded, agent, budgets):
    async with embedded(agent.reply, max_file_megabytes=1) as chat:
        await chat.say("warm")
        await FileRoom(budgets[-1], "test", nullcontext).take(MB)
        await post(chat, "see", files=[{"base64": "AAAA"}])
        await eventually(lambda: budgets[-1].waiting)
        await post(chat, "/stop")
        await eventually(lambda: not budgets[-1].waiting)
        assert agent.heard == ["warm"]


async def test_files_in_the_outbox_wait_for_room_and_then_all_go(embedded, telegram, budgets):
    def reply(turn):
        turn.attach(File(data=turn.text.encode() * MB))
        return "here"

    route = {"channel": telegram.config(), "pace_sends": False}
    async with embedded(reply, route=route, max_file_megabytes=3) as chat:
        release = telegram.hang(method="sendDocument", times=2)
        await hook(chat, telegram, *(telegram.message(n, str(n)) for n in range(1, 6)))
        await eventually(lambda: budgets[0].waiting and len(telegram.called("sendDocument")) == 2)
        assert budgets[0].used_bytes == 2 * MB
        release.set()
        await eventually(lambda: len(telegram.called("sendDocument")) == 5)
        await eventually(lambda: not budgets[0].used_bytes)


async def test_a_download_that_may_work_later_puts_its_turn_back(embedded, agent, telegram):
    async with embedded(agent.reply, route={"channel": telegram.config()}) as chat:
        telegram.rate_limit(1, method="getFile")
        document = telegram.file(b"violet", file_name="a")
        await hook(chat, telegram, telegram.message(5, document=document, caption="look"))

        async def put_back():
            return any(
                "could not be fetched" in str(r["reason"]) for r in await transcript(chat, 5)
            )

        await until(put_back)
        assert await telegram.wait_for_texts(5, 1) == ["re look"]
        assert agent.turns[0].files[0].data == b"violet"


async def test_a_file_that_cannot_come_in_time_leaves_its_text_to_be_answered(embedded, telegram):
    async with embedded(route={"channel": telegram.config()}) as chat:
        telegram.rate_limit(7200, method="getFile")
        document = telegram.file(b"violet", file_name="a")
        await hook(chat, telegram, telegram.message(5, document=document, caption="look"))
        assert await telegram.wait_for_texts(5, 1) == ["look\n[The file a could not be read.]"]


async def test_one_route_leaves_room_for_the_others():
    budget = FileBudget(100)
    await FileRoom(budget, "heavy", nullcontext).take(500)
    more = asyncio.create_task(FileRoom(budget, "heavy", nullcontext).take(1))
    await eventually(lambda: budget.waiting)
    await asyncio.wait_for(FileRoom(budget, "light", nullcontext).take(25), 5)
    assert not more.done()
    more.cancel()


@pytest.mark.parametrize("seed", range(20))
async def test_turns_that_grow_all_end_and_pass_the_budget_by_one_turn_at_most(seed):
    budget, chance, peak = FileBudget(100), random.Random(seed), 0

    async def turn():
        nonlocal peak
        room = FileRoom(budget, chance.choice("abc"), nullcontext)
        try:
            for _ in range(chance.randint(1, 3)):
                await room.take(chance.choice([1, 5, 30, 200]))
                peak = max(peak, budget.used_bytes)
                await asyncio.sleep(0)
        finally:
            room.close()

    tasks = [asyncio.create_task(turn()) for _ in range(40)]
    for task in chance.sample(tasks, 8):
        await asyncio.sleep(0)
        task.cancel()
    done, left = await asyncio.wait(tasks, timeout=10)
    assert not any(task.exception() for task in done if not task.cancelled())
    assert (left, budget.used_bytes, budget.waiting) == (set(), 0, {})
    assert peak <= 175
