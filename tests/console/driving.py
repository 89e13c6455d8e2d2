"""Using the console as an operator does: by the roles and names of its controls."""

import asyncio
import re
from contextlib import asynccontextmanager

from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

HOSTILE = "<img src=x id=planted onerror=alert(1)>\"'</p>&amp;?#${1}"
SCRIPT = b"<script>alert(1)</script>"


class Console:
    def __init__(self, page, gateway):
        self.page, self._gateway = page, gateway
        self.messages = page.get_by_role("region", name="Messages")
        self.dialog = page.get_by_role("dialog")
        self.reply, self.toasts = page.get_by_label("Reply", exact=True), page.locator("#toast")
        self._key, self._requested, self._visited = gateway.admin_key, [], []
        page.on("request", lambda request: self._requested.append(request.url))
        page.on("framenavigated", lambda frame: self._visited.append(frame.url))

    async def sign_in(self, key=None, at=None):
        self._key = key or self._key
        await self.page.goto(at or f"{self._gateway.url}/console")
        await self.page.get_by_label("Key").fill(self._key)
        await self.page.keyboard.press("Enter")
        await expect(self.button("Sign out")).to_be_visible()

    async def go(self, screen):
        await self.page.get_by_role("link", name=screen).click()
        await expect(self.page.get_by_role("heading", level=1)).to_have_text(screen)

    async def open_thread(self, name=HOSTILE, key=None):
        await self.sign_in(key)
        await self.go("Threads")
        await self.page.get_by_role("button", name=name).click()
        await expect(self.messages.get_by_role("listitem").first).to_be_visible()

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    async def press(self, name, within=None):
        await self.button(name, within).first.click()

    async def confirm(self, verb):
        await self.press(verb, self.dialog)
        await expect(self.dialog).to_have_count(0)

    @asynccontextmanager
    async def slowed(self, pattern, *, lose_answer=False):
        """Calls to these URLs reach the gateway only once the block has ended."""
        through = asyncio.Event()

        async def hold(route):
            held = not through.is_set()
            await through.wait()
            if held and lose_answer:
                await route.fetch()
                await route.abort()
            else:
                await route.fallback()

        await self.page.route(pattern, hold)
        try:
            yield
        finally:
            through.set()

    async def lose_a_call(self, pattern):
        """The next call to these URLs never arrives. The event is set once it is made."""
        made = asyncio.Event()
        await self.page.route(pattern, lambda _: made.set(), times=1)
        return made

    async def download(self, name):
        async with self.page.expect_download() as download:
            await self.button(name).last.click()
        return (await (await download.value).path()).read_bytes()

    async def check_accessibility(self):
        await expect(self.page.locator("#planted")).to_have_count(0)
        for scheme in ("light", "dark"):
            await self.page.emulate_media(color_scheme=scheme)
            found = await Axe().run(self.page)
            assert found.violations_count == 0, found.generate_report()

    async def check_nothing_leaked(self):
        await expect(self.page.locator("#planted")).to_have_count(0)
        origin = self._gateway.url
        for url in self._requested:
            assert url.removeprefix("blob:").startswith(origin)
            assert self._key not in url
        for url in self._visited:
            page, _, screen = url.partition("#")
            assert page == f"{origin}/console"
            assert re.fullmatch(r"[a-z]*(/[a-z]+(/[0-9]+-[0-9a-f]{10})?)?", screen)
        assert await self.page.evaluate("history.state") is None
