"""What a participant edits or deletes leaves the agent's own memory too, linked or not."""

from collections import defaultdict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.slack import FakeSlack


def with_a_hook(importable):
    memories = defaultdict(list)

    async def reply(turn):
        memory = memories[turn.generation]
        memory += [] if memory else [each.text for each in turn.history if each.role == "user"]
        memory.append(turn.text)
        return " ".join(memory)

    async def forget(generation):
        memories.pop(generation, None)

    return {"kind": "python", "target": reply, "forget": importable(forget)}


def with_checkpoints(importable):
    def reply(state):
        said = [each.content for each in state["messages"] if each.type == "human"]
        return {"messages": [("ai", " ".join(said))]}

    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    return {"kind": "langgraph", "target": importable(graph.compile(InMemorySaver()))}


class Chat:
    def __init__(self, office, slack):
        self.office, self.slack, self.sent = office, slack, {}

    async def answer_to(self, payload):
        before = len(self.slack.texts("U1"))
        await self.office.hook("slack", self.slack, payload)
        return (await self.slack.wait_for_texts("U1", before + 1))[before]

    async def say(self, text):
        self.sent[text] = self.slack.message("U1", text)
        return await self.answer_to(self.sent[text])

    async def unsend(self, text):
        await self.office.hook("slack", self.slack, self.slack.deletion(self.sent[text]))


@pytest.fixture(params=[with_a_hook, with_checkpoints])
async def chat(request, open_office, importable):
    desk = request.param(importable) | {"history": "all"}
    async with FakeSlack() as slack, open_office({"slack": slack.config()}, desk) as office:
        yield Chat(office, slack)


async def test_an_agent_remembers_neither_a_deleted_message_nor_an_edited_one(chat):
    for text in ("one", "secret", "two", "oops"):
        await chat.say(text)
    await chat.unsend("oops")
    assert await chat.say("typo") == "one secret two typo"
    edited = await chat.answer_to(chat.slack.edit(chat.sent["typo"], "three"))
    assert edited == "one secret two three"
    await chat.unsend("secret")
    assert await chat.say("four") == "one two three four"
    assert [row.stale for row in await chat.office.rows("generations")] == [0]


async def test_a_delete_reaches_the_thread_that_its_address_wrote_to_before(chat):
    office = chat.office
    for text in ("one", "secret"):
        await chat.say(text)
    person = await office.link("slack:U1", "a:ann")
    assert await chat.say("linked") == "one secret linked"
    await chat.unsend("secret")
    assert (await office.say("a", "ann", "two"))["answer"] == "one linked two"
    door = f"/api/people/{person['person_id']}/unlink"
    await office.ok("POST", door, json={"route": "slack", "address": "U1"})
    await office.hook("slack", chat.slack, chat.slack.edit(chat.sent["linked"], "smuggled"))
    assert "smuggled" not in await office.dump()
    await chat.unsend("linked")
    assert (await office.say("a", "ann", "three"))["answer"] == "two three"


async def test_an_edit_reaches_an_earlier_thread_and_goes_with_its_original(chat):
    await chat.say("typo")
    await chat.office.link("slack:U1", "a:ann")
    await chat.say("linked")
    await chat.office.hook("slack", chat.slack, chat.slack.edit(chat.sent["typo"], "mended"))
    assert "mended" in await chat.say("two")
    await chat.unsend("typo")
    assert await chat.say("three") == "linked two three"
