"""Each channel's page leads to a first reply, and to a list of every setting."""

import re
import tomllib
from pathlib import Path

import pytest

import bridge.testing
from bridge.config.routes import parse_kind
from tests.support import cases, teams_cases
from tests.support.google_chat_cases import GoogleChat
from tests.support.served_cases import EmailCase, MatrixCase

PAGES = Path(__file__).parents[2] / "docs/channels"
# What points a route at a test's server instead of the provider's.
LOCAL = re.compile(r".*_(url|port)|ca_certificates")


async def follow_the_page(case):
    """The page's route file, with the test's own values for the keys that it has."""
    ours = case.config()
    page = (PAGES / f"{ours['kind']}.md").read_text()
    steps = page.partition("## Get a first reply")[2].partition("\n## ")[0]
    written = re.match(r"# [^\n]+\n\n```toml\n(.*?)```", page, re.DOTALL)[1]
    for variable in re.findall(r"\$\{(\w+)\}", written):
        assert re.search(rf"[ `]{variable}=", steps)
    config = tomllib.loads(written)
    channel = config["routes"]["support"]["channel"]
    channel.update({key: ours[key] for key in (*channel, *filter(LOCAL.fullmatch, ours))})
    async with bridge.testing.gateway(config=config) as case.chat:
        await case.ready()
        await case.deliver(case.message("Hello"))
        await case.fake.wait_until(case.texts)
        assert case.texts() == ["Hello"]
    keys = type(parse_kind("threadbridge.channels", ours)).model_fields.keys() - {"kind"}
    assert f"(../reference/route-file.md#{ours['kind']})" in page
    reference = (PAGES.parent / "reference/route-file.md").read_text()
    listed = reference.partition(f"\n### `{ours['kind']}`\n")[2].partition("\n### ")[0]
    assert [key for key in keys if f"| `{key}` |" not in listed] == []


@pytest.mark.parametrize(
    "case",
    [
        cases.TelegramPolling,
        cases.SlackSocket,
        cases.WhatsApp,
        cases.FacebookMessenger,
        cases.Instagram,
        cases.TwilioSms,
        cases.Discord,
        teams_cases.Direct,
        GoogleChat,
    ],
)
async def test_a_page_against_a_fake(case):
    async with case.provider() as fake:
        await follow_the_page(case(fake))


async def test_the_matrix_page(matrix):
    await follow_the_page(MatrixCase(matrix, await matrix.user("sam")))


async def test_the_email_page(mail):
    await follow_the_page(EmailCase(mail))
