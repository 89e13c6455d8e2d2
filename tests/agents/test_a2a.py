"""The `a2a` kind, against the protocol's own server."""

import asyncio

import pytest

from bridge import File
from bridge.testing import gateway
from bridge.values.errors import AgentError, Retry
from tests.agents.messages import ended, send, until_it_waits
from tests.support.model_server import calls, says
from tests.support.scripting import eventually

pytestmark = pytest.mark.slow
PHOTO = File(data=b"\xfb\xff\xfepixels", name="cat.png", media_type="image/png")


@pytest.fixture(params=["1.0", "0.3", "1.0 polled", "0.3 polled"])
def each_way(request, a2a):
    a2a.card.supported_interfaces[0].protocol_version = request.param[:3]
    a2a.card.capabilities.streaming = "polled" not in request.param


def slow_work(a2a):
    gate = asyncio.Event()

    async def work(context, updater):
        await updater.add_artifact([a2a.part(text="One ")], "a")
        await gate.wait()
        await updater.add_artifact([a2a.part(text="two")], "a", append=True)
        await updater.complete()

    a2a.work = work
    return gate


async def test_a_question_is_the_operators_and_no_address_is_sent(a2a, each_way, server, desk):
    server.script(calls(("refund", {"amount": 40})), says("Refunded."))
    async with gateway(a2a.table) as chat:
        question = (await chat.say("Refund me", user="violet")).question
        assert (question.to, question.choices, desk.ran) == ("operator", ("yes", "no"), [])
        assert (await chat.answer("yes", user="violet")).answer == "Refunded."
    assert (desk.ran, len(a2a.sent)) == ([("refund", 40)], 2)
    assert "violet" not in str(a2a.requests)


@pytest.mark.parametrize(
    ("state", "to"), [("requires_input", "sender"), ("requires_auth", "operator")]
)
async def test_the_agent_may_ask_the_sender_but_not_to_authorise(a2a, bench, state, to):
    async def work(context, updater):
        await getattr(updater, state)(a2a.says(updater, "Well?", to="sender"))

    a2a.work = work
    assert (await bench(a2a.table).say("Hi")).to == to


async def test_files_go_both_ways(a2a, each_way, bench):
    async def work(context, updater):
        await updater.add_artifact([context.message.parts[1]])
        await updater.add_artifact([a2a.part(url="https://example.com/a.pdf")])
        await updater.complete(a2a.says(updater, "Here."))

    a2a.work = work
    chat = bench(a2a.table)
    assert await chat.say("Copy", files=[PHOTO]) == "https://example.com/a.pdf\n\nHere."
    assert chat.turn.attached == [PHOTO]


async def test_an_artifacts_pieces_are_joined_and_a_messages_parts_are_not(a2a, each_way, bench):
    async def work(context, updater):
        files = [a2a.part(raw=data, media_type="image/png") for data in (b"one", b"tw")]
        await updater.add_artifact(files, "files")
        await updater.add_artifact([a2a.part(raw=b"o")], "files", append=True)
        words = [a2a.part(text="First."), a2a.part(text="Second.")]
        await updater.complete(updater.new_agent_message(words))

    a2a.work = work
    assert await (chat := bench(a2a.table)).say("Draw") == "First.\nSecond."
    assert [file.data for file in chat.turn.attached] == [b"one", b"two"]


async def test_a_file_that_the_agent_refuses_is_only_named(a2a, bench):
    a2a.handler._validate_input_modes = True
    assert await bench(a2a.table).say("What is this?", files=[PHOTO]) == "ok"
    assert "cat.png" in a2a.sent[-1]["parts"][1]["text"]


async def test_a_message_with_no_task_is_the_reply(a2a, each_way, bench):
    a2a.reply = "Hello."
    assert await bench(a2a.table).say("Hi") == "Hello."


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_after_a_cut_the_task_is_followed_and_not_sent_again(a2a, version, short_backoff):
    a2a.card.supported_interfaces[0].protocol_version = version
    gate, a2a.cut_after = slow_work(a2a), "One "
    async with gateway(a2a.table) as chat:
        turn = await send(chat, "Count")
        await eventually(lambda: "subscribe" in str(a2a.requests).lower())
        gate.set()
        assert (await chat.gateway.records.wait(turn, 30)).answer == "One two"
    assert len(a2a.sent) == 1


async def test_a_shutdown_leaves_the_task_to_the_next_worker(a2a, bench):
    gate = slow_work(a2a)
    (chat := bench(a2a.table)).begin("Count")
    chat.streamed, running = [], asyncio.create_task(chat.run())
    await eventually(lambda: chat.streamed)
    running.cancel()
    await asyncio.wait([running])
    gate.set()
    assert await chat.finish() == "One two"
    assert (len(a2a.sent), a2a.cancelled.is_set()) == (1, False)


async def test_a_task_that_outlasts_a_run_is_followed_by_the_next(a2a):
    gate = slow_work(a2a)
    async with gateway(a2a.table, turn_timeout_seconds=2) as chat:
        await until_it_waits(chat, turn := await send(chat, "Count"))
        gate.set()
        assert (await chat.gateway.records.wait(turn, 30)).answer == "One two"
    assert len(a2a.sent) == 1


async def test_stopping_a_turn_cancels_its_task(a2a):
    slow_work(a2a)
    a2a.card.capabilities.streaming = False
    async with gateway(a2a.table) as chat, asyncio.timeout(30):
        await send(chat, "Count")
        await eventually(lambda: len(a2a.requests) > 1)
        await send(chat, "/stop")
        await a2a.cancelled.wait()
    assert "CancelTask" in [each["method"] for each in a2a.requests]


async def test_an_answer_that_arrived_is_not_sent_again(a2a, bench, server, desk):
    server.script(calls(("refund", {"amount": 1})), calls(("refund", {"amount": 900})))
    await (chat := bench(a2a.table)).say("Refund")
    chat.give("yes")
    await chat.run()
    assert "900" in (await chat.finish()).text
    assert (desk.ran, len(a2a.sent)) == ([("refund", 1)], 2)


async def test_a_task_that_the_agent_has_lost_is_begun_anew_and_asks_again(a2a, bench):
    async def work(context, updater):
        await updater.requires_input(a2a.says(updater, "Sure?"))

    a2a.work = work
    await (chat := bench(a2a.table)).say("Refund")
    chat.give("yes")
    chat._stored = [step.replace(b'"task":"', b'"task":"gone') for step in chat._stored]
    assert (await chat.finish()).text == "Sure?"
    assert [message["parts"][0]["text"] for message in a2a.sent] == ["Refund", "Refund"]


@pytest.mark.parametrize(("again", "answer", "sent"), [(False, None, 1), (True, "Done.", 2)])
async def test_a_failed_task_is_begun_anew_only_by_choice(a2a, again, answer, sent, short_backoff):
    async def work(context, updater):
        if len(a2a.sent) == 1:
            raise RuntimeError("It broke")
        await updater.complete(a2a.says(updater, "Done."))

    a2a.work = work
    async with gateway({**a2a.table, "retry_failed_tasks": again}) as chat:
        assert (await ended(chat, "Pay")).answer == answer
    assert len({message["messageId"] for message in a2a.sent}) == len(a2a.sent) == sent


async def test_steps_that_the_agent_reports_are_kept_once(a2a, bench):
    async def work(context, updater):
        if context.current_task:
            return await updater.complete(a2a.says(updater, "Done."))
        extra = {"steps": [{"name": "look_up", "output": "shipped"}]}
        await updater.start_work(a2a.says(updater, "Looking", threadbridge=extra))
        return await updater.requires_input(a2a.says(updater, "Sure?"))

    a2a.work = work
    await (chat := bench(a2a.table)).say("Hi")
    assert await chat.answer("yes") == "Done."
    assert [step.role for step in chat.steps] == ["assistant", "tool"]


@pytest.mark.parametrize("path", ["/", "/rpc", "/.well-known/agent-card.json"])
async def test_the_url_may_be_the_agents_its_cards_or_its_endpoints(a2a, bench, path):
    assert await bench(a2a.table, url=a2a.url + path).say("Hi") == "ok"


async def test_a_card_cannot_send_requests_to_another_server(a2a, bench, remote):
    a2a.card.supported_interfaces[0].url = f"{remote.url}/rpc"
    assert (await bench(a2a.table).say("Hi"), remote.events) == ("ok", [])


async def test_an_outage_is_waited_for_and_a_card_with_no_json_rpc_is_named(a2a, bench):
    a2a.card.supported_interfaces[0].protocol_binding, a2a.down = "GRPC", 503
    with pytest.raises(Retry):
        await (chat := bench(a2a.table)).say("Hi")
    a2a.down = None
    with pytest.raises(AgentError, match="no JSON-RPC"):
        await chat.say("Hi")


async def test_the_route_file_needs_only_the_url_and_a_header(a2a, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", a2a.table["headers"]["Authorization"])
    (file := tmp_path / "bridge.toml").write_text(
        f'[agents.desk]\nkind = "a2a"\nurl = "{a2a.url}"\n'
        'headers = { Authorization = "${AGENT_TOKEN}" }\n'
        '[routes.desk]\nagent = "desk"\nchannel = { kind = "api" }\n'
    )
    async with gateway(config=file) as chat:
        assert (await chat.say("Hi")).answer == "ok"
        assert "amber" not in str((await chat.call("GET", "/api/conversations")).json)
