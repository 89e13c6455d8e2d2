"""Conversations that behave as providers and operators do: they retry until answered."""

import asyncio
import itertools
import random
import time
from collections import Counter, defaultdict

import aiohttp

from tests.faults.journal import PRESSES, token_in, typed_into
from tests.faults.ledger import Message
from tests.faults.overdue import explain
from tests.faults.routes import MODEL, ROUTES, UNRULY, route_named, row_of

HUNG_CHAT, BLOCKED_CHAT = 11, 12
_OPEN = ("accepted", "paused")
_FIRST_CHAT = 5_550_100_000
_EPISODES = {"burst": 60, "ask": 6, "operate": 6, "redeliver": 6, "redact": 4, "link": 2}
_EPISODES |= {"delete": 12, "fail": 4, "stop": 4}
_ACTS = {"press": 5, "wake": 5, "remind": 5, "delete_a_reminder": 5, "ask_an_operator": 5}
_ACTS |= {"fill_in": 5}


class Traffic:
    def __init__(self, cluster, ledger, providers, webhook, *, per_second, patience_s):
        self.cluster, self.ledger, self.patience_s = cluster, ledger, patience_s
        self.providers, self.webhook, self.running = providers, webhook, True
        self.done, self.calm = Counter(), asyncio.Event()
        self.longest_s = defaultdict(float)
        """Of the episodes that ended in time, by route."""
        self.per_second, self._next_at = per_second, None
        self._hung_deadlines = set()
        self._chats, self._turn = itertools.count(_FIRST_CHAT), itertools.count()

    def new_chat(self):
        self.ledger.chats.add(chat := next(self._chats))
        return chat

    async def pace(self):
        self._next_at = (self._next_at or time.monotonic()) + 1 / self.per_second
        await asyncio.sleep(self._next_at - time.monotonic())

    async def call(self, method, path, *, may_be_gone=False, **options):
        """One try. It is never given up, since a frozen process would still act on it later."""
        if webs := self.cluster.webs:
            try:
                via = webs[next(self._turn) % len(webs)]
                answer = await self.cluster.call(method, path, via=via, **options)
            except aiohttp.ClientError:
                return None
            if answer.status < 300:
                return answer
            if answer.status not in (409, 503) and not (may_be_gone and answer.status == 404):
                self.ledger.violate("Apart", "door errors", f"{method} {path}: {answer.json}")
        return None

    async def insist(self, method, path, **options):
        for pause_s in itertools.chain([0.02, 0.05, 0.1, 0.2], itertools.repeat(0.4)):
            if answer := await self.call(method, path, **options):
                return answer.json
            await asyncio.sleep(pause_s)
        return None

    async def converse(self, route, chance):
        episodes = _EPISODES | _ACTS if ROUTES[route].acts else _EPISODES
        while self.running:
            talk = Conversation(self, ROUTES[route], chance)
            for episode in chance.choices(list(episodes), list(episodes.values()), k=12):
                played = getattr(talk, episode)()
                if not await self.see_through(talk, played, from_calm=route == MODEL):
                    return
                if not self.running:
                    break
            await talk.compare_transcript()

    async def ask_once(self, route, *moods):
        """A new chat sends a message for each mood, or a plain one. Returns the first."""
        talk = Conversation(self, route_named(route), random.Random(0))
        hung = any(mood.startswith(("hang", "kill")) for mood in moods)
        await self.see_through(talk, talk.send(moods or [""]), from_calm=hung, hung=hung)
        return talk.first

    async def strand(self, name, deploy):
        """`deploy` takes away this name of the moving route."""
        talk = Conversation(self, ROUTES[UNRULY], random.Random(0))
        await self.see_through(talk, talk.strand(name, deploy))

    async def see_through(self, talk, episode, *, from_calm=False, hung=False):
        """The faults may keep the model down, or cut a hung turn short, for as long as they last.
        The time for those counts from the last fault. Hung turns that have died often are then
        tried one at a time, so their time starts again whenever that line moves."""

        def start(*deadlines):
            for each in deadlines:
                if not each.expired():
                    each.reschedule(asyncio.get_running_loop().time() + self.patience_s)

        async def set_once_calm():
            if from_calm:
                await self.calm.wait()
            if hung:
                self._hung_deadlines.add(deadline)
            start(deadline)

        began = time.time()
        try:
            async with asyncio.timeout(None) as deadline:
                setting = asyncio.create_task(set_once_calm())
                try:
                    await episode
                finally:
                    setting.cancel()
                    self._hung_deadlines.discard(deadline)
            if hung:
                start(*self._hung_deadlines)
        except TimeoutError:
            self.ledger.violate("Nothing lost", "stuck", f"{episode.__name__} in {talk.thread}")
            lines = await talk.explain(began)
            print(
                f"  overdue: {episode.__name__} in {talk.thread}", *lines, sep="\n    ", flush=True
            )
            return False
        self.longest_s[talk.route] = max(self.longest_s[talk.route], time.time() - began)
        return True

    async def retry_held(self, route):
        """A reply with too many unknown outcomes leaves its line and waits for an operator."""
        deliveries = f"/api/conversations/{route}/deliveries"
        while True:
            for part in (await self.insist("GET", deliveries, params={"status": "held"}))["items"]:
                if token := token_in(part["text"]):
                    self.ledger.messages[token].held = True
                await self.call("POST", f"{deliveries}/{part['id']}/retry", may_be_gone=True)
            await asyncio.sleep(1)

    async def make_trouble(self, route):
        """One chat floods an agent that hangs, and the provider never lets another be answered."""
        telegram = self.providers[route]
        telegram.rate_limit(1, chat=BLOCKED_CHAT, times=float("inf"))
        while self.running:
            for chat, text in [(HUNG_CHAT, "hang")] * 5 + [(BLOCKED_CHAT, "hello")]:
                await self.call("POST", f"/hooks/{route}", json=telegram.message(chat, text))
            await asyncio.sleep(0.5)


class Conversation:
    """Each episode ends with the thread quiet, so `history` is what its next turn must see."""

    def __init__(self, traffic, route, chance):
        self._route, self._telegram = route, traffic.providers[row_of(route.name)]
        self._traffic, self._ledger, self._chance = traffic, traffic.ledger, chance
        self._chats, self._numbers = [traffic.new_chat()], itertools.count()
        self.thread = {"thread_id": f"bridge:{route.name}:{self._chats[0]}"}
        self._threads = [self.thread]
        self._history, self._stored, self._listed, self._updates = [], [], [], []

    @property
    def first(self):
        return self._stored[0]

    @property
    def route(self):
        return row_of(self._route.name)

    async def explain(self, since):
        recent = [message for message in self._stored if message.posted_at >= since]
        return await explain(
            self._traffic.cluster, self._route.name, self.thread["thread_id"], recent
        )

    async def send(self, moods):
        await self.wait_for([await self._say(mood) for mood in moods])

    async def strand(self, name, deploy):
        """A person's message waits on a route that goes, ahead of one on a route that stays."""
        going = Conversation(self._traffic, route_named(name), self._chance)
        await self._link({self._chats[0]: self._route.name, going._chats[0]: name})
        # They are one thread now.
        going._numbers, going._history = self._numbers, self._history
        stranded = await going._say("wait")
        await self._wait_until(stranded, lambda: stranded.journal["put back"])
        behind = await self._say()
        await deploy()
        await self.wait_for([behind])
        status = (await self._transcript())[stranded.token]["status"]
        stranded.status = "stranded" if status == "failed" else status

    async def burst(self):
        await self.wait_for(await self._say_several())

    async def ask(self):
        await self._traffic.pace()
        message = await self._say(self._chance.choice(["ask", "act ask"]), "question")
        await self._wait_until(message, lambda: message.replies or message.ended)
        await self._wait_until_put(message)
        if not message.ended:
            if approves := self._chance.random() < 0.8:
                message.approved_at.append(time.time())
            await self._post(self._telegram.message(message.chat, "yes" if approves else "no"))
        await self.wait_for([message])
        self._traffic.done["questions"] += 1

    async def ask_an_operator(self):
        """The operator learns of the question from the webhook alone."""
        await self._traffic.pace()
        message = await self._say("ask operator", "question")
        told = self._ledger.told[(await self._transcript())[message.token]["message_id"]]
        message.told = told
        await _poll(lambda: told or message.ended)
        if told:
            if approves := self._chance.random() < 0.8:
                message.approved_at.append(time.time())
            asked = next(iter(told.values()))["data"]
            answer = {key: asked[key] for key in ("thread_id", "question_id")}
            await self._answer(message, answer | {"answer": "yes" if approves else "no"})
            # A delete would take an event that has not left.
            await _poll(lambda: len(told) > 1)
        await self.wait_for([message])
        self._traffic.done["questions to operators"] += 1

    async def fill_in(self):
        """Field by field. The provider repeats each answer, which must fill no second field."""
        await self._traffic.pace()
        message, updates = await self._say("form", "question"), []
        for place, text in enumerate(typed_into(message.token)):
            await self._wait_until(
                message, lambda place=place: len({*message.replies}) > place or message.ended
            )
            await self._wait_until_put(message)
            if not message.ended:
                updates.append(self._telegram.message(message.chat, text))
                await asyncio.gather(*map(self._post, updates))
        await self.wait_for([message])
        self._updates += updates
        self._traffic.done["forms"] += 1

    async def press(self):
        """Two buttons with a message between them. The provider repeats each press."""
        await self._traffic.pace()
        await self.wait_for([offer := await self._say("offer")])
        if not offer.answers:
            return
        said, buttons = [], dict(zip(PRESSES, offer.buttons, strict=True))
        for place in range(1, max(PRESSES) + 1):
            await self._traffic.pace()
            if place not in buttons:
                said.append(await self._say("slow"))
                continue
            said.append(press := self._new("press", offer.chat))
            offer.presses.append(press)
            update = self._telegram.press(press.chat, buttons[place], label=press.token)
            await asyncio.gather(self._deliver(press, update), self._post(update))
            self._traffic.done["presses"] += 1
        await self.wait_for(said)

    async def wake(self):
        """An application's event, between two messages. It is sent twice, under one id."""
        await self._traffic.pace()
        first, event = await self._say("slow"), self._new("event")
        body = {"address": str(event.chat), "text": event.token, "id": event.token}
        await asyncio.gather(*(self._door("POST", "thread/events", json=body) for _ in range(2)))
        event.acknowledged = True
        await self._traffic.pace()
        await self.wait_for([first, event, await self._say()])
        self._traffic.done["events"] += 1

    async def remind(self):
        if event := await self._schedule(self._chance.random() / 2):
            await self.wait_for([event])
            self._traffic.done["reminders"] += 1

    async def delete_a_reminder(self):
        """The delete comes just before it is due, or as it runs, or just after."""
        if len(self._chats) == 1 and (event := await self._schedule(0.3)):
            event.raced = True
            await asyncio.sleep(self._chance.random() * 0.4)
            await self._door("DELETE", "thread", params=self.thread)
            self._erased(list(self._stored))
            self._ledger.erased_chats.add(self._chats[0])
            self._traffic.done["deletes that race a reminder"] += 1

    async def fail(self):
        await self._traffic.pace()
        await self.wait_for([await self._say("act fail")])
        self._traffic.done["failures"] += 1

    async def stop(self):
        await self._traffic.pace()
        message = await self._say("act stall")
        await self._wait_until(message, lambda: message.journal["stalled"] or message.ended)
        await self._post(self._telegram.message(message.chat, "/stop"))
        await self._wait_until_closed(message)
        await self._read_steps([message])
        self._traffic.done["stops"] += 1

    async def operate(self):
        message = self._new("operator")
        send = {"address": str(message.chat), "text": message.token, "id": message.token}
        await self._door("POST", "thread/messages", json=send)
        message.acknowledged = True
        await self.wait_for([message])
        self._traffic.done["operator sends"] += 1

    async def redeliver(self):
        if self._updates:
            await self._post(self._chance.choice(self._updates))
            self._traffic.done["redeliveries"] += 1

    async def redact(self):
        if turns := [message for message in self._listed if message.kind == "turn"]:
            message = self._chance.choice(turns)
            if record := (records := await self._transcript()).get(message.token):
                # Its presses must go by themselves. Their replies, which repeat them, need not.
                ids = [
                    n for each in message.presses for n in records[each.token]["history_ids"][1:]
                ]
                redaction = {"message_ids": record["history_ids"] + ids, **self.thread}
                await self._door("POST", "thread/redact", json=redaction)
                self._erased([message, *message.presses], deleted=False)
                self._traffic.done["redactions"] += 1

    async def link(self):
        if len(self._chats) == 1:
            self._ledger.erased_chats.discard(self._chats[0])
            self._chats.append(self._traffic.new_chat())
            await self._link(dict.fromkeys(self._chats, self._route.name))
            self._traffic.done["links"] += 1

    async def delete(self):
        """Sometimes with turns in flight, and mostly with a message arriving at the same moment."""
        racer, alone = None, len(self._chats) == 1
        if alone and self._chance.random() < 0.3:
            await self._say_several()
        doomed = list(self._stored)
        async with asyncio.TaskGroup() as group:
            if alone and self._chance.random() < 0.8:
                racer = group.create_task(self._race(self._chance.random() / 100))
            for thread in self._threads:
                await self._door("DELETE", "thread", params=thread)
            self._erased(doomed)
        self._traffic.done["deletes"] += 1
        left = await self.compare_transcript(unsure=racer and racer.result())
        if racer and racer.result().token in left:
            racer.result().sees = [[]]
            await self.wait_for([racer.result()])
        elif racer:
            self._erased([racer.result()])
        if alone and not self._stored:
            self._ledger.erased_chats.add(self._chats[0])

    async def compare_transcript(self, unsure=None):
        found = list(await self._transcript())
        known = [self._ledger.messages[token] for token in found]
        if revived := [message.token for message in known if message.erased_at]:
            self._ledger.violate("Forgotten", "revived", f"{revived} in the transcript")
        elif found != [m.token for m in self._listed if m is not unsure or m in known]:
            self._ledger.violate(
                "Nothing lost", "lost", f"the transcript of {self.thread} is {found}"
            )
        return found

    async def _link(self, routes):
        addresses = [{"route": route, "address": str(chat)} for chat, route in routes.items()]
        person = await self._traffic.insist("POST", "/api/people", json={"addresses": addresses})
        self.thread, self._listed = {"thread_id": person["thread_id"]}, []
        self._threads.append(self.thread)

    async def _transcript(self):
        page = await self._door("GET", "transcript", params=self.thread | {"limit": 200})
        found = [(token_in(record["text"] or record["answer"]), record) for record in page["items"]]
        tokens = [token for token, _ in found if token]
        if len(tokens) != len(set(tokens)):
            self._ledger.violate("Once", "committed twice", f"{tokens} in the transcript")
        return {token: record for token, record in found if token}

    async def _race(self, delay_s):
        history = [message.number for message in self._history]
        await asyncio.sleep(delay_s)
        message = await self._say()
        message.sees = [history, []]
        return message

    async def _say_several(self):
        said, moods = [], self._route.moods
        for _ in range(self._chance.randint(1, 8)):
            await self._traffic.pace()
            [mood] = self._chance.choices(list(moods), list(moods.values()))
            said.append(await self._say(mood))
        return said

    async def _say(self, mood="", kind="turn"):
        return await self._write(self._new(kind), mood)

    async def _write(self, message, mood):
        message.moods = tuple(mood.split())
        await self._deliver(
            message, self._telegram.message(message.chat, f"{message.token} {mood}")
        )
        return message

    async def _deliver(self, message, update):
        self._updates.append(update)
        await self._post(update)
        message.acknowledged = True
        self._ledger.acknowledged += 1

    async def _schedule(self, after_s):
        """Returns the event to come, unless the turn that was to make it has failed."""
        await self._traffic.pace()
        maker = self._new("turn")
        # It may fire before its maker is acknowledged.
        event = self._new("event", maker.chat)
        event.maker = maker
        await self.wait_for([await self._write(maker, f"remind {after_s:.2f}")])
        event.acknowledged = True
        if maker.answers:
            return event
        for kept in (self._history, self._stored, self._listed):
            kept.remove(event)
        return None

    async def _answer(self, message, answer):
        """A try whose response was lost may have been taken, and then the next is refused."""
        door = f"/api/conversations/{self._route.name}/thread/answer"
        while not await self._traffic.call("POST", door, json=answer):
            if (await self._transcript())[message.token]["status"] != "paused":
                return
            await asyncio.sleep(0.1)

    def _new(self, kind, chat=None):
        number, chat = next(self._numbers), chat or self._chance.choice(self._chats)
        token = f"violet{self._chats[0] - _FIRST_CHAT}x{number}z"
        message = Message(token, number, chat, kind, [[each.number for each in self._history]])
        self._ledger.messages[token] = message
        self._ledger.erased_chats.discard(chat)
        self._history += [message] * (kind != "operator")
        self._stored.append(message)
        self._listed.append(message)
        return message

    def _erased(self, messages, deleted=True):
        for message in messages:
            message.erased_at, message.deleted = time.time(), deleted
        for kept in (self._history, self._stored, self._listed):
            kept[:] = [message for message in kept if not message.erased_at]

    async def _post(self, update):
        await self._traffic.insist("POST", f"/hooks/{self._route.name}", json=update)

    async def _door(self, method, name, **options):
        path = f"/api/conversations/{self._route.name}/{name}"
        return await self._traffic.insist(method, path, **options)

    async def wait_for(self, messages):
        for message in messages:
            await self._wait_until(message, lambda message=message: message.ended)
            if not message.answers:
                await self._wait_until_closed(message)
        await self._read_steps(messages)

    async def _wait_until_put(self, message):
        """A typed answer does not count while its question is being sent again."""
        while not message.ended:
            delivery = (await self._transcript())[message.token]["delivery"]
            if not delivery or delivery["status"] == "sent":
                return
            await asyncio.sleep(0.1)

    async def _wait_until_closed(self, message):
        """A failure is noted ahead of its commit, which may never come."""
        while (status := (await self._transcript())[message.token]["status"]) in _OPEN:
            await asyncio.sleep(0.1)
        if status == "answered":
            await self._wait_until(message, lambda: message.answers)
        else:
            message.status = status

    async def _read_steps(self, messages):
        if acted := [message for message in messages if {"act", "ask"} & {*message.moods}]:
            history = await self._door("GET", "thread/history", params=self.thread)
            shown = _steps_in(history["entries"])
            for message in acted:
                message.shown = shown[message.token]

    async def _wait_until(self, message, condition):
        while not condition():
            message.stirred.clear()
            await message.stirred.wait()


async def _poll(condition):
    while not condition():
        await asyncio.sleep(0.05)


def _steps_in(entries):
    """By message, the name and result of each call that follows it in a history."""
    steps, names, token = defaultdict(list), {}, None
    for entry in entries:
        if entry["role"] == "user":
            token = token_in(str(entry["content"])) or token
        for part in entry["content"] if isinstance(entry["content"], list) else ():
            if "arguments" in part:
                names[part["id"]] = part["name"]
            elif "output" in part:
                steps[token].append((names[part["call_id"]], part["output"]))
    return steps
