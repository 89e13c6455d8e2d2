"""Shows that a delete costs the same in a large store, and that erasing in bulk spares live turns.

    python -m benchmarks.erasure [--messages 1000000] [--threads 10000]

It runs on SQLite in a temporary folder. Exits with 1 if deleting a 100-message thread
from the large store takes 50 ms or twice as long as from an empty one, or if live turns lose half
their throughput while a route's threads are erased.
"""

import argparse
import asyncio
import sys
import time
from itertools import product
from statistics import median

import uvloop

import bridge.testing
from benchmarks.large_store import fill
from bridge.config.logs import configure_logs

ROUNDS, TALKERS, QUIET_S = 30, 100, 3
MAX_DELETE_MS, MAX_RATIO, MIN_SHARE = 50, 2, 0.5


async def delete_ms(*chats):
    """Each gateway's median time at the delete door. They take turns, to share the same noise."""
    times = {chat: [] for chat in chats}
    for chat in chats:
        await fill(chat.gateway.store, messages=100 * ROUNDS, threads=ROUNDS, prefix="timed")
        await chat.gateway.store.scrub()
    for n, chat in product(range(ROUNDS), chats):
        thread, began = {"thread_id": chat.thread_id(f"timed{n}")}, time.perf_counter()
        answer = await chat.call("DELETE", "thread", params=thread)
        times[chat].append(time.perf_counter() - began)
        assert answer.json["removed"] == 50
    return [median(each) * 1000 for each in times.values()]


async def turns_a_second(chat, meanwhile):
    """Gives the rate of turns until `meanwhile` ends, and how long that took."""
    task, began = asyncio.ensure_future(meanwhile), time.perf_counter()

    async def talk(user):
        turns = 0
        while not task.done():
            await chat.say("hello", user=user)
            turns += 1
        return turns

    turns = sum(await asyncio.gather(*(talk(f"live{n}") for n in range(TALKERS))))
    await task
    took_s = time.perf_counter() - began
    return turns / took_s, took_s


async def erase_route(chat, threads):
    answer = await chat.call("DELETE", "/api/conversations/doomed")
    assert answer.json["threads_erased"] == threads


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=10_000, help="how many to erase in bulk")
    options = parser.parse_args()
    configure_logs("warning")
    async with bridge.testing.gateway() as chat:
        store = chat.gateway.store
        table = {"agent": "echo", "channel": {"kind": "api"}}
        await chat.call("PUT", "/api/conversations/doomed", json=table)
        await fill(store, messages=options.messages, threads=options.messages // 10)
        await fill(store, messages=options.threads * 10, threads=options.threads, route="doomed")
        async with bridge.testing.gateway() as empty:
            empty_ms, large_ms = await delete_ms(empty, chat)
        print(f"delete 100 messages: {empty_ms:.1f} ms when empty, {large_ms:.1f} ms when large")
        quiet, _ = await turns_a_second(chat, asyncio.sleep(QUIET_S))
        busy, took_s = await turns_a_second(chat, erase_route(chat, options.threads))
        print(f"erase {options.threads:,} threads: {took_s:.1f} s")
        print(f"live turns: {quiet:,.0f}/s before, {busy:,.0f}/s meanwhile ({busy / quiet:.0%})")
    return large_ms < min(MAX_DELETE_MS, MAX_RATIO * empty_ms) and busy >= MIN_SHARE * quiet


if __name__ == "__main__":
    sys.exit(0 if uvloop.run(main()) else 1)
