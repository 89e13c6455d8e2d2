"""Shows that a history's everyday calls cost the same at any length, and that the rest is linear.

    python -m benchmarks.history [DATABASE_URL] [--long 100000] [--edit-every 0] [--summaries]

With no URL it uses SQLite in a temporary folder. Exits with 1 if a call costs more than 1.5 times
as much on the long history as on one of 100 messages, or if a message of a full read or a delete
costs more than twice as much as on a history a tenth as long. A turn with a summary is compared at
1,000, 10,000 and 50,000 messages, which all outgrow its budget; `--summaries` measures that alone.
"""

import argparse
import asyncio
import secrets
import sys
import tempfile
import time
from functools import partial
from statistics import mean, median

import bridge
import bridge.testing
from bridge.config.logs import configure_logs
from bridge.history import erasing, hosted
from bridge.history.codec import NewMessage
from bridge.history.handle import Handle
from bridge.history.publishing import Group
from bridge.history.views import ViewRequest, read_views

SHORT = 100
ROUNDS = 60
SUMMARY_TOKENS = 16_000
SUMMARISED = (1_000, 10_000, 50_000)
MAX_RATIO, MAX_LINEAR_RATIO = 1.5, 2
TEXT = "A message of an ordinary length, as people and models write them. " * 2


async def timed(call):
    began = time.perf_counter()
    await call
    return time.perf_counter() - began


def exchange(n):
    return [NewMessage(f"q{n}", "user", TEXT), NewMessage(f"a{n}", "assistant", TEXT)]


async def filled(storage, length, edit_every):
    """A thread whose selected path is the message "first", then the exchanges q0 a0, q1 a1…"""
    chat = bridge.thread(secrets.token_hex(8), storage=storage)
    await chat.append({"id": "first", "role": "user", "content": TEXT})
    await extend(storage, chat.id, length, edit_every)
    return chat


async def extend(storage, thread_id, length, edit_every):
    history = await storage.store.query(lambda tx: Handle(thread_id).existing(tx).id)
    # Many groups to a commit, since one at a time would take minutes.
    for numbers in (range(n, min(n + 500, length // 2)) for n in range(0, length // 2, 500)):
        groups = []
        for n in numbers:
            replaced = f"typo{n}" if edit_every and n % edit_every == 0 else None
            if replaced:
                groups.append(Group(history, [NewMessage(replaced, "user", TEXT)]))
            groups.append(Group(history, exchange(n), beside=replaced))
        await storage.store.transact(hosted.append_groups, groups)


async def everyday_calls(chat, n):
    """One round. It leaves the selected path one exchange longer."""
    question = f"extra{n}"
    yield "append", chat.append({"id": question, "role": "user", "content": TEXT})
    yield "edit", chat.edit(question, content=TEXT)
    yield "select", chat.select(question, limit=20)
    await chat.append({"role": "assistant", "content": TEXT})
    yield "read(limit=20)", chat.read(limit=20)
    yield "read(before=old)", chat.read(before="q21", limit=20)
    yield "model_view(Recent)", chat.model_view(bridge.Recent(20))
    yield "edit of the oldest", chat.edit("first", content=TEXT)
    yield "select of the oldest", chat.select("first", limit=20)


async def door(gateway, method, path, **options):
    answer = await gateway.call(method, path, **options)
    if answer.status != 200:
        raise RuntimeError(f"{method} {path} answered {answer.status}: {answer.body!r}")
    return answer.json


async def door_calls(side, _):
    """One round at the doors. It leaves the selected path one turn longer."""
    gateway, user = side
    thread, wait = {"thread_id": gateway.thread_id(user)}, {"wait_seconds": 60}
    yield "a turn", door(gateway, "POST", "messages", json={"user": user, "text": TEXT} | wait)
    page = await door(gateway, "GET", "thread/history", params=thread | {"limit": 1})
    last = thread | {"message_id": page["entries"][0]["id"]}
    yield "edit", door(gateway, "POST", "thread/edit", json=last | wait | {"text": "Edited"})
    yield "regenerate", door(gateway, "POST", "thread/regenerate", json=thread | wait)
    yield "select", door(gateway, "POST", "thread/select", json=last)
    yield "history?limit=20", door(gateway, "GET", "thread/history", params=thread | {"limit": 20})


async def compare_doors(url, sizes, edit_every):
    """The everyday costs and the linear ones, over HTTP with the built-in echo agent."""
    linear = {"history, a message": [], "delete, a message": []}
    async with bridge.testing.gateway(database_url=url) as gateway:
        users = [secrets.token_hex(8) for _ in sizes]
        for user, size in zip(users, sizes, strict=True):
            await gateway.say(TEXT, user=user)
            await extend(gateway.gateway.storage, gateway.thread_id(user), size, edit_every)
        everyday = await compare_everyday_calls(*((gateway, u) for u in users[::2]), door_calls)
        for user in users[1:]:
            thread, size = {"thread_id": gateway.thread_id(user)}, len(await gateway.history(user))
            calls = (("GET", "thread/history"), ("DELETE", "thread"))
            for costs, call in zip(linear.values(), calls, strict=True):
                costs.append(await timed(door(gateway, *call, params=thread)) / size)
        await gateway.delete(users[0])
    return everyday, linear


async def compare_everyday_calls(short, long, calls=everyday_calls):
    seconds = {}
    for n in range(ROUNDS):
        # In turn, so that a busy spell of the machine falls on both.
        for side, chat in enumerate((short, long)):
            async for name, call in calls(chat, n):
                seconds.setdefault(name, ([], []))[side].append(await timed(call))
    return {name: tuple(map(median, sides)) for name, sides in seconds.items()}


async def compare_linear_calls(tenth, long):
    sizes = [len((await chat.read()).entries) for chat in (tenth, long)]
    costs = {"full read, a message": [], "delete, a message": []}
    for chat, size in zip((tenth, long), sizes, strict=True):
        costs["full read, a message"].append(
            min([await timed(chat.read()) for _ in range(3)]) / size
        )
        costs["delete, a message"].append(await timed(chat.delete()) / size)
    return costs


async def summarise(messages):
    return TEXT


async def reply(_):
    return TEXT


async def summarised_turns(url, edit_every):
    """The mean seconds of a turn at each length, over enough turns to refresh the summary."""
    agent = {"target": reply, "history": {"summary": SUMMARY_TOKENS}}
    agent["summarise"] = f"{__name__}:summarise"
    projection = bridge.Summary(SUMMARY_TOKENS, summarise=summarise)
    async with bridge.testing.gateway(agent, database_url=url) as gateway:
        storage, turns = gateway.gateway.storage, {}
        for size in SUMMARISED:
            chat, user = await filled(storage, size, edit_every), secrets.token_hex(8)
            await gateway.say(TEXT, user=user)
            await extend(storage, gateway.thread_id(user), size, edit_every)
            turns["library", size] = partial(chat.run, reply, TEXT, history=projection)
            turns["gateway", size] = partial(gateway.say, TEXT, user=user)
        # The first turn summarises all that came before it.
        for turn in turns.values():
            await turn()
        seconds = {key: [] for key in turns}
        for _ in range(5 * ROUNDS):
            for key, turn in turns.items():
                seconds[key].append(await timed(turn()))
    return {key: mean(each) for key, each in seconds.items()}


async def report_summaries(url, edit_every):
    seconds, passed = await summarised_turns(url, edit_every), True
    for size in SUMMARISED[1:]:
        sizes = (SUMMARISED[0], size)
        costs = {side: [seconds[side, each] for each in sizes] for side in ("library", "gateway")}
        passed &= report("a turn with a summary:", sizes, costs, MAX_RATIO)
    return passed


def hosted_turns(tx, histories, n):
    """The CPU seconds that the history takes of each of a batch of the gateway's turns."""
    recent = bridge.Recent(20)
    requests = [ViewRequest(history, recent) for history in histories]
    groups = [
        Group(h, [NewMessage(f"{n}.{h}.{role}", role, TEXT) for role in ("user", "assistant")])
        for h in histories
    ]
    began = time.thread_time()
    read_views(tx, requests)
    hosted.revisions(tx, histories)
    hosted.append_groups(tx, groups)
    return (time.thread_time() - began) / len(histories)


async def hosted_turn_cost(storage):
    def open_histories(tx):
        histories = list(tx.new_ids(64))
        hosted.open_histories(tx, [(each, secrets.token_hex(16)) for each in histories])
        return histories

    store = storage.store
    histories = await store.transact(open_histories)
    costs = [await store.transact(hosted_turns, histories, n) for n in range(ROUNDS)]
    for history in histories:
        await store.transact(erasing.close_history, history)
        await erasing.erase_history(storage, history)
    return median(costs[10:])


def report(heading, sizes, costs, most):
    print(f"{heading:24}{sizes[0]:>12,}{sizes[1]:>12,}   ratio")
    for name, (small, large) in costs.items():
        print(f"{name:24}{small * 1e6:>9.1f} µs{large * 1e6:>9.1f} µs{large / small:>8.2f}")
    return all(large <= small * most for small, large in costs.values())


async def main(url, length, edit_every):
    async with bridge.open_storage(url) as storage:
        print(
            f"A hosted turn, in batches of 64: {await hosted_turn_cost(storage) * 1e6:.0f} µs CPU"
        )
        sizes = (SHORT, length // 10, length)
        short, tenth, long = [await filled(storage, size, edit_every) for size in sizes]
        everyday = await compare_everyday_calls(short, long)
        linear = await compare_linear_calls(tenth, long)
        await short.delete()
    sides = {"library": (everyday, linear), "doors": await compare_doors(url, sizes, edit_every)}
    passed = await report_summaries(url, edit_every)
    for side, (everyday, linear) in sides.items():
        passed &= report(f"{side}; messages:", sizes[::2], everyday, MAX_RATIO)
        passed &= report(f"{side}; messages:", sizes[1:], linear, MAX_LINEAR_RATIO)
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("url", nargs="?")
    parser.add_argument("--long", type=int, default=100_000, help="messages in the long history")
    parser.add_argument("--edit-every", type=int, default=0, help="fork every so many exchanges")
    parser.add_argument("--summaries", action="store_true", help="only turns with a summary")
    options = parser.parse_args()
    configure_logs("warning")
    with tempfile.TemporaryDirectory() as folder:
        url = options.url or f"sqlite:///{folder}/history.db"
        if options.summaries:
            sys.exit(not asyncio.run(report_summaries(url, options.edit_every)))
        sys.exit(not asyncio.run(main(url, options.long, options.edit_every)))
