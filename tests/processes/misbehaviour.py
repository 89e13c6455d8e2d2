"""What the test agent does on certain texts, and a graph that parses its text as a command."""

import argparse
import asyncio
import re
import socket
import threading
import time
from contextlib import suppress


async def sleep():
    time.sleep(3600)


async def match():
    re.match(r"(a+)+$", "a" * 64 + "!")


async def sleep_in_a_task():
    await asyncio.create_task(sleep())


async def sleep_whatever_is_raised():
    while True:
        with suppress(BaseException):
            await sleep()


async def sleep_again_and_again():
    while True:
        time.sleep(0.5)
        await asyncio.sleep(0)


async def raising(error):
    raise error


async def exit_in_a_task():
    await asyncio.create_task(raising(SystemExit(2)))


async def interrupt_in_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(raising(KeyboardInterrupt()))


async def exit_in_a_callback():
    asyncio.get_running_loop().call_soon(argparse.ArgumentParser().exit)


async def cancel_every_task():
    threading.Thread(target=time.sleep, args=[3600], daemon=False).start()
    for task in asyncio.all_tasks():
        task.cancel()


async def look_up():
    seen, real = [], socket.getaddrinfo
    socket.getaddrinfo = lambda *_, **__: seen.append(threading.current_thread().name)
    try:
        await asyncio.get_running_loop().getaddrinfo("localhost", 80)
    finally:
        socket.getaddrinfo = real
    assert seen == ["desk"]


MISBEHAVIOUR = {
    each.__name__: each
    for each in (
        sleep,
        match,
        sleep_in_a_task,
        sleep_whatever_is_raised,
        sleep_again_and_again,
        exit_in_a_task,
        interrupt_in_a_group,
        exit_in_a_callback,
        cancel_every_task,
        look_up,
    )
}


def graph():
    from langgraph.graph import START, MessagesState, StateGraph

    def parse(state):
        argparse.ArgumentParser().parse_args(state["messages"][-1].text.split()[1:])
        return {"messages": [("assistant", "parsed")]}

    async def beside(state):
        return {}

    builder = StateGraph(MessagesState).add_node(parse).add_node(beside)
    return builder.add_edge(START, "parse").add_edge(START, "beside").compile()
