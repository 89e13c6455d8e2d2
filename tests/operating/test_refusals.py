"""The OpenAPI document lists what each door really answers."""

import re
from pathlib import Path

from jsonschema import Draft202012Validator

import bridge.testing
from bridge.routes.app import DOORS
from bridge.routes.codes import STATUS_OF
from bridge.routes.refusals import OWN, refusals_of

ROOT = Path(__file__).parents[2]
NOT_AT_DOORS = {
    *("error", "precondition_failed"),  # Only ever raised under a narrower code.
    *("invalid_config", "in_use", "exists", "not_empty"),  # Of start-up and maintenance.
    *("agent_failed", "retry", "prompt_refused", "undeclared_state", "summary_failed"),  # Of turns.
}


def test_every_code_in_the_source_is_listed_by_a_door_and_no_other():
    paths = [path for folder in ("bridge", "routes") for path in (ROOT / folder).rglob("*.py")]
    source = "".join(
        path.read_text()
        for path in paths
        if path.relative_to(ROOT).as_posix() not in ("routes/refusals.py", "routes/codes.py")
        and "channels" not in path.parts[-3:]
    )
    listed = {code for door in DOORS for codes in refusals_of(door).values() for code in codes}
    assert set(re.findall(r'\bcode ?= ?"(\w+)"', source)) - NOT_AT_DOORS <= listed
    assert listed == set(STATUS_OF)
    named_by_http = {"request_timeout", "request_header_fields_too_large"}
    assert {code for code in listed if f'"{code}"' not in source} == named_by_http
    assert set(OWN) <= {door.handler.__name__ for door in DOORS}


async def test_the_delete_door_lists_its_refusals_and_a_real_one_fits():
    async with bridge.testing.gateway() as chat:
        document = (await chat.call("GET", "/openapi.json")).json
        refused = await chat.call("DELETE", "thread", params={"thread_id": "other"})
    responses = document["paths"]["/api/conversations/{route}/thread"]["delete"]["responses"]

    def fits(status, **changes):
        schema = responses[str(status)]["content"]["application/problem+json"]["schema"]
        return Draft202012Validator(schema | document).is_valid(refused.json | changes)

    assert (refused.status, fits(400), fits(409)) == (400, True, False)
    for status, codes in {
        400: ["invalid_route", "invalid_thread_id"],
        404: ["not_found"],
        409: ["turn_in_flight"],
        503: ["queue_full", "thread_busy", "teardown_incomplete"],
    }.items():
        assert all(fits(status, code=code) for code in codes)
    assert "Retry-After" in responses["409"]["headers"]
    assert not {"4XX", "412", "429"} & responses.keys()


async def test_an_answer_that_is_not_listed_is_noticed(unlisted_answers, monkeypatch):
    monkeypatch.setitem(OWN, "put_route", "")
    async with bridge.testing.gateway() as chat:
        table = {"agent": "echo", "channel": {"kind": "api"}}
        await chat.call("PUT", "/api/conversations/test", json=table)
    assert unlisted_answers.pop() == ("put_route", 409, "route_read_only")
