"""`bridge.create_app`, in other people's apps."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
import uvicorn
from fastapi import FastAPI
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

import bridge
from bridge.gateway import bind
from bridge.values.errors import ConfigError
from tests.console.driving import Console
from tests.support.browser import browser, new_page, page
from tests.support.scripting import eventually
from tests.support.telegram import FakeTelegram

__all__ = ["browser", "new_page", "page"]

KEY = {"Authorization": "Bearer key"}
PREFIX = "/team/bot"
THREAD = {"thread_id": "bridge:app:me"}
HELLO = {"user": "me", "text": "hi", "wait_seconds": 30}


async def reply(turn):
    return f"re {turn.text}"


def app_with(folder, **channels):
    routes = {name: {"agent": "bot", "channel": table} for name, table in channels.items()}
    config = {"agents": {"bot": {"kind": "python", "target": reply}}, "routes": routes}
    return bridge.create_app(config, data_dir=folder, admin_key="key", shutdown_grace_seconds=0)


def in_fastapi(app):
    site = FastAPI(lifespan=app.lifespan)
    site.mount(PREFIX, app)
    return site, PREFIX


def in_starlette(app):
    inner = Mount("/bot", app)
    return Starlette(routes=[Mount("/team", routes=[inner])], lifespan=app.lifespan), PREFIX


def alone(app):
    return app, ""


@asynccontextmanager
async def served(site, prefix):
    with bind("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        config = uvicorn.Config(site, log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started or serving.done())
        try:
            async with aiohttp.ClientSession(f"{url}/", headers=KEY) as http:
                yield url, http
        finally:
            server.should_exit = True
            await serving


@pytest.mark.parametrize("placed", [in_fastapi, in_starlette, alone])
async def test_doors_and_webhooks_work_under_any_prefix(tmp_path, placed):
    async with FakeTelegram() as telegram:
        app = app_with(tmp_path, app={"kind": "api"}, tg=telegram.config())
        async with served(*placed(app)) as (_, http):
            sent = await http.post("api/conversations/app/messages", json=HELLO)
            assert (await sent.json())["answer"] == "re hi"
            body, headers = telegram.request(telegram.message(7, "hello"))
            assert (await http.post("hooks/tg", data=body, headers=headers)).status == 200
            assert await telegram.wait_for_texts(7, 1) == ["re hello"]
            assert (await http.delete("api/conversations/app/thread", params=THREAD)).status == 200


async def test_an_app_that_was_given_no_lifespan_says_so(tmp_path):
    site = Starlette(routes=[Mount(PREFIX, app_with(tmp_path, app={"kind": "api"}))])
    async with served(site, PREFIX) as (_, http):
        refused = await http.post("api/conversations/app/messages", json=HELLO)
        assert refused.status == 503
        assert "lifespan=app.lifespan" in (await refused.json(content_type=None))["detail"]


def test_a_mistake_in_the_tables_is_named_at_once(tmp_path):
    with pytest.raises(ConfigError, match=r"routes\.app\.channel"):
        app_with(tmp_path, app={"kind": "pigeon"})


async def test_the_pages_work_under_a_prefix(tmp_path, page):
    async with served(*in_fastapi(app_with(tmp_path, web={"kind": "web"}))) as (url, _):
        await page.goto(f"{url}/chat/web")
        await page.get_by_role("textbox").fill("violet")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("re violet").first).to_be_visible()
        console = Console(page, SimpleNamespace(url=url, admin_key="key"))
        await console.sign_in()
        await console.go("Threads")
        await expect(page.get_by_text("violet").first).to_be_visible()


SITE = """
import asyncio, socket, sys, uvicorn, bridge
from fastapi import FastAPI

async def reply(turn):
    turn.stream("one moment")
    await asyncio.Event().wait()

agents = {"bot": {"kind": "python", "target": reply}}
routes = {"demo": {"agent": "bot", "channel": {"kind": "api"}}}
config = {"agents": agents, "routes": routes}
app = bridge.create_app(config, admin_key="key", shutdown_grace_seconds=0)
site = FastAPI(lifespan=app.lifespan)
site.mount("/bot", app)
uvicorn.Server(uvicorn.Config(site)).run([socket.socket(fileno=int(sys.argv[1]))])
"""


@pytest.mark.slow
async def test_an_open_stream_does_not_keep_the_server_from_stopping(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("BRIDGE_")}
    with bind("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/bot/api/conversations/demo/"
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", SITE, str(listener.fileno())),
            cwd=tmp_path,
            env=environment,
            pass_fds=[listener.fileno()],
            stderr=asyncio.subprocess.PIPE,
        )
    try:
        async with aiohttp.ClientSession(url, headers=KEY) as http:
            sent = await (await http.post("messages", json={"user": "me", "text": "hi"})).json()
            stream = await http.get(f"messages/{sent['message_id']}/stream")
            assert stream.content_type == "text/event-stream"
            process.send_signal(signal.SIGTERM)
            _, logged = await asyncio.wait_for(process.communicate(), 20)
        assert b"Application shutdown complete" in logged
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
