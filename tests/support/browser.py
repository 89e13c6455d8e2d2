"""A real Chromium, driven by Playwright. Import the fixtures into a conftest.py."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}

_PATIENCE_MS = 30_000
_OFF_THE_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]

expect.set_options(timeout=_PATIENCE_MS)


def launch_options():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        raise RuntimeError("Chromium is not on PATH: install it, or name it in CHROMIUM")
    return {"executable_path": path, "args": _OFF_THE_NETWORK}


@asynccontextmanager
async def chromium():
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(**launch_options()) as launched,
    ):
        yield launched


@pytest.fixture
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def new_page(browser):
    """Opens pages that share no storage, with the options of a Playwright context.

    The test fails if a script on one of them throws, or its security policy blocks something.
    """
    faults = []

    def note_violation(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    async def open_page(**options):
        context = await browser.new_context(**options)
        context.set_default_timeout(_PATIENCE_MS)
        context.on("weberror", lambda thrown: faults.append(str(thrown.error)))
        context.on("console", note_violation)
        return await context.new_page()

    yield open_page
    assert faults == []


@pytest.fixture
async def page(new_page):
    return await new_page()
