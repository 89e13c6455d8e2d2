"""The work that every gateway is given. Each scenario returns its figures."""

import asyncio
import random
import statistics
import time

from benchmarks.peers.model import ModelApi, answer_to
from benchmarks.peers.stack import running
from benchmarks.peers.telegram import update

WORDS = "order refund today please where parcel thanks change plan address invoice help".split()  # noqa: SIM905


def sentence():
    return " ".join(random.choices(WORDS, k=random.randint(4, 30)))


async def converse(stack, chats, seconds, pause=0, right=str, ramp=0):
    """Each chat writes again as soon as it is answered. Only the right reply counts as a turn."""
    waits = []
    failed = 0

    async def chat(number):
        nonlocal failed
        await asyncio.sleep(ramp * random.random())
        while True:
            text, reply, began = sentence(), stack.api.next_reply(number), time.perf_counter()
            if await stack.webhook.post(update(number, text)) // 100 == 2:
                await asyncio.wait([reply], timeout=60)
            if reply.done() and stack.api.replies[number][-1] == right(text):
                waits.append(time.perf_counter() - began)
            else:
                failed += 1
                await asyncio.sleep(0.05)
            if pause:
                await asyncio.sleep(pause * random.uniform(0.5, 1.5))

    tasks = [asyncio.create_task(chat(1000 + n)) for n in range(chats)]
    await asyncio.sleep(seconds / 3)
    waits.clear()
    cpu, began = stack.cpu_seconds(), time.perf_counter()
    await asyncio.sleep(seconds)
    cpu, elapsed = stack.cpu_seconds() - cpu, time.perf_counter() - began
    for task in tasks:
        task.cancel()
    if len(waits) < 2:
        return {"turns/s": 0, "failed": failed}
    cuts = statistics.quantiles(waits, n=100, method="inclusive")
    return {
        "turns/s": len(waits) / elapsed,
        "CPU ms a turn": 1000 * cpu / len(waits),
        "p50 ms": 1000 * cuts[49],
        "p99 ms": 1000 * cuts[98],
        "MB": stack.memory_mb(),
        "failed": failed,
    }


async def throughput(target, seconds=8):
    """200 chats, an instant agent, the gateway and Redis on one CPU."""
    async with running(target, pinned=True) as stack:
        return await converse(stack, 200, seconds)


async def latency(target, seconds=8):
    """One chat on an idle gateway."""
    async with running(target, pinned=True) as stack:
        return await converse(stack, 1, seconds, pause=0.03)


async def crowd(target, seconds=12):
    """3,000 chats and an agent that takes 2 s: the ideal is 1,500 turns a second."""
    async with running(target, agent_ms=2000, pinned=True) as stack:
        return await converse(stack, 3000, seconds)


async def model(target, seconds=30):
    """1,000 chats and a model that streams 200 tokens in 2 s: the ideal is 500 turns a second."""
    api = ModelApi()
    try:
        async with running(target, pinned=True, model_api=await api.start()) as stack:
            figures = await converse(stack, 1000, seconds, right=answer_to, ramp=seconds / 3)
            return figures | {"drafts": stack.api.drafts, "longest prompt": api.longest_prompt}
    finally:
        api.stop()


async def send_bursts(stack, chats, each, twice=False):
    """Post `each` messages a chat back to back; return those that the gateway acknowledged."""
    acknowledged = {1000 + n: [] for n in range(chats)}

    async def burst(chat):
        for number in range(each):
            payload = update(chat, f"note {chat} {number}")
            copies = [stack.webhook.post(payload) for _ in range(1 + twice)]
            if any(status // 100 == 2 for status in await asyncio.gather(*copies)):
                acknowledged[chat].append(payload["message"]["text"])

    await asyncio.gather(*map(burst, acknowledged))
    return acknowledged


async def audit(stack, sent, patience):
    """Wait for every reply, or until none has come for `patience` seconds, then count."""
    began = last = time.monotonic()
    seen = stack.api.total

    def lost():
        return sum(len(set(texts) - set(stack.api.replies[chat])) for chat, texts in sent.items())

    while lost() and time.monotonic() - last < patience:
        await asyncio.sleep(0.1)
        if stack.api.total != seen:
            seen, last = stack.api.total, time.monotonic()
    await asyncio.sleep(1)
    repeated = disordered = 0
    for chat, texts in sent.items():
        got = [text for text in stack.api.replies[chat] if text in texts]
        once = list(dict.fromkeys(got))
        repeated += len(got) - len(once)
        disordered += once != [text for text in texts if text in once]
    return {
        "acknowledged": sum(map(len, sent.values())),
        "lost": lost(),
        "repeated": repeated,
        "chats out of order": disordered,
        "drained in s": last - began,
    }


async def burst(target):
    """10 chats send 20 messages back to back, every one delivered twice."""
    async with running(target, agent_ms=30) as stack:
        return await audit(stack, await send_bursts(stack, 10, 20, twice=True), 5)


async def crash(target):
    """SIGKILL the whole gateway with turns running and queued, then start it again."""
    async with running(target, agent_ms=1500) as stack:
        sent = await send_bursts(stack, 20, 3)
        await asyncio.sleep(0.5)
        stack.kill()
        await stack.start()
        return await audit(stack, sent, 25)


async def wipe(target):
    """Empty Redis with turns running and queued."""
    async with running(target, agent_ms=1500) as stack:
        sent = await send_bursts(stack, 20, 3)
        stack.wipe_redis()
        return await audit(stack, sent, 25)


async def refusals(target):
    """Telegram refuses each chat's first reply once, with 429 or 502."""
    async with running(target, agent_ms=30) as stack:
        refused = set()

        def refuse(fields):
            if (chat := int(fields["chat_id"])) in refused:
                return None
            refused.add(chat)
            if chat % 2:
                return 502, {"ok": False, "error_code": 502, "description": "Bad Gateway"}
            return 429, {
                "ok": False,
                "error_code": 429,
                "description": "Too Many Requests: retry after 1",
                "parameters": {"retry_after": 1},
            }

        stack.api.refuse = refuse
        return await audit(stack, await send_bursts(stack, 20, 3), 10)


TIMED = {each.__name__: each for each in (throughput, model, latency, crowd)}
SCENARIOS = TIMED | {each.__name__: each for each in (burst, crash, wipe, refusals)}
