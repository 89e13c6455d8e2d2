"""What the gateway adds to a model's turn.

    python -m benchmarks.agents [--chats 4] [--turns 2] [--rounds 5]

This process is the model's server and the chats. Each answer is 200 tokens, to a history of 40
messages. They are sent a millisecond apart, and then with no gap, which is how a busy reader finds
them. The CPU is that of `threadbridge serve`, or of a process that runs the same agent with no
gateway. The two take turns, and the median round counts.

Exits with 1 if a framework costs more than 1.25 times its bare self, a tool-calling turn more than
2.5 times a plain one, or the median piece takes more than 10 ms to reach a reader.
"""

import argparse
import asyncio
import json
import os
import statistics
import sys
import time
from contextlib import asynccontextmanager
from functools import partial
from subprocess import PIPE

import psutil
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.deployment import KEY, deploy, print_table
from benchmarks.streaming import ages_ms

MAX_FRAMEWORK, MAX_TOOL_CALL, MAX_PIECE_MS = 1.25, 2.5, 10
HISTORY = 40
TOKENS = [f" word{number % 10}" for number in range(200)]
TOKENS[0] = TOKENS[0].strip()
QUESTION, ANSWER = "Where is the parcel that I ordered on Monday?", "".join(TOKENS)
AT_ONCE, CLOCK = "Where is the parcel that I ordered on Friday?", "What is the time?"
MODEL = 'kind = "model", model = "tiny", api_key = "none", base_url = "URL"'
AGENTS = {
    "pydantic-ai": 'kind = "pydantic-ai", target = "benchmarks.frameworks:agent"',
    "langgraph": 'kind = "langgraph", target = "benchmarks.frameworks:graph"',
    "model": MODEL,
    "tools": f'{MODEL}, tools = ["benchmarks.frameworks:look_up"]',
}


def event(delta, finish_reason=None, **more):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "tiny"}
    return f"data: {json.dumps({**chunk, 'choices': choices, **more})}\n\n".encode()


PIECES = [event({"content": token}) for token in TOKENS]
STREAM = {"paced": True}


async def complete(request):
    body = await request.json()
    last, reason = body["messages"][-1], "stop"
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(event({"role": "assistant", "content": ""}))
    if last["content"] == CLOCK:
        # The first piece comes after the reader has connected.
        await asyncio.sleep(0.05)
        for _ in range(10):
            await response.write(event({"content": f"{time.time()} "}))
            await asyncio.sleep(0.02)
    elif last["content"] == AT_ONCE:
        await response.write(event({"content": ANSWER}))
    elif body.get("tools") and last["role"] == "user":
        function = {"name": "look_up", "arguments": '{"order": 14}'}
        call = {"index": 0, "id": f"c{time.time_ns()}", "type": "function", "function": function}
        await response.write(event({"tool_calls": [call]}))
        reason = "tool_calls"
    elif not STREAM["paced"]:
        await response.write(b"".join(PIECES))
    else:
        for piece in PIECES:
            await response.write(piece)
            await asyncio.sleep(0.001)
    usage = {"prompt_tokens": 4200, "completion_tokens": 200, "total_tokens": 4400}
    await response.write_eof(event({}, reason, usage=usage) + b"data: [DONE]\n\n")
    return response


@asynccontextmanager
async def bare_frameworks():
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "benchmarks.frameworks", stdin=PIPE, stdout=PIPE
    )

    async def converse(kind, chats, turns):
        process.stdin.write(f"{kind} {chats} {turns}\n".encode())
        assert await process.stdout.readline()

    try:
        yield psutil.Process(process.pid), converse
    finally:
        process.stdin.close()
        await process.wait()


async def converse(gateway, route, chats, turns, text=QUESTION):
    async def chat(user):
        for _ in range(turns):
            body = {"user": str(user), "text": text, "wait_seconds": 60}
            record = await gateway.door("POST", f"/api/conversations/{route}/messages", json=body)
            assert record["status"] == "answered", record

    await asyncio.gather(*map(chat, range(chats)))


async def cpu_ms(process, run, chats, turns):
    before = sum(process.cpu_times()[:2])
    await run(chats, turns)
    return 1000 * (sum(process.cpu_times()[:2]) - before) / (chats * turns)


async def piece_delays_ms(gateway, route):
    path = f"/api/conversations/{route}/messages"
    sent = await gateway.door("POST", path, json={"user": "0", "text": CLOCK})
    return await ages_ms(f"{gateway.url}{path}/{sent['message_id']}/stream", KEY)


async def measure(gateway, bare, converse_bare, options):
    chats, turns, served = options.chats, options.turns, gateway.processes["serve0"]
    through = {route: (served, partial(converse, gateway, route)) for route in AGENTS}
    for route in AGENTS:
        await converse(gateway, route, chats, HISTORY // 2, AT_ONCE)
    pairs = []
    for paced in (True, False):
        pairs += [
            (kind, paced, through[kind], (bare, partial(converse_bare, kind)), turns, MAX_FRAMEWORK)
            for kind in ("pydantic-ai", "langgraph")
        ]
        # CPU is counted in hundredths of a second, and these turns take little.
        many = turns * (2 if paced else 20)
        pairs += [("a tool call", paced, through["tools"], through["model"], many, MAX_TOOL_CALL)]
    rows, met = [], True
    for name, STREAM["paced"], *sides, count, most in pairs:
        for _, run in sides:
            await run(chats, 1)
        rounds = [
            [await cpu_ms(*side, chats, count) for side in sides] for _ in range(options.rounds)
        ]
        ratios = sorted(ours / base for ours, base in rounds)
        ratio, costs = statistics.median(ratios), map(statistics.median, zip(*rounds, strict=True))
        gap, spread = "1 ms" if STREAM["paced"] else "none", f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        rows.append([name, gap, *costs, f"{ratio:.2f}", spread, f"{most}"])
        met &= ratio <= most
    headings = ["", "Gap", "CPU a turn, ms", "Bare or plain", "Ratio", "By round", "Goal"]
    print_table(headings, rows)
    rows = []
    for route in ("model", "pydantic-ai", "langgraph"):
        delays = [ms for _ in range(5) for ms in await piece_delays_ms(gateway, route)]
        rows.append([route, statistics.median(delays), max(delays)])
        met &= statistics.median(delays) <= MAX_PIECE_MS
    print_table(["A piece to its reader, ms", "Median", "Slowest"], rows)
    return met


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--chats", type=int, default=4)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options, app = parser.parse_args(), web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with TestServer(app, host="127.0.0.1") as server:
        os.environ["MODEL_URL"] = url = str(server.make_url("/v1"))
        agents = "".join(
            f"{name} = {{ {keys.replace('URL', url)}, history.recent = {HISTORY} }}\n"
            for name, keys in AGENTS.items()
        )
        routes = "".join(
            f'[routes.{name}]\nagent = "{name}"\nturns_per_hour = 0\nchannel.kind = "api"\n'
            for name in AGENTS
        )
        async with (
            bare_frameworks() as bare,
            deploy(more_routes=f"[agents]\n{agents}{routes}") as gateway,
        ):
            return 0 if await measure(gateway, *bare, options) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
