import asyncio

import pytest

from bridge.intake.admission import Arrival
from bridge.intake.events import Item, accept
from bridge.threads.generations import Place
from bridge.values.messages import Inbound, Sender, Target
from tests.gateway.driving import (
    ended,
    hook,
    operate,
    post,
    problem,
    remembered,
    settled,
    statuses,
    transcript,
)
from tests.support.scripting import eventually


async def test_merge_makes_one_turn_of_the_messages_that_waited(gateway, agent):
    async with gateway(agent.reply, route={"overlap": "merge", "quiet_seconds": 0}) as chat:
        await post(chat, "slow")
        await agent.running()
        await post(chat, "two")
        await post(chat, "three")
        agent.gate.set()
        _, two, three = await settled(chat)
        assert (two["status"], two["merged_into"]) == ("merged", three["message_id"])
        assert await remembered(chat) == ["slow", "re slow", "two", "three", "re two\nthree"]


@pytest.mark.slow
async def test_merge_waits_a_quiet_time_for_more(embedded, agent):
    async with embedded(agent.reply, route={"overlap": "merge"}) as chat:
        await post(chat, "one")
        assert (await chat.say("two")).answer == "re one\ntwo"


async def test_merge_keeps_a_groups_voices_apart(embedded, agent, telegram):
    route = {"channel": telegram.config(), "groups": "all", "overlap": "merge", "quiet_seconds": 0}
    async with embedded(agent.reply, route=route) as chat:
        await hook(chat, telegram, telegram.message(-9, "slow", user=5))
        await agent.running()
        said = [("a", 5), ("b", 5), ("c", 6)]
        await hook(chat, telegram, *(telegram.message(-9, text, user=n) for text, n in said))
        agent.gate.set()
        await settled(chat, -9)
        assert agent.heard == ["slow", "a\nb", "c"]


async def test_interrupt_cancels_the_turn_and_carries_its_text_on(gateway, agent):
    async with gateway(agent.reply, route={"overlap": "interrupt"}) as chat:
        for runs, text in enumerate(("slow", "two", "three"), 1):
            await post(chat, text)
            await agent.running(runs)
        agent.gate.set()
        records = await settled(chat)
        assert [record["merged_into"] for record in records[:2]] == [records[2]["message_id"]] * 2
        assert agent.interrupted == ["slow", "slow\ntwo"]
        assert await remembered(chat) == ["slow", "two", "three", "re slow\ntwo\nthree"]


async def test_stop_ends_the_running_turn_even_when_the_queue_is_full(gateway, agent):
    async with gateway(agent.reply, thread_queue_depth=2) as chat:
        await post(chat, "slow")
        await agent.running()
        await post(chat, "two")
        assert (await chat.say(" /STOP ")).answer == "Stopped."
        assert [record["status"] for record in await settled(chat)][:2] == ["cancelled", "answered"]
        assert (agent.interrupted, await remembered(chat)) == (["slow"], ["slow", "two", "re two"])
        assert (await chat.say("/stop")).answer == "There is nothing to stop."


async def test_a_redelivered_stop_ends_no_later_turn(embedded, agent):
    async with embedded(agent.reply) as chat:
        await post(chat, "/stop", id="1")
        await post(chat, "slow")
        await post(chat, "/stop", id="1")
        assert await statuses(chat) == ["answered", "accepted"]


async def test_a_stop_whose_batch_is_rolled_back_works_when_it_is_run_again(embedded, agent):
    async with embedded(agent.reply) as chat:
        await post(chat, "slow")
        message = Inbound(id="1", target=Target("user"), sender=Sender("user"), text="/stop")
        place = Place(await chat.gateway.routing.get("test"), "user", sender="user")
        item = Item(place, Arrival(place, message, 100))

        def beside_a_bad_item(tx):
            accept(tx, [item])
            raise LookupError

        with pytest.raises(LookupError):
            await chat.gateway.store.transact(beside_a_bad_item)
        await chat.gateway.store.write(accept, item)
        assert await statuses(chat) == ["cancelled", "answered"]


async def test_in_a_group_only_its_sender_stops_a_turn(embedded, agent, telegram):
    async with embedded(agent.reply, route={"channel": telegram.config(), "groups": "all"}) as chat:
        await hook(chat, telegram, telegram.message(-9, "slow", user=5))
        for user, status in ((6, "accepted"), (5, "cancelled")):
            await hook(chat, telegram, telegram.message(-9, "/stop@Desk_bot", user=user))
            assert (await statuses(chat, -9))[0] == status


async def test_the_cancel_door_ends_the_running_turn(gateway, agent):
    async with gateway(agent.reply) as chat:
        slow = await post(chat, "slow")
        await agent.running()
        assert problem(await operate(chat, "cancel", message_id="0")) == (404, "not_found")
        assert (await operate(chat, "cancel")).json["message_id"] == slow.json["message_id"]
        await eventually(lambda: agent.interrupted)
        assert (await ended(chat, slow))["status"] == "cancelled"
        assert (await operate(chat, "cancel")).json["cancelled"] is False


async def test_cancelling_a_waiting_message_leaves_the_running_turn_alone(gateway, agent):
    async with gateway(agent.reply) as chat:
        await post(chat, "slow")
        await agent.running()
        waiting = (await post(chat, "two")).json["message_id"]
        assert (await operate(chat, "cancel", "other", message_id=waiting)).status == 404
        await operate(chat, "cancel", message_id=waiting)
        agent.gate.set()
        await settled(chat)
        assert (agent.heard, await remembered(chat)) == (["slow"], ["slow", "re slow"])


@pytest.mark.parametrize(("chat_id", "call"), [(5, ""), (-9, "@Desk_bot ")])
async def test_a_paste_that_the_app_has_cut_is_one_turn(gateway, agent, telegram, chat_id, call):
    async def counts(turn):
        return " ".join(f"{word[0]}{len(word)}" for word in turn.text.split())

    texts = [call + "a" * 4000, "b" * 4096, "ccc", call + "d"]
    async with gateway(counts, route={"channel": telegram.config()}) as chat:
        for text in texts:
            await hook(chat, telegram, telegram.message(chat_id, text, user=5))
        assert await telegram.wait_for_texts(chat_id, 2) == ["a4000 b4096 c3", "d1"]


def album(telegram, chat, caption, name="album"):
    fields = {"user": 5, "media_group_id": name}
    first = telegram.photo(chat, b"1", caption=caption, **fields)
    return [first, *(telegram.photo(chat, data, **fields) for data in (b"2", b"3"))]


@pytest.mark.slow
async def test_an_album_is_one_turn_even_across_a_restart(gateway, agent, telegram):
    async with gateway(agent.reply, route={"channel": telegram.config()}) as chat:
        await asyncio.gather(*(hook(chat, telegram, p) for p in album(telegram, 5, "cheapest?")))
    async with gateway(agent.reply, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.message(5, "hello?"))
        assert await telegram.wait_for_texts(5, 2) == ["re cheapest?", "re hello?"]
        assert sorted(file.data for file in agent.turns[0].files) == [b"1", b"2", b"3"]


@pytest.mark.slow
async def test_a_group_album_is_heard_whole_if_its_caption_mentions_the_bot(
    gateway, agent, telegram
):
    async with gateway(agent.reply, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, *album(telegram, -9, "holiday", "theirs"))
        assert (await chat.call("GET", "threads")).json["items"] == []
        await hook(chat, telegram, *album(telegram, -9, "@Desk_bot cheapest?"))
        await hook(chat, telegram, *album(telegram, -9, "more", "theirs too"))
        assert await telegram.wait_for_texts(-9, 1) == ["re cheapest?"]
        assert [file.data for file in agent.turns[0].files] == [b"1", b"2", b"3"]
        assert len(await transcript(chat, -9)) == 3
