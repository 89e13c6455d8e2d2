"""What a form costs, on an idle gateway with SQLite.

python -m benchmarks.forms
"""

import asyncio
import statistics
import time
from collections import defaultdict
from typing import Literal

from pydantic import create_model

import bridge.testing
from benchmarks.deployment import print_table
from tests.gateway.driving import hook
from tests.support.slack import FakeSlack

CHOICES = Literal[tuple(f"Choice {n}" for n in range(100))]


async def measure(fields):
    model = create_model("Sheet", **{f"f{n}": (CHOICES, ...) for n in range(fields)})
    times = defaultdict(list)

    async def agent(turn):
        await turn.ask("Please fill this in.", form=model)
        return "Thanks"

    async def timed(name, call):
        began = time.perf_counter()
        await call
        times[name].append(1000 * (time.perf_counter() - began))

    async with bridge.testing.gateway(agent) as chat:
        for _ in range(5):
            await timed("A message to its form", chat.say("go"))
            values = dict.fromkeys(model.model_fields, "Choice 7")
            await timed("A submit to its answer", chat.submit(values))
        for text in ("go", "ok"):
            await chat.say(text)
        for _ in range(fields):
            await timed("A typed field to the next", chat.say("choice 7"))
    async with (
        FakeSlack() as slack,
        bridge.testing.gateway(agent, route={"channel": slack.config()}) as chat,
    ):
        await hook(chat, slack, slack.message("U7", "go"))
        await slack.wait_for_texts("U7", 1)
        for _ in range(3):
            await timed("A click to its modal", hook(chat, slack, slack.press_form("U7")))
    return {name: statistics.median(each) for name, each in times.items()}


async def main():
    small, large = await measure(3), await measure(30)
    rows = [[name, small[name], large[name]] for name in small]
    print_table(["", "3 fields, ms", "30 fields, ms"], rows)


if __name__ == "__main__":
    asyncio.run(main())
