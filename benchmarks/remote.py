"""What reading a remote agent's stream costs, by its length.

python -m benchmarks.remote
"""

import asyncio
import json
import statistics
import time

import structlog
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.deployment import print_table
from bridge.testing import gateway

SIZES, ROUNDS = (10, 200, 20_000), 9


def events(kind, pieces):
    if kind == "ag-ui":
        piece = {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": "w "}
        return [*[piece] * pieces, {"type": "RUN_FINISHED"}]
    artifact = {"artifactId": "a", "parts": [{"text": "w "}]}
    piece = {"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": True}}
    done = {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}
    return [{"result": each} for each in (*[piece] * pieces, done)]


async def median_ms(kind, pieces):
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in events(kind, pieces)).encode()

    async def answer(_):
        return web.Response(body=body, content_type="text/event-stream")

    app, took = web.Application(), []
    app.router.add_post("/", answer)
    async with TestServer(app) as server:
        table = {"kind": kind, "url": str(server.make_url("/")), "history": {"recent": 1}}
        async with gateway(table) as chat:
            for number in range(ROUNDS):
                began = time.perf_counter()
                assert len((await chat.say("Hi", user=str(number))).answer.split()) == pieces
                took.append(time.perf_counter() - began)
    return f"{statistics.median(took) * 1000:.1f}"


async def main():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    await median_ms("ag-ui", 10)  # to warm up
    rows = [[kind, *[await median_ms(kind, n) for n in SIZES]] for kind in ("ag-ui", "a2a")]
    print_table(["Kind", *(f"{n:,} pieces, ms" for n in SIZES)], rows)


if __name__ == "__main__":
    asyncio.run(main())
