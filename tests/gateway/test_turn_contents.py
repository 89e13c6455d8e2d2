"""Steps, errors and interim texts are content: erased, exported and backed up with their thread."""

import json

import pytest

import bridge.testing
from bridge.maintenance.backup import back_up
from bridge.maintenance.restore import restore
from tests.gateway.driving import (
    asked,
    delete,
    ended,
    operate,
    put_back,
    record,
    retried,
    travel,
    until,
)
from tests.gateway.test_redaction import in_group
from tests.support.traces import holds

MARKERS = ("STEP-CANARY", "ERROR-CANARY", "INTERIM-CANARY")


class Desk:
    def __init__(self):
        self.calls, self.mended = 0, False

    def look_up(self):
        self.calls += 1
        return "STEP-CANARY"

    async def reply(self, turn):
        found = await turn.once("look up", self.look_up)
        turn.lead_in = "INTERIM-CANARY"
        await turn.ask("Go on?", to="operator")
        if self.mended:
            return found
        if turn.text == "wait":
            raise bridge.Retry(600) from ValueError("ERROR-CANARY")
        raise ValueError("ERROR-CANARY")


@pytest.fixture
def desk():
    return Desk()


async def held(chat):
    return [marker for marker in MARKERS if await holds(chat, marker)]


async def run_until_it(chat, does):
    await asked(chat, does)
    resumed = await operate(chat, "answer", answer="yes")
    stopped = await (put_back if does == "wait" else ended)(chat, resumed)
    assert (await held(chat), stopped["interim"][:1]) == (list(MARKERS), ["INTERIM-CANARY"])
    return stopped


@pytest.mark.parametrize("does", ["fail", "wait"])
async def test_they_are_exported_and_go_with_an_erasure_of_the_address(gateway, desk, does):
    async with gateway(desk.reply) as chat:
        await run_until_it(chat, does)
        [thread] = (await chat.call("POST", "/api/export", json={"address": "user"})).json[
            "threads"
        ]
        assert [marker for marker in MARKERS if marker in json.dumps(thread)] == list(MARKERS)
        asking = await chat.call("POST", "/api/erasures", json={"address": "user"})

        async def done():
            found = await chat.call("GET", f"/api/erasures/{asking.json['id']}")
            return found.json["status"] == "done"

        await until(done)
        assert await held(chat) == []


async def test_they_go_with_a_delete(gateway, desk):
    async with gateway(desk.reply) as chat:
        await run_until_it(chat, "fail")
        assert (await delete(chat)).status == 200
        assert await held(chat) == []


@pytest.mark.parametrize("does", ["fail", "wait"])
async def test_a_redaction_leaves_only_the_steps_in_the_history_until_it_names_them(
    gateway, desk, does
):
    async with gateway(desk.reply) as chat:
        message_id = (await run_until_it(chat, does))["message_id"]
        assert (await operate(chat, "redact", message_ids=[message_id])).status == 200
        assert await held(chat) == ["STEP-CANARY"]
        await operate(chat, "redact", message_ids=(await record(chat, message_id))["history_ids"])
        assert await held(chat) == []


async def test_a_redaction_elsewhere_erases_an_error_and_no_step_is_made_twice(gateway, desk):
    async with gateway(desk.reply) as chat:
        sent = (await operate(chat, "messages", text="Hello")).json
        failed = await run_until_it(chat, "fail")
        await operate(chat, "redact", message_ids=sent["history_ids"])
        assert not await holds(chat, "ERROR-CANARY")
        desk.mended = True
        assert ((await retried(chat, failed))["answer"], desk.calls) == ("STEP-CANARY", 1)


async def test_they_expire_with_their_record_but_for_what_the_history_has(gateway, desk):
    async with gateway(desk.reply) as chat:
        failed = await run_until_it(chat, "fail")
        travel(chat, 31 * 86_400)
        assert await chat.gateway.retention.expire_records() == 1
        assert await held(chat) == ["STEP-CANARY"]
        await operate(chat, "redact", message_ids=failed["history_ids"])
        assert await held(chat) == []


async def test_an_error_in_a_group_is_in_no_members_export(embedded):
    async def quotes(turn):
        raise ValueError(f"cannot read {turn.history}")

    async with embedded(quotes, route={"groups": "all"}) as chat:
        for name in ("ann", "bob"):
            await chat.gateway.records.wait(await in_group(chat, name, f"from {name}"), 30)
        export = (await chat.call("POST", "/api/export", json={"address": "bob"})).body
        assert (b"from bob" in export, b"from ann" in export) == (True, False)


async def test_a_failed_turn_can_be_run_again_after_a_restore(gateway, desk, tmp_path):
    file, elsewhere = tmp_path / "monday.backup", tmp_path / "restored"
    async with gateway(desk.reply, secret_key="one key for both places") as chat:
        failed = await run_until_it(chat, "fail")
        await back_up(settings := chat.gateway.settings, file)
    moved = {"data_dir": elsewhere, "secret_key": "one key for both places"}
    await restore(type(settings).load(**moved, database_url=None, redis_url=None), file, [])
    desk.mended = True
    async with bridge.testing.gateway(desk.reply, **moved) as chat:
        assert await record(chat, failed["message_id"]) == failed
        assert ((await retried(chat, failed))["answer"], desk.calls) == ("STEP-CANARY", 1)


async def test_a_step_that_is_redacted_during_a_rerun_is_not_kept_for_it(gateway, desk):
    troubles = [bridge.Retry(600), ValueError()]

    async def agent(turn):
        await turn.once("look up", desk.look_up)
        raise troubles.pop()

    async with gateway(agent) as chat:
        failed = await asked(chat, "go")
        await put_back(chat, await operate(chat, "retry", message_id=failed["message_id"]))
        await operate(chat, "redact", message_ids=failed["history_ids"][-1:])
        assert await held(chat) == []
