"""An agent that makes the schedules which its messages spell out."""

import asyncio
import json

from tests.gateway.driving import transcript, travel, until


class Planner:
    def __init__(self):
        self.turns, self.gate = [], asyncio.Event()

    async def reply(self, turn):
        self.turns.append(turn)
        verb, _, rest = turn.text.partition(" ")
        if verb == "plan":
            return turn.schedule(**json.loads(rest))
        if verb == "cancel":
            await self.gate.wait()
            return str(turn.unschedule(rest))
        if verb == "list":
            return json.dumps([each.text for each in turn.schedules])
        if verb == "ask":
            return await turn.ask("Sure?")
        if verb == "slow":
            await self.gate.wait()
        if verb == "fail":
            raise RuntimeError
        return f"{turn.kind} {turn.text}"

    @property
    def events(self):
        return [turn.text for turn in self.turns if turn.kind == "event"]


def plan(text="ring", **when):
    return f"plan {json.dumps({'text': text, **when})}"


async def after(chat, seconds):
    """Set the store's clock this far ahead, and run what is due by then."""
    travel(chat, seconds)
    await chat.gateway.waking.wake()


async def events_of(chat, count=1, user="user"):
    """A thread's event records, once so many have ended."""

    async def look():
        found = [each for each in await transcript(chat, user) if each["kind"] == "event"]
        return sum(bool(each["closed_at"]) for each in found) >= count and found

    return await until(look)


async def send_event(chat, text, address="user", **fields):
    return await chat.call(
        "POST", "thread/events", json={"address": address, "text": text, **fields}
    )
