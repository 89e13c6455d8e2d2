"""An agent with a memory of its own, which notes its runs and has a trap named for each text."""

import asyncio
import json
import os
from pathlib import Path

from tests.forms.bookings import book
from tests.processes import traps
from tests.processes.misbehaviour import MISBEHAVIOUR


def note(event, text):
    with Path("runs").open("a") as runs:
        runs.write(json.dumps([os.getpid(), event, text]) + "\n")


async def reply(turn):
    note("began", turn.text)
    if turn.text == "poison":
        # Long enough for its neighbours to be running too.
        await asyncio.sleep(0.2)
        traps.die()
    if misbehave := MISBEHAVIOUR.get(turn.text):
        await misbehave()
    if turn.text == "raise" or turn.text.startswith("raise "):
        raise RuntimeError(f"{turn.text} in {turn.thread_id}")
    if turn.text == "approve":
        return await turn.ask("Refund?", ["yes", "no"], to="operator")
    if turn.text == "book":
        booked = await book(turn)
        await traps.reach("booked")
        return booked
    if turn.text == "remind":
        await turn.say("One moment.")
        turn.schedule("ring", after_seconds=0.2)
    if turn.text == "stream":
        turn.stream("Half a")
    try:
        await asyncio.sleep(0.4 if turn.text.startswith("slow") else 0)
        await traps.reach(f"says {turn.text}")
    except asyncio.CancelledError:
        note("cancelled", turn.text)
        raise
    if turn.text == "refund":
        return await turn.ask("Refund 40?", ["yes", "no"], to="operator")
    said = await turn.ask("Sure?", ["yes", "no"]) if turn.text == "ask" else turn.text
    Path("memory", turn.generation).write_text(turn.text)
    turn.state["last"] = turn.text
    note("ended", turn.text)
    return f"{said} after {sum(message.role == 'user' for message in turn.history)}"


async def forget(generation):
    Path("memory", generation).unlink(missing_ok=True)
