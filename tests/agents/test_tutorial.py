"""docs/tutorial.md, block by block. Only the model's server and Telegram are imitations."""

import re
import shlex
import sys
import tomllib
from collections import deque
from contextlib import AsyncExitStack
from pathlib import Path

import dotenv
import pytest

from bridge.testing import gateway
from tests.cli.conftest import Shell
from tests.gateway.driving import record, until
from tests.support.model_server import KEY, NAME, calls, says
from tests.support.telegram import TOKEN, FakeTelegram

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)\n```", PAGE, re.DOTALL | re.MULTILINE)
ME = 5550001


class Reader(AsyncExitStack):
    """Does what each block says, in order. Closing it stops the gateway."""

    def __init__(self, server, telegram, monkeypatch):
        super().__init__()
        self.server, self.telegram, self.monkeypatch = server, telegram, monkeypatch
        self.blocks, self.shell = deque(BLOCKS), Shell(Path.cwd())

    def read(self):
        return self.blocks.popleft()[1]

    def run(self, command):
        return self.shell(*shlex.split(command)[1:])

    def save(self):
        """A block's first line says where the rest goes."""
        where, text = self.read().split("\n", 1)
        place = re.fullmatch(r"# (At the end of |In )?(\S+?)(?:, under (\S+))?", where)
        how, path, table = place[1], Path(place[2]), place[3]
        text = text.replace(
            '"telegram", token', f'"telegram", api_url = "{self.telegram.url}", token'
        )
        if table:
            text = path.read_text().replace(table, f"{table}\n{text}")
        elif how:
            text = f"{path.read_text()}\n{text}"
        path.write_text(f"{text}\n")

    async def restart(self, config="bridge.toml"):
        await self.aclose()
        ours = {"MODEL_URL": self.server.url, "MODEL_NAME": NAME, "MODEL_KEY": KEY}
        for name in dotenv.dotenv_values(".env"):
            self.monkeypatch.setenv(name, (ours | {"TELEGRAM_TOKEN": TOKEN})[name])
        self.chat = await self.enter_async_context(gateway(config=config, data_dir="bridge-data"))
        self.chat.route = "web"
        self.shell.env |= {"BRIDGE_URL": self.chat.url, "BRIDGE_ADMIN_KEY": self.chat.admin_key}

    async def talk(self, *call):
        """The model makes this call, and then says the page's words unless it has to wait."""
        written, shown = re.fullmatch(r"You: (.*)\nBot: (.*)", self.read()).groups()
        if call:
            self.server.script(calls(call), says("Done." if call[0] == "refund" else shown))
        turn = await self.chat.say(written)
        assert shown in (turn.answer, *turn.interim)
        return turn


def test_the_tutorial_installs_an_extra_that_exists_and_keeps_to_ten_commands():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    installs = re.findall(r"`pip install '.*?\[(.*?)\]", PAGE)
    assert len(installs) == 3
    assert set(installs) <= extras.keys()
    typed = [line for kind, text in BLOCKS if kind == "sh" for line in text.splitlines()][:-2]
    # The last two start the shop. The install and the second terminal's `cd` are in no block.
    assert len(typed) + 2 <= 10


@pytest.mark.slow
async def test_the_tutorial_works_as_it_is_written(server, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    async with FakeTelegram() as telegram, Reader(server, telegram, monkeypatch) as reader:
        assert "venv" in reader.read()
        init, dev = reader.read().splitlines()
        assert dev == "threadbridge dev"
        await reader.run(init)
        await reader.restart()
        await reader.talk()

        for _ in range(3):
            reader.save()
        await reader.restart()
        await reader.talk("look_up", {"order": 14})
        assert f'gave "{server.said()[-1][1]}"' in reader.read()

        asked = await reader.talk("refund", {"order": 14, "euros": 40})
        assert reader.read() == "cat bridge-data/admin-key"
        assert asked.question.text == reader.read()
        await reader.chat.answer("yes")
        assert server.said()[-1] == ("tool", "40 EUR refunded for order 14")

        for _ in range(2):
            reader.save()
        await reader.restart()
        telegram.push(telegram.message(ME, "Hello"))
        code = re.search(r"\w{4}-\w{4}", (await telegram.wait_for_texts(ME, 1))[0])[0]
        approved = await reader.run(re.sub(r"\S+$", code, reader.read()))
        assert approved.out.strip() == reader.read()
        telegram.push(telegram.message(ME, "Hello again"))
        await telegram.wait_until(lambda: "ok" in telegram.texts(ME))

        reader.save()
        await reader.restart()
        asked = await reader.talk("refund", {"order": 15, "euros": 12})
        await telegram.wait_until(lambda: "reply_markup" in telegram.sent[ME][-1])
        yes = telegram.sent[ME][-1]["reply_markup"]["inline_keyboard"][0][0]
        assert yes["text"] == "Yes"
        telegram.push(telegram.press(ME, yes["callback_data"]))

        async def answered():
            return (await record(reader.chat, asked.message_id))["answer"] == "Done."

        await until(answered)
        assert server.said()[-1] == ("tool", "12 EUR refunded for order 15")

        [card] = (await reader.talk("show_teas", {})).cards
        assert card.fields == {"Price": "9 EUR"}
        await reader.chat.press("Buy")
        assert "buy assam" in server.said()[-1][1]

        reader.save()
        await reader.restart()
        await reader.talk("schedule", {"text": "Tea bag out", "after_seconds": 60})
        await reader.restart()
        [reminder], shown = await reader.chat.schedules(), reader.read().removeprefix("Bot: ")
        server.script(says(shown))
        assert (await reader.chat.run_schedule(reminder.id)).answer == shown
        assert "Tea bag out" in server.said()[-1][1]

        shop = re.match(r"cd /path/to/threadbridge/(\S+)", reader.read())[1]
        await reader.restart(ROOT / shop / "bridge.toml")
        [card] = (await reader.talk()).cards
        assert [button.label for button in card.buttons] == ["Refund", "Return"]
        assert not reader.blocks
