import asyncio
import importlib
import json
import logging
import logging.handlers
import sys

import pytest
import structlog

from bridge.config import logs
from bridge.config.logs import configure_logs
from tests.gateway.driving import delete, ended, hook, post, settled
from tests.support.telegram import TOKEN

CHAT = 5550107123


@pytest.fixture
def logged(capsys, monkeypatch):
    """Logs as a process writes them, with this process's own set-up put back afterwards."""
    before = structlog.get_config()
    levels = {name: logging.getLogger(name).level for name in ("", *logs._DRIVEN)}
    monkeypatch.setattr(logging.root, "handlers", [])

    def start(level="debug"):
        configure_logs(level)
        structlog.configure(cache_logger_on_first_use=False)
        return lambda: capsys.readouterr().err

    yield start
    structlog.configure(**before)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


async def test_logs_hold_no_text_address_or_token(embedded, telegram, logged):
    async def leaks(turn):
        if turn.text == "violet fails":
            logging.getLogger("httpx").error("cannot do %s", turn.text)
            raise ValueError(turn.text, turn.thread_id)
        return turn.text

    read = logged()
    telegram.refuse(400, f"Bad Request: violet for {CHAT}")
    telegram.refuse(400, "Bad Request: violet", method="getFile")
    async with embedded(leaks, route={"channel": telegram.config()}) as chat:
        await hook(chat, telegram, telegram.photo(CHAT, b"violet", caption="violet"))
        await hook(chat, telegram, telegram.message(CHAT, "violet fails"))
        await settled(chat, CHAT)
        await delete(chat, CHAT)
    written = read()
    events = {json.loads(line)["event"] for line in written.splitlines()}
    assert events >= {"file.unreadable", "delivery.refused", "turn.failed", "thread.erased"}
    assert [secret for secret in ("violet", str(CHAT), TOKEN) if secret in written] == []


def lines_of(written, logger):
    return [line for line in map(json.loads, written.splitlines()) if line.get("logger") == logger]


def orders(turn):
    log = logging.getLogger("shop")
    log.debug("unwanted")
    log.info("looking up", extra={"user": turn.text})
    log.warning("order %s", 14)
    try:
        raise KeyError("no such order")
    except KeyError:
        log.exception("lookup failed")
        structlog.get_logger().exception("lookup of %s failed", 14, logger="shop")


async def orders_async(turn):
    orders(turn)


@pytest.mark.parametrize("agent", [orders, orders_async])
async def test_the_users_own_lines_are_whole_and_name_their_record(embedded, logged, agent):
    read = logged("info")
    async with embedded(agent) as chat:
        sent = await asyncio.gather(*(post(chat, user, user) for user in ("ann", "bob")))
        ids = [int((await ended(chat, each))["message_id"]) for each in sent]
    logging.getLogger("shop").info("closing")
    *written, last = lines_of(read(), "shop")
    assert "record" not in last
    for user, record in zip(("ann", "bob"), ids, strict=True):
        lines = [line for line in written if line["record"] == record]
        assert [(line["level"], line["event"]) for line in lines] == [
            ("info", "looking up"),
            ("warning", "order 14"),
            ("error", "lookup failed"),
            ("error", "lookup of 14 failed"),
        ]
        assert lines[0]["user"] == user
        for line in lines[2:]:
            assert "in orders" in line["exception"]
            assert line["exception"].endswith("KeyError: 'no such order'")


def test_a_level_that_the_user_sets_on_their_logger_holds(logged):
    read = logged("error")
    log = logging.getLogger("talkative")
    log.setLevel(logging.DEBUG)
    log.debug("step %d", 1)
    assert [line["event"] for line in lines_of(read(), "talkative")] == ["step 1"]


INSTALLED = """
import logging, structlog
log = logging.getLogger(__name__)

async def reply(turn):
    log.info("sending %s", turn.text)
    log.warning("cannot send %s", turn.text)
    log.warning(f"cannot send {turn.text}")
    try:
        raise ValueError(turn.text)
    except ValueError:
        log.exception("gave up")
        structlog.get_logger().exception("gave up", logger=__name__)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    def install(name):
        (folder := tmp_path / "site-packages").mkdir()
        (folder / f"{name}.py").write_text(INSTALLED)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setitem(sys.modules, name, importlib.import_module(name))
        return sys.modules[name]

    return install


async def test_a_library_keeps_only_the_words_of_its_source(embedded, logged, installed):
    read, library = logged(), installed("some_sdk")
    async with embedded(lambda turn: library.reply(turn)) as chat:
        await ended(chat, await post(chat, "violet"))
    written = read()
    events = [line["event"] for line in lines_of(written, "some_sdk")]
    assert events == ["cannot send %s", "library.warning", "gave up", "gave up"]
    assert "violet" not in written


async def test_an_installed_agent_is_the_users_own(embedded, logged, installed):
    read = logged()
    installed("packaged_shop")
    async with embedded({"target": "packaged_shop:reply"}) as chat:
        await ended(chat, await post(chat, "violet"))
    assert ["violet" in str(line) for line in lines_of(read(), "packaged_shop")] == [True] * 5


async def test_neither_the_loop_nor_the_users_bound_values_put_text_in_our_lines(embedded, logged):
    async def careless(turn):
        structlog.contextvars.bind_contextvars(said=turn.text)
        asyncio.get_running_loop().call_soon(int, turn.text)
        await asyncio.sleep(0)

    read = logged()
    async with embedded(careless) as chat:
        await ended(chat, await post(chat, "violet"))
    written = read()
    [line] = lines_of(written, "asyncio")
    assert line["event"].startswith("Exception in callback")
    assert line["error"].startswith("ValueError")
    assert "violet" not in written


async def test_the_http_client_of_model_sdks_logs_no_url(logged, telegram):
    httpx = pytest.importorskip("httpx")
    read, added = logged(), logging.handlers.BufferingHandler(100)
    logging.root.addHandler(added)
    async with httpx.AsyncClient(trust_env=False) as client:
        await client.get(f"{telegram.url}/violet")
    assert (read(), added.buffer) == ("", [])
