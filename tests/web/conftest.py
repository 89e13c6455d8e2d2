import asyncio

import pytest

from tests.support.browser import browser, new_page, page
from tests.support.firefox import Firefox
from tests.support.tabs import chromium_devices, firefox_devices

__all__ = ["browser", "new_page", "page"]


@pytest.fixture(scope="session")
def firefox():
    with Firefox() as running:
        yield running


@pytest.fixture(params=["chromium", "firefox"])
def devices(request):
    if request.param == "chromium":
        return chromium_devices()
    return firefox_devices(request.getfixturevalue("firefox"))


@pytest.fixture
async def new_device(devices):
    async with devices as make:
        yield make


@pytest.fixture
async def device(new_device):
    return await new_device()


class Puppet:
    """An agent that streams what the test gives it, until it is given None or an error."""

    def __init__(self):
        self._pieces = asyncio.Queue()

    def give(self, *pieces):
        for piece in pieces:
            self._pieces.put_nowait(piece)

    async def reply(self, turn):
        while (piece := await self._pieces.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece


@pytest.fixture
def puppet():
    return Puppet()
