"""What the web chat's tests share: a gateway, a site around it, and a visitor's actions."""

import random
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web as aiohttp_web
from aiohttp.test_utils import TestServer as SiteServer
from PIL import Image
from yarl import URL

from bridge.testing import gateway
from tests.support.events import open_events
from tests.support.issuer import signed
from tests.support.relay import Relay

SECRET = "a secret key that is long enough for any test"

only_chromium = pytest.mark.parametrize("devices", ["chromium"], indirect=True)
"""For what needs Playwright's own means, such as a download."""


def web(**channel):
    return {"channel": {"kind": "web", **channel}}


def identity(sub="ana", secret=SECRET, **claims):
    return signed({"sub": sub, "exp": int(time.time()) + 600, **claims}, secret)


@asynccontextmanager
async def chatting(agent=None, route=None, **channel):
    """A gateway. Its `page` is reached through `line`, a connection that can fail."""
    async with (
        gateway(agent, route=web(identity_secret=SECRET, **channel) | (route or {})) as chat,
        Relay(URL(chat.url).port) as line,
    ):
        chat.line, chat.page = line, f"http://127.0.0.1:{line.port}/chat/test"
        yield chat


class Site:
    """A company's pages, under a strict policy. A page's query becomes the embed's attributes."""

    def __init__(self, server):
        self.same_site = f"http://127.0.0.1:{server.port}"
        self.cross_site = f"http://localhost:{server.port}"
        self.origins, self.chat = [self.same_site, self.cross_site], None


@asynccontextmanager
async def open_site():
    async def page(request):
        data = "".join(f' data-{name}="{value}"' for name, value in request.query.items())
        text = f"""<!doctype html><html><meta name="viewport" content="width=device-width">
            <title>Shop</title><body><main><h1>Shop</h1></main>
            <script src="{site.chat}/embed.js" async{data}></script>"""
        allowed = URL(site.chat).origin()
        policy = f"default-src 'none'; img-src 'self'; script-src {allowed}; frame-src {allowed}"
        headers = {"Content-Security-Policy": policy}
        return aiohttp_web.Response(text=text, content_type="text/html", headers=headers)

    app = aiohttp_web.Application()
    app.router.add_get("/", page)
    async with SiteServer(app) as server:
        yield (site := Site(server))


@asynccontextmanager
async def embedding(agent=None, **channel):
    async with open_site() as site, chatting(agent, origins=site.origins, **channel) as chat:
        site.chat = chat.page
        yield chat, site


async def launch(tab):
    await tab.click("#launcher")
    return await tab.frame()


async def say(tab, text):
    await tab.click("#text")
    await tab.type(text)
    await tab.press("Enter")


async def shows(tab, *texts, **options):
    await tab.has("#log .body", *texts, **options)
    await tab.has("#outbox .body")


async def from_menu(tab, item, answer=None):
    await tab.click("#more")
    await tab.click("#menu button", item)
    if answer:
        await tab.click("dialog button", answer)


async def thread_ids(chat):
    return [each["thread_id"] for each in (await chat.call("GET", "threads")).json["items"]]


async def operator_says(chat, text, **more):
    body = {"thread_id": (await thread_ids(chat))[0], "text": text, **more}
    assert (await chat.call("POST", "thread/messages", json=body)).status < 300


def photo(path, size=(4032, 3024), quality=90):
    """Noise, which packs as badly as a real photo. It was taken with the phone held upright."""
    small = (size[0] // 6, size[1] // 6)
    noise = Image.frombytes("RGB", small, random.Random(1).randbytes(3 * small[0] * small[1]))
    exif = Image.Exif()
    exif[0x0112] = 6
    noise.resize(size, Image.BILINEAR).save(path, quality=quality, exif=exif)
    return path


# Without a browser


async def new_token(chat, route="test"):
    return (await chat.call("POST", f"/chat/{route}/visitors")).json["token"]


async def write(chat, token, text, *, route="test", via=None, **more):
    headers = {"X-Forwarded-For": via} if via else {}
    path, body = f"/chat/{route}/messages", {"text": text, **more}
    sent = await chat.call("POST", path, key=token, json=body, headers=headers)
    if sent.status == 202:
        record = await chat.gateway.records.wait(int(sent.json["message_id"]), 30)
        if record and record.merged_into:
            await chat.gateway.records.wait(int(record.merged_into), 30)
    return sent


async def bubbles(chat, token, route="test"):
    async with open_events(f"{chat.url}/chat/{route}/events", token) as events:
        update = (await anext(events)).data
    by_key = {bubble["key"]: bubble for bubble in update["bubbles"]}
    return [by_key[key] for key in update["order"]]


async def conversation(chat, token, route="test"):
    return [bubble["body"] for bubble in await bubbles(chat, token, route)]
