import time
from datetime import datetime

import pytest

import bridge.testing
from tests.gateway.driving import asked, retried, travel


async def spends(turn):
    turn.report_usage(input_tokens=70, output_tokens=30, model="small")
    if turn.text == "fail":
        raise RuntimeError
    if turn.text == "retry" and not turn.waited_s:
        raise bridge.Retry
    return await turn.ask("Sure?") if turn.text == "ask" else "ok"


async def test_every_run_counts_on_its_record_in_activity_and_in_metrics(gateway):
    async with gateway(spends) as chat:
        assert (await asked(chat, "fail"))["usage"] == {"input_tokens": 70, "output_tokens": 30}
        assert (await asked(chat, "retry"))["usage"] == {"input_tokens": 140, "output_tokens": 60}
        steps = (await chat.call("GET", "/api/activity")).json["steps"]
        assert [sum(s[name] for s in steps) for name in ("input_tokens", "output_tokens")] == [
            210,
            90,
        ]
        lines = (await chat.call("GET", "/metrics")).body.decode().splitlines()
        [output] = [each for each in lines if 'direction="output",model="small"' in each]
        assert output.endswith(" 90.0")


async def test_a_sender_over_budget_is_refused_and_others_are_not(gateway):
    async with gateway(spends, route={"sender_tokens_per_day": 100}) as chat:
        await chat.say("ask")
        assert (await chat.say("yes")).answer == "yes"
        refused = await chat.say("more")
        assert (refused.status, refused.usage) == ("refused", None)
        assert "limit for today" in refused.notice
        assert (await chat.say("hi", user="other")).answer == "ok"
        await chat.delete()
        assert (await chat.say("afresh")).status == "refused"


async def test_gateways_on_one_database_share_a_budget(postgres, redis_server):
    shared = {
        "database_url": postgres.new_database(),
        "redis_url": redis_server.url,
        "route": {"tokens_per_day": 1000},
    }
    async with (
        bridge.testing.gateway(spends, **shared) as one,
        bridge.testing.gateway(spends, **shared) as other,
    ):
        said = [await (one, other)[n % 2].say("hi", user=f"u{n}") for n in range(12)]
    assert [each.status for each in said] == ["answered"] * 10 + ["refused"] * 2


@pytest.mark.parametrize(
    ("zone", "spent_at", "renews_at"),
    [
        ("UTC", "2040-01-01T23:00Z", "2040-01-02T00:00Z"),
        ("asia/kolkata", "2040-01-01T19:00Z", "2040-01-02T18:30Z"),
        ("Europe/Berlin", "2040-03-24T23:30Z", "2040-03-25T22:00Z"),
        ("Europe/Berlin", "2040-10-27T22:30Z", "2040-10-28T23:00Z"),
        ("America/Havana", "2040-03-10T12:00Z", "2040-03-11T05:00Z"),
    ],
    ids=["UTC", "half hour", "short day", "long day", "no midnight"],
)
async def test_a_budget_renews_when_the_routes_day_begins(gateway, zone, spent_at, renews_at):
    async def status_at(moment, offset_s=0):
        travel(chat, datetime.fromisoformat(moment).timestamp() + offset_s - time.time())
        return (await chat.say("hi")).status

    async with gateway(spends, route={"tokens_per_day": 100, "timezone": zone}) as chat:
        assert await status_at(spent_at) == "answered"
        assert await status_at(renews_at, -60) == "refused"
        assert await status_at(renews_at) == "answered"
        assert await status_at(renews_at, 60) == "refused"


async def test_a_budget_does_not_refuse_an_operators_rerun(embedded):
    async with embedded(spends, route={"tokens_per_day": 100}) as chat:
        again = await retried(chat, await asked(chat, "fail"))
        assert (again["status"], again["usage"]["output_tokens"]) == ("failed", 60)
