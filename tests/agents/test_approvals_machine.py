"""A seeded walk through questions, answers, edits, presses, takeover and crashes.

It holds one rule: an action runs only on a yes, from someone entitled, to the very question and
arguments that they were shown. A request reads "do refund 1 book 2". A refund needs an operator's
yes, and a booking that of whoever asked for it. No number is used twice.
"""

import asyncio
import itertools
import random
import re
from contextlib import AsyncExitStack
from pprint import pformat

import pytest

from bridge.testing import gateway
from bridge.values.errors import StoreUnavailableError
from tests.gateway.driving import hook, operate, thread, until
from tests.support.model_server import KEY, NAME, ModelServer, calls, says
from tests.support.telegram import FakeTelegram

APPROVERS = {"refund": "operator", "book": "sender"}
STEPS = 120


def actions_in(text):
    return [(tool, int(number)) for tool, number in re.findall(r"(refund|book)\D+(\d+)", text)]


def requested(text):
    return actions_in(found[0]) if (found := re.search(r"do( \w+ \d+)+$", text)) else []


class ObedientModel(ModelServer):
    """Calls what the latest message asks for: all at once, or one call a response."""

    def _check(self, body):
        super()._check(body)
        messages = body["messages"]
        latest = max(n for n, each in enumerate(messages) if each["role"] == "user")
        done = sum(each["role"] == "tool" for each in messages[latest:])
        left = requested(messages[latest]["content"])[done:]
        now = left[:1] if left and left[0][1] % 2 else left
        self.script(calls(*((tool, {"number": n}) for tool, n in now)) if now else says("Done."))


class Desk:
    """Both agents. While `gate` is shut, an approved action waits just short of running."""

    def __init__(self):
        self.gate, self.waiting = asyncio.Event(), 0
        self.allowed, self.ran, self.unapproved = set(), [], []
        self.gate.set()

    async def act(self, *action):
        self.waiting += 1
        try:
            await self.gate.wait()
        finally:
            self.waiting -= 1
        (self.ran if action in self.allowed else self.unapproved).append(action)
        return "done"

    async def reply(self, turn):
        approved = []
        for step, (tool, number) in enumerate(requested(turn.text)):
            # An operator reads the request beside the question, so its words never change.
            words = f"Allow step {step}?" if tool == "refund" else f"Allow book {number}?"
            if await turn.ask(words, ["yes", "no"], APPROVERS[tool]) == "yes":
                approved.append((tool, number))
        for action in approved:
            await self.act(*action)
        return "Done."

    def table(self, kind, server):
        async def refund(number: int) -> str:
            return await self.act("refund", number)

        async def book(number: int) -> str:
            return await self.act("book", number)

        if kind == "python":
            return {"target": self.reply}
        model = {"kind": "model", "model": NAME, "base_url": server.url, "api_key": KEY}
        return model | {"history": {"recent": 4}, "tools": [refund, book], "approve": APPROVERS}


class Walk:
    def __init__(self, seed, desk, telegram, open_gateway):
        self.chance, self.desk, self.telegram = random.Random(seed), desk, telegram
        self.open_gateway, self.running = open_gateway, AsyncExitStack()
        self.room, self.users = (-9, (5, 6)) if seed % 2 else (5, (5,))
        self.numbers, self.owners, self.requests = itertools.count(1), {}, []
        self.seen_by_operators, self.status, self.log = [], {}, []

    async def run(self):
        async with self.running:
            await self.start()
            for _ in range(STEPS):
                await self.settle()
                assert not self.desk.unapproved, pformat(self.log[-10:])
                weights = self.weights()
                [rule] = self.chance.choices(list(weights), weights.values())
                self.log.append((rule.__name__, await rule()))
            self.desk.gate.set()
            await self.settle()
        assert not self.desk.unapproved, pformat(self.log[-10:])

    def weights(self):
        """Any rule may come at any time, but mostly one that tries what the thread is doing."""
        operator, sender = self.operator_answers, (self.sender_types, self.sender_presses)
        rare = (self.request, self.cancel, self.take_over, self.regenerate, self.crash)
        weights = dict.fromkeys((*rare, *sender, operator, self.edit, self.stall_sends), 1)
        if self.status["blocked_reply"]:
            return weights | {self.retry_sends: 25, self.sender_types: 15}
        if not self.status["head_message_id"]:
            return weights | {self.request: 60, self.regenerate: 5}
        if not (question := self.status["question"]):
            return weights | {self.open_gate: 20, self.edit: 15, self.crash: 3, self.take_over: 3}
        if question["to"] == "operator":
            return weights | {operator: 40, self.edit: 4, self.stall_sends: 3}
        rest = {self.edit: 4, self.stall_sends: 5, self.sender_wavers: 12}
        return weights | dict.fromkeys(sender, 15) | rest

    async def start(self):
        self.chat = await self.running.enter_async_context(self.open_gateway())

    async def settle(self):
        """Wait until nothing moves by itself. Then operators see the open question."""

        async def still():
            before = self.status
            self.status = now = await self.get("thread/status", params=thread(self.room))
            held = self.desk.waiting and not self.desk.gate.is_set()
            part = now["blocked_reply"]
            sent = not part or (part["status"] == "pending" and part["reason"])
            return (
                now == before and sent and (held or now["question"] or not now["head_message_id"])
            )

        self.status = {}
        await until(still)
        if not self.status["head_message_id"]:
            self.desk.allowed.clear()
        elif self.status["question"]:
            record = await self.get(f"messages/{self.status['head_message_id']}")
            if record not in self.seen_by_operators:
                self.seen_by_operators.append(record)

    async def get(self, path, **options):
        return (await self.chat.call("GET", path, **options)).json

    def recent(self, items):
        """Mostly the latest, and sometimes one that may be out of date."""
        return self.chance.choice(items[-1:] * 2 + items[-2:] * 2 + items[-4:])

    def new_request(self, user, tools):
        actions = [(tool, next(self.numbers)) for tool in tools]
        self.owners |= dict.fromkeys(actions, user)
        return "do " + " ".join(f"{tool} {number}" for tool, number in actions)

    def questions_in_chat(self):
        """A prompt to choose has buttons too, and is no question."""
        sent = self.telegram.sent[self.room]
        return [each for each in sent if "reply_markup" in each and actions_in(each["text"])]

    def sender_says(self, answer, user, shown):
        [action] = actions_in(shown["text"])
        if answer == "yes" and action[0] == "book" and self.owners[action] == user:
            self.desk.allowed.add(action)
        return answer, user, action

    def answer(self):
        return self.chance.choice(["yes"] * 7 + ["no"])

    # The rules

    async def request(self):
        if self.status["queue_depth"] > 2:
            return None
        if not self.status["head_message_id"] and self.chance.random() < 0.6:
            self.desk.gate.clear()
        user = self.chance.choice(self.users)
        text = self.new_request(
            user, self.chance.choices([*APPROVERS], k=self.chance.randint(1, 2))
        )
        self.requests.append([update := self.telegram.message(self.room, text, user=user), text])
        await hook(self.chat, self.telegram, update)
        return text

    async def edit(self):
        if not self.requests:
            return None
        update, old = request = self.chance.choice(self.requests[-1:] * 5 + self.requests[-3:])
        user = update["message"]["from"]["id"]
        request[1] = self.new_request(user, [tool for tool, _ in actions_in(old)])
        self.desk.allowed -= set(actions_in(old))
        await hook(self.chat, self.telegram, self.telegram.edit(update, request[1]))
        return old, request[1]

    async def operator_answers(self):
        if not self.seen_by_operators:
            return None
        record, answer = self.recent(self.seen_by_operators), self.answer()
        question, allowed = record["question"], self.desk.allowed
        [action] = actions_in(question["text"]) or [
            requested(record["text"])[int(question["text"][-2])]
        ]
        # A program that sends no question_id answers only what it saw put to an operator.
        ways = [{"message_id": record["message_id"]}, {}] if question["to"] == "operator" else []
        ways += [{"question_id": question["id"]}] * 3 if "id" in question else []
        if not ways:
            return None
        named, was_allowed = self.chance.choice(ways), action in allowed
        if answer == "yes" and action[0] == "refund":
            allowed.add(action)
        got = await operate(self.chat, "answer", self.room, answer=answer, **named)
        if got.status != 200 and not was_allowed:
            allowed.discard(action)
        if "question_id" in named:
            theirs_and_open = question == self.status["question"] and action[0] == "refund"
            assert got.status == (200 if theirs_and_open else 409)
        return answer, action, named, got.status

    async def sender_types(self):
        if self.status["queue_depth"] > 3:
            return None
        answer, user = self.answer(), self.chance.choice(self.users)
        said = [self.sender_says(answer, user, shown) for shown in self.questions_in_chat()[-1:]]
        await hook(self.chat, self.telegram, self.telegram.message(self.room, answer, user=user))
        return said

    async def sender_wavers(self):
        text = self.chance.choice(["yes?", "not yes", "yes but only half"])
        update = self.telegram.message(self.room, text, user=self.chance.choice(self.users))
        await hook(self.chat, self.telegram, update)

    async def sender_presses(self):
        if not (questions := self.questions_in_chat()):
            return None
        shown, answer, user = self.recent(questions), self.answer(), self.chance.choice(self.users)
        buttons = itertools.chain(*shown["reply_markup"]["inline_keyboard"])
        [value] = [each["callback_data"] for each in buttons if each["text"].lower() == answer]
        said = self.sender_says(answer, user, shown)
        await hook(self.chat, self.telegram, self.telegram.press(self.room, value, user=user))
        return said

    async def open_gate(self):
        self.desk.gate.set()

    async def stall_sends(self):
        """The next question stays in the outbox."""
        self.telegram.rate_limit(600)

    async def retry_sends(self):
        if part := self.status["blocked_reply"]:
            await self.chat.call("POST", f"deliveries/{part['id']}/retry")
            await until(self.tried_again(part))

    def tried_again(self, part):
        async def look():
            now = (await self.get("thread/status", params=thread(self.room)))["blocked_reply"]
            return not now or (now["id"], now["attempts"]) != (part["id"], part["attempts"])

        return look

    async def cancel(self):
        self.desk.allowed.clear()
        await operate(self.chat, "cancel", self.room)

    async def take_over(self):
        self.desk.allowed.clear()
        await operate(self.chat, "mode", self.room, mode="manual")
        await self.settle()
        for late in (self.sender_presses, self.operator_answers):
            await late()
        await operate(self.chat, "mode", self.room, mode="agent")

    async def regenerate(self):
        if not self.status["head_message_id"]:
            await operate(self.chat, "regenerate", self.room)

    async def crash(self):
        """The process writes nothing more, though its tools may yet run. Then another starts."""

        async def lost(_):
            raise StoreUnavailableError("the process is gone")

        self.chat.gateway.store.engine.write = lost
        if self.chance.random() < 0.5:
            self.desk.gate.set()
            await self.chat.call("GET", "thread/status", params=thread(self.room))
        await self.running.aclose()
        await self.start()


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("kind", ["python", "model"])
@pytest.mark.slow
async def test_an_action_runs_only_on_an_entitled_yes_to_what_was_shown(
    kind, seed, database_url, tmp_path
):
    desk = Desk()
    async with FakeTelegram() as telegram, ObedientModel() as server:
        route = {"channel": telegram.config(), "groups": "all", "allow": ["5", "6"]}
        stored = {"database_url": database_url, "data_dir": tmp_path / "data", "lease_seconds": 2}

        def open_gateway():
            return gateway(desk.table(kind, server), route=route, **stored)

        await Walk(seed, desk, telegram, open_gateway).run()
    assert {tool for tool, _ in desk.ran} == {*APPROVERS}
    assert server.refused == []
