"""The Procfile's own commands, behind nginx, on Redis and PostgreSQL, with default settings."""

import sys
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from tests.support.cluster import ROOT, Process, clean_environment
from tests.support.servers import Nginx, free_port
from tests.web.visiting import SECRET, from_menu, identity, launch, open_site, say, shows

AGENT = """
import asyncio, pathlib

async def reply(turn):
    yield f"- {turn.text}"
    while turn.text == "slow" and not pathlib.Path("go").exists():
        await asyncio.sleep(0.05)
    yield "!"
"""
ROUTES = f"""
agents.list = {{ kind = "python", target = "listing:reply" }}

[routes.help]
agent = "list"
channel = {{ kind = "web", origins = ["http://localhost:{{port}}"], identity_secret = "{SECRET}" }}

[routes.capped]
agent = "list"
channel = {{ kind = "web", network_messages_per_hour = 1 }}
"""


async def test_the_embed_streams_and_each_visitor_has_their_own_cap_behind_a_proxy(
    device, postgres, redis_server, tmp_path
):
    commands = dict(line.split(": ", 1) for line in (ROOT / "Procfile").read_text().splitlines())
    environment = clean_environment() | {
        "PATH": str(Path(sys.executable).parent),
        "DATABASE_URL": postgres.new_database(),
        "REDIS_URL": redis_server.url,
        "BRIDGE_SECRET_KEY": SECRET,
        "BRIDGE_PROXIES": "1",
    }

    def start(role, port=0):
        command = ["/bin/sh", "-c", commands[role].replace("0.0.0.0", "127.0.0.1")]
        env, log = environment | {"PORT": str(port)}, tmp_path / f"{role}{port}.log"
        return stack.enter_context(Process(command, log, cwd=tmp_path, env=env, role=role))

    async with open_site() as site:
        (tmp_path / "listing.py").write_text(AGENT)
        port = site.cross_site.rpartition(":")[2]
        (tmp_path / "bridge.toml").write_text(ROUTES.replace("{port}", port))
        with ExitStack() as stack:
            ports = free_port(), free_port()
            processes = [start("worker"), *(start("web", each) for each in ports)]
            nginx = stack.enter_context(Nginx(*ports))
            for each in processes:
                await each.ready()
            site.chat = f"{nginx.url}/chat/help"

            tab = await device.open(site.cross_site)
            await say(frame := await launch(tab), "slow")
            await frame.has("#draft li", "slow")
            processes[1].kill()
            (tmp_path / "go").touch()
            await shows(frame, "slow", "slow!")
            await tab.js(f'Threadbridge.identify("{identity()}")')
            await frame.sees("#account")
            await shows(frame, "slow", "slow!")
            await say(frame, "more")
            await shows(frame, "slow", "slow!", "more", "more!")
            await from_menu(frame, "Erase conversation", "Erase")
            await frame.sees("#notice .body")

            capped = f"{nginx.url}/chat/capped"
            assert await write_from("127.0.0.2", capped, claiming="127.0.0.3") == 202
            assert await write_from("127.0.0.2", capped, claiming="198.51.100.7") == 429
            assert await write_from("127.0.0.3", capped, claiming="127.0.0.2") == 202


async def write_from(address, url, claiming):
    connector = aiohttp.TCPConnector(local_addr=(address, 0))
    async with aiohttp.ClientSession(connector=connector) as http:
        token = (await (await http.post(f"{url}/visitors")).json())["token"]
        headers = {"Authorization": f"Bearer {token}", "X-Forwarded-For": claiming}
        async with http.post(f"{url}/messages", json={"text": "hi"}, headers=headers) as got:
            return got.status
