import asyncio
import signal

from tests.support.scripting import eventually


def in_order(texts):
    return [f"{text} after {count}" for count, text in enumerate(texts)]


async def test_threads_keep_their_order_across_two_webs_and_three_workers(any_cluster):
    cluster = any_cluster
    started = await cluster.start("web", "web", *["worker"] * 3, max_concurrent_turns=4)
    chats = {chat: [f"{chat}-{n}" for n in range(20)] for chat in range(1, 21)}

    async def talk(chat):
        for n, text in enumerate(chats[chat]):
            update = cluster.telegram.message(chat, text)
            # Some arrive at both web processes at once.
            webs = started[:2] if n % 3 == 0 else [started[n % 2]]
            await asyncio.gather(*(cluster.deliver(update, web) for web in webs))

    await asyncio.gather(*map(talk, chats))
    for chat, texts in chats.items():
        assert await cluster.replies(chat, 20) == in_order(texts)
        assert await cluster.records(chat) == texts
    assert len({pid for text in chats[1] + chats[2] for pid in cluster.runs(text)}) > 1


async def test_a_rolling_restart_under_load_drops_and_repeats_nothing(any_cluster):
    cluster = any_cluster
    # No lease runs out in this test, so whatever moves was handed over.
    cluster.settings["lease_seconds"] = 600
    web, *workers = await cluster.start("web", "worker", "worker")
    said, restarted = {chat: [] for chat in range(1, 11)}, asyncio.Event()

    async def talk(chat):
        while not restarted.is_set():
            said[chat].append(text := f"{'slow' if chat < 4 else 'quick'} {chat} {len(said[chat])}")
            await cluster.say(chat, text, via=cluster.webs[-1])
            await cluster.replies(chat, len(said[chat]) - 2)
            await asyncio.sleep(0.05)

    async with asyncio.TaskGroup() as group:
        for chat in said:
            group.create_task(talk(chat))
        await cluster.start("web")
        for old in workers:
            await cluster.start("worker")
            assert await old.terminate() == 0
        assert await web.terminate() == 0
        restarted.set()
    for chat, texts in said.items():
        assert await cluster.replies(chat, len(texts)) == in_order(texts)
        assert {len(cluster.runs(text)) for text in texts} == {1}


async def test_sigterm_lets_a_running_turn_finish_and_claims_no_other(cluster):
    _, worker = await cluster.start("web", "worker", lease_seconds=600)
    held = cluster.trap("says one", "wait")
    for text in ("one", "two"):
        await cluster.say(7, text)
    await held.caught()
    worker.signal(signal.SIGTERM)
    await worker.logs("worker.stopping")
    held.release()
    assert await worker.exit_code() == 0
    assert (cluster.telegram.texts(7), cluster.runs("two")) == (["one after 0"], [])


async def test_sigterm_hands_a_long_turn_back_at_once_and_that_counts_as_no_death(cluster):
    cluster.settings |= {"lease_seconds": 600, "shutdown_grace_seconds": 0}
    await cluster.start("web", "worker")
    held = cluster.trap("says one", "wait")
    await cluster.say(7, "one")
    for _ in range(3):
        assert await (await held.caught()).terminate() == 0
        held.release()
        held = cluster.trap("says one", "wait")
        await cluster.start("worker")
    await held.caught()
    held.release()
    assert await cluster.replies(7, 1) == ["one after 0"]
    assert len(set(cluster.runs("one"))) == 4


async def test_a_request_that_outlasts_the_grace_is_told_to_come_again(cluster):
    [web] = await cluster.start("web", shutdown_grace_seconds=0)
    held, update = cluster.trap("ticket", "wait"), cluster.telegram.message(7, "one")
    posted = asyncio.create_task(cluster.call("POST", "/hooks/chat", json=update))
    await held.caught()
    assert await web.terminate() == 0
    assert (await posted).problem == (503, "unavailable")


async def test_a_second_embedded_process_waits_and_then_takes_over(any_cluster):
    cluster = any_cluster
    cluster.settings["redis_url"] = ""
    [first] = await cluster.start("serve")
    held = cluster.trap("says one", "wait")
    await cluster.say(7, "one")
    await held.caught()
    second = cluster.spawn("serve")
    assert "BRIDGE_REDIS_URL" in (await second.logs("gateway.waiting"))["why"]
    await cluster.say(7, "two")
    assert (cluster.runs("one"), second.logged("worker.started")) == ([first.pid], [])
    first.kill()
    assert await cluster.replies(7, 2) == in_order(["one", "two"])


async def test_one_worker_polls_telegram_and_another_takes_over_when_it_dies(cluster, telegram):
    cluster.write_routes(telegram.config(polling=True))
    _, *workers = await cluster.start("web", "worker", "worker", lease_seconds=3)
    telegram.push(telegram.message(7, "one"))
    await cluster.replies(7, 1)
    await cluster.settled(7)
    [leader] = [worker for worker in workers if worker.logged("channel.listening")]
    leader.kill()
    telegram.push(telegram.message(7, "two"))
    assert await cluster.replies(7, 2) == in_order(["one", "two"])
    assert not any(worker.logged("channel.listen_failed") for worker in workers)


async def test_a_frozen_listener_that_wakes_leaves_the_polling_to_its_successor(cluster, telegram):
    cluster.write_routes(telegram.config(polling=True))
    [first] = await cluster.start("worker")
    await first.logs("channel.listening")
    [second] = await cluster.start("worker")
    await cluster.freeze(first)
    await second.logs("channel.listening")
    telegram.push(telegram.message(7, "one"))
    first.signal(signal.SIGCONT)
    await eventually(lambda: first.logged("lane.lost"))
    telegram.push(telegram.message(7, "two"))
    assert await cluster.replies(7, 2) == in_order(["one", "two"])
    assert len(first.logged("channel.listening")) == 1
