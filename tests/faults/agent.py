"""The `python` agent, and the tools that it shares with the `model` agent.

A message's words say what its turn does: `act` takes steps, `slow` takes its time, `ask` waits for
a yes (with `operator`, from one), and after the steps `retry` is put back once, `fail` fails and
`stall` never ends. `say` says something first, `offer` has buttons, `remind` makes a schedule, and
`form` asks for one. The words of `_misbehave` come only from faults.
"""

import asyncio
import os
import secrets
import sys
import threading
import time
from pathlib import Path

from pydantic import Field, create_model
from pydantic_core import to_json

import bridge
from tests.faults.journal import (
    AGENTS_EXIT,
    BLOCKS,
    PRESSES,
    RUN,
    interim_of,
    later,
    note,
    reply_to,
    token_in,
    value_of,
)


async def reply(turn):
    if turn.text == "hang":
        await asyncio.Event().wait()
    if not (token := token_in(turn.text)):
        return turn.text
    await begin(turn)
    moods, receipts = turn.text.split(), []
    await _misbehave(token, *moods[1:])
    if "say" in moods:
        await turn.say(interim_of(token))
    if "remind" in moods:
        turn.schedule(later(token, 1), after_seconds=float(moods[-1]))
    if "act" in moods:
        receipts += [await turn.once(step.__name__, step, token) for step in (reserve, pay)]
    elif "slow" in moods:
        await asyncio.sleep(0.3)
    to = "operator" if "operator" in moods else "sender"
    if "ask" in moods and await turn.ask(f"{token} sure", ["yes", "no"], to) == "yes":
        receipts.append(await turn.once("refund", refund, token))
    if "form" in moods:
        filled = await turn.ask(f"{token} form", form=_form(token))
        note("filled", token, values=[filled.word, filled.count])
    if "retry" in moods and not turn.waited_s:
        raise bridge.Retry
    if "fail" in moods:
        raise RuntimeError(token)
    if "stall" in moods:
        note("stalled", token)
        await asyncio.Event().wait()
    # Empty, so that a full disk fails the gateway and not the agent.
    Path("memory", turn.generation).touch()
    # In capitals, since declared state goes with a delete but not with a redaction.
    turn.state["last"] = token.upper()
    note("ended", token)
    said = (to_json(each.content).decode() for each in turn.history if each.role == "user")
    labels = [later(token, by) for by in PRESSES if "offer" in moods]
    buttons = [bridge.Button(label, value=value_of(label)) for label in labels]
    text = reply_to(token, receipts, said)
    return bridge.Reply(text, suggestions=buttons) if buttons else text


def _form(token):
    """Each prompt names the message that it belongs to."""
    word, count = (Field(title=f"{token} {name}") for name in ("word", "count"))
    return create_model("Form", word=(str, word), count=(int, count))


async def _misbehave(token, *words):
    match words:
        case "block", seconds:
            note("blocked", token, seconds=float(seconds))
            BLOCKS.append(float(seconds))
            time.sleep(float(seconds))
        case "hog", until:
            await asyncio.sleep(float(until) - time.time())
        case "hang", "thread":
            await asyncio.to_thread(threading.Event().wait)
        case "hang", "task":
            await asyncio.Event().wait()
        case "exit", "thread":
            await asyncio.to_thread(sys.exit, token)
        case "exit", "task":
            await asyncio.create_task(_misbehave(token, "exit", "here"))
        case "exit", "here":
            sys.exit(token)
        case ("wait",):
            raise bridge.Retry
        case ("kill",):
            note("killed", token)
            os._exit(AGENTS_EXIT)


async def forget(generation):
    Path("memory", generation).unlink(missing_ok=True)


async def begin(turn):
    RUN.get().turn = turn
    note("began", turn.text, generation=turn.generation, kind=turn.kind, value=turn.value)


async def reserve(order: str):
    return await _step("reserve", order)


async def pay(order: str):
    return await _step("pay", order)


async def refund(order: str):
    return await _step("refund", order)


async def _step(name, token):
    """Each run gives a receipt of its own, so a result shows which run it came from."""
    turn, receipt = RUN.get().turn, f"{token}:{name}:{secrets.token_hex(4)}"
    note("step", token, name=name, key=turn.idempotency_key, receipt=receipt)
    await asyncio.sleep(0.3 if "slow" in turn.text else 0.01)
    return receipt
