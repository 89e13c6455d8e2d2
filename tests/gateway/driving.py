"""Short ways to call a test gateway's doors, and an agent that a test can hold still."""

import asyncio
import time

from bridge.values.outages import FAILURES_TO_BE_DOWN
from tests.support.scripting import eventually

THREAD = {"thread_id": "bridge:test:user"}


class Gated:
    """Echoes, once `gate` is set if the text has "slow" in it."""

    def __init__(self):
        self.gate, self.turns, self.interrupted = asyncio.Event(), [], []

    async def reply(self, turn):
        self.turns.append(turn)
        try:
            if "slow" in turn.text:
                await self.gate.wait()
        except asyncio.CancelledError:
            self.interrupted.append(turn.text)
            raise
        return f"re {turn.text}"

    @property
    def heard(self):
        return [turn.text for turn in self.turns]

    async def running(self, runs=1):
        await eventually(lambda: len(self.turns) >= runs)


async def until(look):
    """The first true result of an async `look`."""
    async with asyncio.timeout(30):
        while not (found := await look()):
            await asyncio.sleep(0.01)
    return found


def thread(user):
    return {"thread_id": f"bridge:test:{user}"}


def problem(answer):
    return answer.status, answer.json.get("code")


async def post(chat, text, user="user", **fields):
    return await chat.call("POST", "messages", json={"user": user, "text": text, **fields})


async def ended(chat, sent):
    """The record of a message that a door has taken, once it has ended or paused."""
    path = f"messages/{sent.json['message_id']}"
    return (await chat.call("GET", path, params={"wait_seconds": 30})).json


async def hook(chat, provider, *payloads, status=200):
    for payload in payloads:
        body, headers = provider.request(payload)
        answer = await chat.call("POST", f"/hooks/{chat.route}", data=body, headers=headers)
        assert answer.status == status, answer.body


async def transcript(chat, user="user"):
    return (await chat.call("GET", "transcript", params=thread(user))).json["items"]


async def statuses(chat, user="user"):
    return [record["status"] for record in await transcript(chat, user)]


async def settled(chat, user="user"):
    """The transcript, once none of its messages is waiting or running."""

    async def look():
        records = await transcript(chat, user)
        return all(record["status"] != "accepted" for record in records) and records

    return await until(look)


async def remembered(chat, user="user"):
    return [entry.content for entry in await chat.history(str(user))]


async def deliveries(chat, status, count=1):
    async def look():
        items = (await chat.call("GET", "deliveries", params={"status": status})).json["items"]
        return len(items) >= count and items

    return await until(look)


async def deferred(chat):
    """The newest part that has been tried and waits to be tried again."""

    async def look():
        return [part for part in await deliveries(chat, "pending") if part["reason"]]

    return (await until(look))[0]


async def unanswered_in_an_outage(chat, telegram, text):
    """Chats write until the provider counts as down. Each reply arrives, but its send gets no
    answer. Gives the last chat, whose reply is then pending."""
    telegram.drop(times=1000)
    for number in range(1, FAILURES_TO_BE_DOWN + 1):
        await hook(chat, telegram, telegram.message(number, text))
        await telegram.wait_for_texts(number, 1)
    await deliveries(chat, "pending", FAILURES_TO_BE_DOWN)
    return FAILURES_TO_BE_DOWN


async def operate(chat, door, user="user", **fields):
    method = "PUT" if door == "mode" else "POST"
    return await chat.call(method, f"thread/{door}", json=thread(user) | fields)


async def delete(chat, user="user"):
    return await chat.call("DELETE", "thread", params=thread(user))


def found_in(folder, *markers):
    return [
        (path.name, marker)
        for path in folder.rglob("*")
        for marker in markers
        if path.is_file() and marker.encode() in path.read_bytes()
    ]


async def record(chat, message_id, **options):
    return (await chat.call("GET", f"messages/{message_id}", **options)).json


async def put_back(chat, sent):
    """The record of a message that a door has taken, once it waits to be tried again."""

    async def look():
        found = await record(chat, sent.json["message_id"])
        return found["retry_at"] and found

    return await until(look)


async def retried(chat, failed, user="user"):
    """A failed record, after an operator has had it run again."""
    sent = await operate(chat, "retry", user, message_id=failed["message_id"])
    assert sent.status == 202, sent.body
    return await ended(chat, sent)


async def asked(chat, text, user="user", **fields):
    """`say`, as JSON, and without raising what the agent raised."""
    return await ended(chat, await post(chat, text, user, **fields))


async def key_with(chat, *grants, **fields):
    return (await chat.call("POST", "/api/keys", json={"grants": grants, **fields})).json["key"]


def travel(chat, seconds):
    store = chat.gateway.store
    store.clock = store.engine._clock = lambda: time.time() + seconds
