"""The inbox's door on a given store: with 20 items, and then after an outage of 10,000 turns.

    python -m benchmarks.inbox DATABASE_URL...

Give it an empty database, and one that `benchmarks.large_store` has filled. It adds to each.
"""

import asyncio
import sys
import time

import bridge.testing
from benchmarks.deployment import median_ms, print_table
from benchmarks.large_store import fail


async def agent(turn):
    if turn.text == "human":
        return turn.handoff()
    return await turn.ask("Refund 40?", ["yes", "no"], to="operator")


async def slowest_news_ms(gateway, rounds=8):
    """From sending the message that opens a question, to a waiting caller's answer."""
    times = []
    for number in range(rounds):
        version = (await gateway.call("GET", "/api/inbox?limit=1")).json["version"]
        path = f"/api/inbox?version={version}&wait_seconds=30"
        waiting = asyncio.create_task(gateway.call("GET", path))
        await asyncio.sleep(0.03 * (number + 1))
        began = time.perf_counter()
        await asyncio.gather(waiting, gateway.say("refund", user=f"live{number}"))
        times.append(time.perf_counter() - began)
    return 1000 * max(times)


async def measure(url):
    options = {"database_url": url, "log_level": "error"}
    async with bridge.testing.gateway(agent, **options) as gateway:
        body = {"grants": ["read"], "routes": ["test"]}
        limited = (await gateway.call("POST", "/api/keys", json=body)).json["key"]

        async def timed(path, key=None):
            assert (await gateway.call("GET", path, key=key)).status == 200
            return await median_ms(lambda _: gateway.call("GET", path, key=key), 9)

        for number in range(20):
            await gateway.say("human" if number % 2 else "refund", user=f"user{number}")
        row = [await timed("/api/inbox"), await timed("threads"), await slowest_news_ms(gateway)]
        await fail(gateway.gateway.store, turns=10_000)
        row += [await timed("/api/inbox"), await timed("/api/inbox?reason=question")]
        return [*row, await timed("/api/inbox?assignee=none", limited)]


async def main():
    headings = ["store", "20 items, ms", "100 threads", "news", "10,000 failed", "its questions"]
    rows = [[url.rpartition("/")[2], *await measure(url)] for url in sys.argv[1:]]
    print_table([*headings, "limited key, unassigned"], rows)


if __name__ == "__main__":
    asyncio.run(main())
