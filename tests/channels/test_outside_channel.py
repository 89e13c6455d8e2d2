"""A channel from another package is found by its entry point, and can run the contract."""

import hmac
import json
import re
import secrets
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from bridge.testing import contract
from bridge.testing.contract import promises
from tests.support.scripting import ScriptedServer

SOURCE = Path(__file__).with_name("pager") / "pager_channel.py"
GUIDE = Path(__file__).parents[2] / "docs/channels/writing.md"


class FakePager(ScriptedServer):
    send_method = "page"

    def __init__(self):
        super().__init__()
        self.pages = []

    def _add_routes(self, router):
        router.add_post("/", self._serve)

    async def _serve(self, request):
        page = await request.json()

        async def answer():
            self.pages.append(page)
            return web.Response()

        return await self._respond(request, "page", page, answer, chat=None, text="")


class PagerCase(contract.WebhookCase):
    address, traces = " SAM5550107 ", ["sam5550107"]

    def __init__(self, provider):
        self.provider = provider

    def config(self):
        return {"kind": "pager", "api_url": self.provider.url, "secret": "pager-secret"}

    def message(self, text):
        return json.dumps({"id": secrets.token_hex(8), "pager": "sam5550107", "text": text})

    def request(self, event, *, forged):
        key, body = b"guess" if forged else b"pager-secret", event.encode()
        return body, {"x-signature": hmac.digest(key, body, "sha256").hex()}

    def texts(self):
        return [page["text"] for page in self.provider.pages if page["pager"] == "sam5550107"]

    def rate_limit(self, seconds):
        headers = {"Retry-After": str(seconds)}
        self.provider.answer_with(lambda: web.Response(status=429, headers=headers))
        return seconds

    def refuse(self):
        self.provider.answer_with(lambda: web.Response(status=403))

    def lose_answer(self):
        self.provider.drop()


@pytest.fixture
async def case(tmp_path, monkeypatch, short_backoff):
    """The package is laid out as an installer would leave it."""
    shutil.copy(SOURCE, tmp_path)
    (info := tmp_path / "pager_channel-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: pager-channel\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[threadbridge.channels]\npager = pager_channel:PagerConfig\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    async with FakePager() as provider:
        yield PagerCase(provider)
    sys.modules.pop("pager_channel", None)


@pytest.mark.parametrize("check", contract.checks(PagerCase))
async def test_it_keeps_the_contract(case, check):
    await contract.run(check, case)


async def test_the_contract_catches_a_channel_that_verifies_nothing(case, monkeypatch):
    import pager_channel

    credulous = SimpleNamespace(digest=hmac.digest, compare_digest=lambda given, expected: True)
    monkeypatch.setattr(pager_channel, "hmac", credulous)
    with pytest.raises(AssertionError, match="a forged webhook was answered 200"):
        await contract.run(promises.a_forged_message_starts_no_turn, case)


def test_a_case_gets_no_check_of_what_its_provider_lacks():
    assert promises.a_forged_message_starts_no_turn in contract.checks(PagerCase)
    assert promises.a_question_takes_a_button_once not in contract.checks(PagerCase)


def test_the_guide_shows_this_channel():
    assert SOURCE.read_text() in re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
