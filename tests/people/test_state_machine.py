"""Seeded walks through the doors for people, against a plain model of who wrote what.

1. An export has all of its subject's words, and nobody else's.
2. A key changes nothing that it could not reach by route.
3. After a "done" receipt, no spelling of the address finds anything.

Besides, no word is lost that was not asked to go. PEOPLE_SEEDS=200 walks further.
"""

import itertools
import os
import random
import re
from typing import NamedTuple

import pytest

from bridge.admin import records
from bridge.erasure import retention

STEPS = 70
WORD = re.compile(r"word\d+x")
LONDON, MAINE, MOBILE = "+442079460123", "+12079460123", "+447400123456"
SPELLINGS = {
    LONDON: ["020 7946 0123", "+44 20 7946 0123", "(207) 946-0123"],
    MAINE: ["+1 207 946 0123", "(207) 946-0123"],
    MOBILE: ["07400 123456", "0044 7400 123456", MOBILE],
}


class Address(NamedTuple):
    route: str
    address: str

    @property
    def spellings(self):
        return SPELLINGS.get(self.address, [self.address, f" {self.address} "])

    def is_same(self, other):
        return self == other or (self.address == other.address and self.address in SPELLINGS)


ADDRESSES = [
    Address(*each.split(":"))
    for each in (
        *("a:amy", "b:amy", "a:zed", "a:5550009", "tg:5550009"),
        *(f"uk:{LONDON}", f"us:{MAINE}", f"uk:{MOBILE}", f"wa:{MOBILE}"),
    )
]
ROUTES = sorted({each.route for each in ADDRESSES})


async def noting(turn):
    """Keeps each word wherever an agent can. A group's own state is beyond an erasure's reach."""
    turn.state["last"] = turn.text
    if not turn.thread_id.endswith("room"):
        turn.state["all"] = [*turn.state.get("all", []), turn.text]
    return f"re {turn.text}"


class Walk:
    def __init__(self, office, seed):
        self.office, self.random, self.numbers = office, random.Random(seed), itertools.count()
        self.authors, self.threads = {}, {}  # Of every word, and of those that are still held.
        self.people, self.merged = {}, {}  # Each address's person thread, and each absorbed one's.
        self.key, self.routes, self.log = {}, ROUTES, []

    async def run(self):
        plain = {self.write: 10, self.write_in_group: 2, self.leave: 1, self.expire: 1}
        keyed = {self.link: 5, self.unlink: 3, self.export: 5, self.erase: 3, self.delete: 2}
        steps = plain | keyed | {self.tell: 1}
        for _ in range(STEPS):
            [step] = self.random.choices(list(steps), list(steps.values()))
            who = self.pick(ADDRESSES if self.random.random() < 0.5 else self.known())
            self.key, self.routes = {}, ROUTES
            if step in keyed and self.random.random() < 0.4:
                self.routes = sorted({who.route, self.pick(ROUTES)})
                self.key = {"key": await self.office.key(*self.routes)}
            self.log.append(f"{step.__name__} {who.route}:{who.address} {self.key and self.routes}")
            before = await self.beyond_the_key()
            await step(who)
            assert before <= await self.beyond_the_key(), "a key changed what is beyond its routes"
            assert self.threads.keys() <= await self.stored(), "a bystander's word is lost"

    def pick(self, choices):
        return self.random.choice(sorted(choices))

    def known(self):
        """Those who are or were in a person, where most can go wrong."""
        wrote = {self.authors[word] for word, thread in self.threads.items() if "@" in thread}
        return wrote | self.people.keys() or ADDRESSES

    async def stored(self):
        return {row.value.decode() for row in await self.office.rows("contents")}

    async def beyond_the_key(self):
        if not self.key:
            return set()
        beyond = {word for word, who in self.authors.items() if who.route not in self.routes}
        people = (await self.office.ok("GET", "/api/people"))["items"]
        return {text for text in await self.stored() if text.removeprefix("re ") in beyond} | {
            (person["person_id"], each["route"], each["address"])
            for person in people
            for each in person["addresses"]
            if each["route"] not in self.routes
        }

    async def call(self, method, path, **options):
        """None if a limited key is refused."""
        answer = await self.office.call(method, path, **options, **self.key)
        self.log[-1] += f" -> {answer.status}"
        return None if self.key and answer.status == 403 else answer

    def new_word(self, who):
        self.authors[word := f"word{next(self.numbers)}x"] = who
        return word

    async def write(self, who):
        word = self.new_word(who)
        self.threads[word] = (await self.office.write(*who, who.address, word)).thread_id

    async def write_in_group(self, who):
        if who.route in ("a", "b"):
            word = self.new_word(who)
            record = await self.office.write(who.route, "room", who.address, word, group=True)
            self.threads[word] = record.thread_id

    async def tell(self, who):
        body = {"address": who.address, "text": (word := self.new_word(who))}
        door = f"/api/conversations/{who.route}/thread/messages"
        self.threads[word] = (await self.office.ok("POST", door, json=body))["thread_id"]

    async def expire(self, _):
        ids = [row.id for row in await self.office.rows("records")]
        await self.office.store.transact(retention._expire, ids, 2e10)

    async def link(self, who):
        pair = [who, self.pick([each for each in ADDRESSES if each.route in self.routes])]
        body = {"addresses": [each._asdict() for each in pair]}
        if answer := await self.call("POST", "/api/people", json=body):
            assert answer.status == 200, answer.body
            survivor, were = answer.json["thread_id"], {self.people.get(each) for each in pair}
            self.merged |= {k: survivor for k, v in self.merged.items() if v in were}
            self.merged |= dict.fromkeys(were - {None}, survivor)
            self.people |= {k: survivor for k, v in self.people.items() if v in were}
            self.people |= dict.fromkeys(pair, survivor)

    async def unlink(self, who):
        if who in self.people:
            body = {"route": who.route, "address": self.pick(who.spellings)}
            if answer := await self.call("POST", f"{self.door(who)}/unlink", json=body):
                assert answer.status == 200, answer.body
                del self.people[who]

    async def leave(self, who):
        if self.people.pop(who, None):
            await self.office.write(*who, who.address, "/unlink")

    def door(self, who):
        return f"/api/people/{self.people[who].rpartition(':')[2]}"

    def with_their_people(self, addresses):
        people = {self.people[each] for each in addresses if each in self.people}
        return {*addresses, *(each for each, person in self.people.items() if person in people)}

    def subject(self, who):
        same = [each for each in ADDRESSES if who.is_same(each) and each.route in self.routes]
        return self.with_their_people(same)

    async def by_address(self, path, who):
        """The answer and its subject. Strangers who share the spelling write first."""
        typed, subject = self.pick(who.spellings), self.subject(who)
        sharing = [e for e in ADDRESSES if typed in e.spellings and e.route in self.routes]
        strangers = [each for each in sharing if not who.is_same(each)]
        for each in sharing if strangers else ():
            await self.write(each)
        self.log[-1] += f" as {typed!r}"
        answer = await self.call("POST", path, json={"address": typed})
        if answer and any(subject.isdisjoint(self.subject(each)) for each in strangers):
            assert answer.status == 409, "strangers were taken for one"
            [chosen] = [c for c in answer.json["candidates"] if who._asdict() in c["addresses"]]
            answer = await self.call(
                "POST", path, json={"address": typed, "candidate": chosen["id"]}
            )
        else:
            subject = subject.union(*map(self.subject, strangers))
        assert not answer or answer.status in (200, 202), answer.body
        return answer, subject

    async def by_person(self, method, who, rest=""):
        return await self.call(method, self.door(who) + rest), self.with_their_people([who])

    async def export(self, who):
        if who in self.people and self.random.random() < 0.3:
            answer, subject = await self.by_person("GET", who, "/export")
        else:
            answer, subject = await self.by_address("/api/export", who)
        if answer:
            text = answer.body.decode()
            words = set(WORD.findall(text))
            assert {self.authors[each] for each in words} <= subject, "others' words are exported"
            own = {word for word in self.threads if self.authors[word] in subject}
            assert own <= words, "an export lacks its subject's words"
            numbers = SPELLINGS.keys() - {each.address for each in subject}
            assert not [each for each in numbers if each in text], "another's number is exported"

    async def erase(self, who):
        if who in self.people and self.random.random() < 0.3:
            answer, subject = await self.by_person("DELETE", who)
        else:
            answer, subject = await self.by_address("/api/erasures", who)
        if not answer:
            return
        await self.office.receipt(answer.json["id"])
        for person in {self.people.pop(each, None) for each in subject} - {None}:
            self.forget(person)
        self.threads = {k: v for k, v in self.threads.items() if self.authors[k] not in subject}
        for each in subject:
            for typed in each.spellings:
                found = await self.office.lookup(typed, route=each.route)
                held = [found[name] for name in ("threads", "people", "group_messages", "states")]
                assert not any(held), "a spelling finds something after the receipt"
        left = {self.authors[word] for word in WORD.findall(str(await self.stored()))}
        assert left.isdisjoint(subject), "a word is stored after the receipt"

    async def delete(self, who):
        own = {thread for word, thread in self.threads.items() if self.authors[word] == who}
        thread = self.pick(own or [f"bridge:{who.route}:{who.address}"])
        if self.random.random() < 0.5:
            door = f"/api/conversations/{who.route}/thread"
            answer = await self.call("DELETE", door, params={"thread_id": thread})
        else:
            body = {"route": who.route, "thread_id": thread}
            if answer := await self.call("POST", "/api/erasures", json=body):
                await self.office.receipt(answer.json["id"])
        if answer:
            assert answer.status in (200, 202), answer.body
            self.forget(thread)

    def forget(self, thread):
        def whole(name):
            return self.merged.get(name, name)

        self.threads = {k: v for k, v in self.threads.items() if whole(v) != whole(thread)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("PEOPLE_SEEDS", "6"))))
@pytest.mark.slow
async def test_words_stay_with_whoever_wrote_them(
    open_office, phone_routes, telegram, seed, monkeypatch
):
    # No signal says that a provider's message has been answered.
    monkeypatch.setattr(records, "LOOK_AGAIN_S", 0.005)
    desk = {"kind": "python", "target": noting, "state": {"last": "person", "all": "thread"}}
    async with open_office(phone_routes | {"tg": telegram.config()}, desk) as office:
        walk = Walk(office, seed)
        try:
            await walk.run()
        except AssertionError as error:
            error.add_note("\n".join(walk.log))
            raise
