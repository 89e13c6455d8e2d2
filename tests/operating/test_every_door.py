"""Promises that hold for each door there is, and so for each that is added."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

import bridge.testing
from bridge.routes.app import DOORS

GRANTS = ("send", "read", "operate", "write")
# The only doors that take no key. Those under /chat and /files check a token of their own.
OPEN = re.compile(r"/(healthz|readyz|openapi\.json|console\b.*|chat/.*|files/.*)")
CHANGES_NOTHING = re.compile(r".*/(lookup|export|search)")


def path_of(door):
    return re.sub(r"{[^}]+}", "1", door.path.replace("{route}", "test"))


async def new_key(chat, grants, routes=None):
    made = await chat.call("POST", "/api/keys", json={"grants": grants, "routes": routes})
    return made.json["key"]


def test_only_the_known_doors_take_no_key():
    assert [door.path for door in DOORS if not door.grants and not OPEN.fullmatch(door.path)] == []


def test_the_read_grant_changes_nothing():
    readable = [door for door in DOORS if "read" in door.grants and door.method != "GET"]
    assert [door.path for door in readable if not CHANGES_NOTHING.fullmatch(door.path)] == []


async def test_no_door_lets_the_wrong_key_in():
    async with bridge.testing.gateway() as chat:
        keys = {grant: await new_key(chat, [grant]) for grant in GRANTS}
        elsewhere = await new_key(chat, GRANTS, ["other"])
        revoked = (await chat.call("POST", "/api/keys", json={"grants": GRANTS})).json
        await chat.call("DELETE", f"/api/keys/{revoked['id']}")

        async def status(door, key):
            return (await chat.call(door.method, path_of(door), key=key, json={})).status

        for door in (door for door in DOORS if door.grants):
            where = f"{door.method} {door.path}"
            for unknown in ("", "wrong", revoked["key"]):
                assert await status(door, unknown) == 401, where
            for grant, key in keys.items():
                assert (await status(door, key) == 403) == (grant not in door.grants), (
                    where,
                    grant,
                )
            if "{route}" in door.path or door.grants == ("admin",):
                assert await status(door, elsewhere) == 403, where


async def test_a_key_for_another_route_learns_nothing_of_this_one():
    async with bridge.testing.gateway() as chat:
        await chat.say("violet-otter-42", user="amber-heron")
        key = await new_key(chat, GRANTS, ["other"])
        for door in (door for door in DOORS if door.grants):
            body = {"address": "amber-heron"} if door.method == "POST" else None
            answer = await chat.call(door.method, path_of(door), key=key, json=body)
            assert not re.search(rb'violet|bridge:test|"test"', answer.body), door.path
        assert len(await chat.history("amber-heron")) == 2


@pytest.mark.slow
async def test_schemathesis_finds_no_server_error_and_no_mismatch(database_url, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.route" = "test"\n"query.thread_id" = "bridge:test:user"\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    async with bridge.testing.gateway(database_url=database_url) as chat:
        await chat.say("Hello")
        run = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{chat.url}/openapi.json", "-H", f"Authorization: Bearer {chat.admin_key}"),
            *("--checks", f"{checks},response_schema_conformance", "--phases", "fuzzing"),
            *("--seed", "1", "--max-examples", "20", "--generation-database", "none"),
            *("--suppress-health-check", "all"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
        )
        report, _ = await run.communicate()
    assert run.returncode == 0, report.decode()
