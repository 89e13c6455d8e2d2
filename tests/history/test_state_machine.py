import asyncio
import itertools
import random
from contextlib import AsyncExitStack
from dataclasses import astuple, replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import bridge
from bridge.history.handle import Handle
from bridge.history.views import ViewRequest, read_views
from tests.history.model import ModelThread, Refusal, require
from tests.history.talk import remove

PICK = st.integers(0, 999)
MAYBE = st.none() | PICK
OWNERS = st.sampled_from([None, None, None, "job"])
TEXTS = st.sampled_from(["", "x"])
ROLES = st.sampled_from(["user"] * 6 + ["assistant"] * 4 + ["system"])


def comparable(outcome):
    match outcome:
        case bridge.Receipt():
            return (*astuple(outcome)[:4], outcome.replayed)
        case bridge.Snapshot():
            entries = [replace(entry, timestamp=None) for entry in outcome.entries]
            return outcome.head, entries, outcome.cursor
    return None


class Histories(RuleBasedStateMachine):
    def __init__(self, run, storage, thread_id):
        super().__init__()
        self.run, self.storage = run, storage
        self.chat, self.model = bridge.thread(thread_id, storage=storage), ModelThread()
        self.fresh = (f"m{n}" for n in itertools.count())
        self.revisions = {}

    def seen_by(self, owner):
        return bridge.thread(self.chat.id, storage=self.storage, owner=owner)

    def name(self, pick, where=lambda node: True):
        """Mostly a message for which the call makes sense, sometimes any other or none at all."""
        if pick is None:
            return None
        names = [node.id for node in self.model.nodes.values() if where(node)]
        if not names or pick % 8 == 7:
            names = [*self.model.nodes, "unknown"]
        return names[pick // 8 % len(names)]

    def agree(self, call, modelled, *arguments):
        try:
            require(not self.model.deleted, "deleted")
            expected = modelled(*arguments)
        except Refusal as refusal:
            expected = str(refusal)
        try:
            actual = comparable(self.run(call))
        except bridge.ThreadError as error:
            actual = error.code
        assert actual == expected

    def append_group(self, group, after, owner):
        call = self.seen_by(owner).append(group, after=after)
        self.agree(call, self.model.append, group, after, owner)

    @rule(roles=st.lists(ROLES, min_size=1, max_size=3), text=TEXTS, after=MAYBE, owner=OWNERS)
    def append(self, roles, text, after, owner):
        group = [{"id": next(self.fresh), "role": role, "content": text} for role in roles]
        parent = self.name(after, lambda node: node.group[-1] == node.id)
        self.append_group(group, bridge.ROOT if after == 1 else parent, owner)

    @rule()
    def ask_and_answer(self):
        for role in ("user", "assistant"):
            self.append_group([{"id": next(self.fresh), "role": role, "content": "x"}], None, None)

    @precondition(lambda self: self.model.nodes)
    @rule(
        pick=PICK, text=TEXTS, after=MAYBE, shape=st.sampled_from([(None, 1), (1, 1), (None, -1)])
    )
    def append_again(self, pick, text, after, shape):
        nodes = list(self.model.nodes.values())
        names = nodes[pick % len(nodes)].group[: shape[0] : shape[1]]
        group = [{"id": n, "role": self.model.nodes[n].role, "content": text} for n in names]
        self.append_group(group, self.name(after), None)

    @rule(pick=PICK, text=TEXTS, again=st.sampled_from([False, False, True]))
    def edit(self, pick, text, again):
        name, new = self.name(pick, lambda n: n.role == "user" and len(n.group) == 1), None
        if again:
            new = self.name(pick, lambda node: node.edit_of == name)
        new = next(self.fresh) if new in (None, "unknown") else new
        self.agree(self.chat.edit(name, content=text, id=new), self.model.edit, name, new, text)

    @rule(picks=st.lists(PICK, min_size=1, max_size=3))
    def select(self, picks):
        for pick in picks:
            path = self.model.path(self.model.heads[None])
            forks = [node.parent for node in path]
            name = self.name(pick, lambda n: n.parent in forks and n not in path)  # noqa: B023
            self.agree(self.chat.select(name), self.model.select, name)

    @rule(seed=PICK)
    def wander(self, seed):
        """Remembered continuations show only after many moves between branches."""
        chance = random.Random(seed)
        for _ in range(4):
            self.ask_and_answer()
            self.edit(chance.randrange(1000), "x", again=False)
            self.select([chance.randrange(1000), chance.randrange(1000)])

    @rule(picks=st.lists(PICK, min_size=1, max_size=2), redact=st.booleans())
    def erase(self, picks, redact):
        names = [self.name(pick) for pick in picks]
        if redact:
            self.agree(self.chat.redact(names), self.model.hide, names, "redacted")
        else:
            self.agree(
                remove(self.storage, names[0], self.chat.id),
                lambda: self.model.hide(self.model.node(names[0]).group, "removed"),
            )

    @rule(head=MAYBE, release=st.booleans())
    def own(self, head, release):
        if release and not self.model.deleted:
            self.agree(self.chat.owners.release("job"), self.model.release, "job")
        else:
            name = self.name(head)
            self.agree(
                self.chat.owners.register("job", head=name), self.model.register, "job", name
            )

    @precondition(lambda self: len(self.model.nodes) > 60 and not self.model.deleted)
    @rule()
    def delete(self):
        self.agree(self.chat.delete(), self.model.delete)

    @rule(at=MAYBE, before=MAYBE, limit=st.none() | st.integers(1, 6), owner=OWNERS)
    def read(self, at, before, limit, owner):
        at, before = self.name(at), self.name(before)
        call = self.seen_by(owner).read(at=at, before=before, limit=limit)
        self.agree(call, self.model.read, at, before, limit, owner)

    @invariant()
    def the_selected_path_and_the_revision_agree(self):
        self.agree(self.chat.read(), self.model.read, None, None, None, None)
        if not self.model.deleted:
            revision = self.run(self.chat.revision())
            assert self.revisions.setdefault(self.model.changes, revision) == revision
            assert len(set(self.revisions.values())) == len(self.revisions)

    @precondition(lambda self: self.model.nodes and not self.model.deleted)
    @invariant()
    def the_gateway_gets_the_recent_exchanges(self):
        caps = (1, 3, 4, 50)

        async def views():
            def read(tx):
                history = Handle(self.chat.id).existing(tx).id
                requests = [ViewRequest(history, bridge.Recent(cap)) for cap in caps]
                return read_views(tx, requests)

            return await self.storage.store.query(read)

        seen = [[message.id for message in view.messages] for view in self.run(views())]
        assert seen == [self.model.recent(cap) for cap in caps]


@pytest.mark.slow
def test_random_operations_agree_with_a_plain_model(database_url, clock):
    thread_ids, stack = map(str, itertools.count()), AsyncExitStack()
    with asyncio.Runner() as runner:
        opening = bridge.open_storage(database_url, clock=clock)
        storage = runner.run(stack.enter_async_context(opening))
        try:
            run_state_machine_as_test(
                lambda: Histories(runner.run, storage, next(thread_ids)),
                settings=settings(max_examples=25, stateful_step_count=40),
            )
        finally:
            runner.run(stack.aclose())
