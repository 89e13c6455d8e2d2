"""What every command that calls a door has in common."""

import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bridge.cli.client import Client
from bridge.cli.failures import Failure
from bridge.cli.terminal import command_line
from tests.support.servers import free_port

THREAD = ("test", "bridge:test:user")
HOSTILE = "\x1b]52;c;aGk=\x07\x1b[2J\x9b31m\r\u202e[bold]x[/nope]\n  agent     forged"


async def test_the_key_file_is_used_for_a_gateway_on_this_machine(run):
    async with run.gateway() as gateway:
        del run.env["BRIDGE_ADMIN_KEY"]
        assert "threadbridge serve" in (await run("routes", "list", code=4)).err
        (run.folder / "bridge-data").mkdir()
        (run.folder / "bridge-data/admin-key").write_text(f"{gateway.admin_key}\r\n")

        assert "test" in (await run("routes", "list")).out


@pytest.mark.parametrize("url", ["https://bridge.example", "http://127.0.0.1.example"])
def test_the_key_file_is_never_picked_for_another_machine(tmp_path, monkeypatch, url):
    (tmp_path / "admin-key").write_text("this machine's key")
    monkeypatch.delenv("BRIDGE_ADMIN_KEY", raising=False)
    monkeypatch.setenv("BRIDGE_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("BRIDGE_URL", url)

    with pytest.raises(Failure, match="set BRIDGE_ADMIN_KEY"):
        Client.from_environment()


async def test_a_redirect_is_not_followed(run):
    asked = []

    async def moved(request):
        asked.append(request.path)
        raise web.HTTPFound("/elsewhere")

    app = web.Application()
    app.router.add_get("/{path:.*}", moved)
    async with TestServer(app) as server:
        env = {"BRIDGE_URL": str(server.make_url("/")), "BRIDGE_ADMIN_KEY": "key"}
        assert "redirect" in (await run("routes", "list", env=env, code=6)).err

    assert asked == ["/api/conversations"]


async def test_each_kind_of_failure_has_its_exit_code(run):
    async def asking(turn):
        return await turn.ask("Well?")

    async with run.gateway(asking, sync_door_wait_seconds=0.1) as gateway:
        await gateway.say("hello")

        problem = await run.json("threads", "delete", "test", "bridge:other:x", code=2)
        assert problem["code"] == "invalid_thread_id"
        await run("routes", "show", "nowhere", code=3)
        await run("routes", "list", env={"BRIDGE_ADMIN_KEY": "wrong"}, code=4)
        assert "erasures request" in (await run("threads", "delete", *THREAD, code=5)).err
        await run("routes", "delete", "test", code=1)
    await run("routes", "list", env={"BRIDGE_URL": f"http://127.0.0.1:{free_port()}"}, code=6)
    await run("routes", "list", env={"BRIDGE_URL": "127.0.0.1:8000"}, code=2)


@pytest.mark.parametrize("route", ["", "..", "test/thread"])
async def test_an_argument_cannot_lead_to_another_door(run, route):
    async with run.gateway():
        assert "is not a name" in (await run("routes", "delete", route, code=2)).err


async def test_only_a_terminal_is_asked_before_a_delete(run):
    async with run.gateway() as gateway:
        await gateway.say("hello")
        declined = await run.on_terminal("threads", "delete", *THREAD, typed="\n")
        assert (declined.code, len(await gateway.history())) == (1, 2)

        for options, typed in (([], "y\n"), (["--yes"], "")):
            agreed = await run.on_terminal("threads", "delete", *THREAD, *options, typed=typed)
            assert "1 record" in agreed.out
            await gateway.say("hello")

        assert (await run.json("threads", "delete", *THREAD))["removed"] == 1


async def test_a_participants_text_does_nothing_to_the_terminal(run):
    async def agent(turn):
        return await turn.ask(turn.text, to="operator") if turn.history else turn.text

    async with run.gateway(agent) as gateway:
        await gateway.call("POST", "messages", json={"user": "a\u202e\x9bb", "text": "hi"})
        for _ in range(2):
            await gateway.say(HOSTILE)
        for words in (
            ["threads", "list", "test"],
            ["threads", "transcript", *THREAD, "--json"],
            ["export", "user"],
            ["status", *THREAD],
            ["threads", "history", *THREAD],
            ["threads", "transcript", *THREAD],
        ):
            shown = re.sub(r"\r\n|\x1b\[[012]m", "\n", (await run(*words)).out)
            assert not re.search("[\x00-\x09\x0b-\x1f\x80-\x9f\u202e]", shown), words
        assert "[bold]x[/nope]" in shown
        assert "\n  agent     forged" not in shown
        assert (await run.json("threads", "transcript", *THREAD))["items"][0]["text"] == HOSTILE


def test_a_suggested_command_quotes_the_address_in_it():
    assert command_line("status", "a", "b:$(x) y") == "threadbridge status a 'b:$(x) y'"


async def test_lists_come_in_pages_or_whole(run):
    async with run.gateway() as gateway:
        assert await run.json("keys", "list") == {"items": [], "next_cursor": None}
        for number in range(1005):
            await gateway.gateway.keys.create(f"key {number}", ["read"], None)

        first = await run("keys", "list", "--limit", "2")
        cursor = first.err.split()[-1]
        rest = await run.json("keys", "list", "--cursor", cursor, "--limit", "1001")
        whole = await run("keys", "list", "--all")

    assert len(first.out.splitlines()) == 3
    assert [key["name"] for key in rest["items"]] == [f"key {n}" for n in range(2, 1003)]
    assert rest["next_cursor"]
    assert (len(whole.out.splitlines()), whole.err) == (1006, "")


@pytest.mark.parametrize("words", [["--help"], ["threads", "list", "test"], ["status"]])
async def test_a_client_command_imports_nothing_heavy(run, words):
    async with run.gateway():
        imports = (await run(*words, env={"PYTHONPROFILEIMPORTTIME": "1"})).err

    assert "bridge.cli" in imports
    assert not re.search("sqlalchemy|pydantic|aiohttp|bridge.gateway|bridge.store", imports)
