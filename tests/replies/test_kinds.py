import json

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from bridge import Button, Card, Reply
from tests.support.model_server import calls, says

MUG = Card("Mug", "Holds tea", fields={"Price": 9}, buttons=[Button("Buy", "sku:1")])
AS_JSON = {
    "cards": [
        {
            "title": "Mug",
            "text": "Holds tea",
            "fields": {"Price": 9},
            "buttons": [{"label": "Buy", "value": "sku:1"}],
        }
    ],
    "suggestions": ["No"],
}
SHOWN = ("Look", [MUG], [Button("No")])


def shown(record):
    return record.answer, record.cards, record.suggestions


def yields(turn):
    yield "Lo"
    yield Reply("ok", cards=[MUG], suggestions=["No"])


async def streams(turn):
    turn.stream("Look")
    return Reply(cards=[MUG], suggestions=["No"])


async def shows_in_a_step(turn):
    await turn.once("find", lambda: turn.show(MUG))
    await turn.ask("Sure?")
    return Reply("Look", suggestions=["No"])


@pytest.mark.parametrize("agent", [yields, streams, shows_in_a_step])
async def test_a_function_gives_cards_however_it_replies(embedded, agent):
    async with embedded(agent) as chat:
        record = await chat.say("hi")
        assert shown(await chat.say("yes") if record.question else record) == SHOWN


async def test_an_http_agent_gives_cards_and_is_told_of_a_press(embedded, remote):
    remote.script += [{"text": "Look", **AS_JSON}, {"cards": [{"title": " "}]}]
    async with embedded(remote.table) as chat:
        assert shown(await chat.say("hi")) == SHOWN
        with pytest.raises(Exception, match=r"cards is not valid.*title has 1 to"):
            await chat.press("Buy")
    told = remote.events[-1]["data"]
    assert (told["kind"], told["text"], told["value"]) == ("press", "Buy", "sku:1")
    assert told["history"][-1]["metadata"]["cards"][0]["title"] == "Mug"


async def test_a_reply_can_be_a_models_structured_output(embedded, desk, server):
    server.script(calls(("final_result", {"text": "Look", **AS_JSON})))
    target = desk.agent(output_type=[str, Reply])
    async with embedded({"kind": "pydantic-ai", "target": target, "history": "all"}) as chat:
        assert shown(await chat.say("hi")) == SHOWN


async def test_a_graph_gives_cards_in_its_message_or_through_the_turn(embedded):
    def find(state, config):
        config["configurable"]["turn"].show(MUG)

    def answer(state, config):
        config["configurable"]["turn"].ask_sync("Sure?")
        return {"messages": [AIMessage("Look", additional_kwargs={"suggestions": ["No"]})]}

    graph = StateGraph(MessagesState).add_sequence([find, answer]).add_edge(START, "find")
    async with embedded({"kind": "langgraph", "target": graph, "history": "all"}) as chat:
        await chat.say("hi")
        assert shown(await chat.say("yes")) == SHOWN


async def test_a_model_sees_the_cards_and_the_press(embedded, desk, server, kind):
    server.script(says("Sold."))
    async with embedded(desk.table(kind)) as chat:
        await chat.call("POST", "thread/messages", json={"address": "user", **AS_JSON})
        assert (await chat.press("Buy")).answer == "Sold."
    *_, (_, cards), (_, press) = server.said()
    assert 'card "Mug". Holds tea. Price: 9. Buttons: "Buy" ("sku:1")' in cards
    assert press == '[Pressed the button "Buy" ("sku:1")]'
    assert "token" not in json.dumps(server.said())
