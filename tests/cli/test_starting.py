"""`init` and `doctor`."""

import json
import zipfile

import pytest
from PIL import Image
from redis.asyncio import Redis

from bridge import Retry
from bridge.channels.slack import manifest
from bridge.config.routes import load_route_file
from tests.gateway.driving import post, put_back
from tests.support.servers import free_port
from tests.support.telegram import FakeTelegram

CREDENTIALS = {
    "DISCORD_TOKEN": "abc.def.ghi",
    "GOOGLE_CHAT_KEY": '{"client_email": "a@b.example", "private_key": "one\\ntwo"}',
    "GOOGLE_CHAT_PROJECT_NUMBER": "481516234200",
    "INSTAGRAM_ACCOUNT_ID": "17841400008460056",
    "INSTAGRAM_APP_SECRET": "secret",
    "INSTAGRAM_TOKEN": "abc",
    "INSTAGRAM_VERIFY_TOKEN": "verify",
    "MAIL_ADDRESS": "desk@example.com",
    "MAIL_AUTHSERV_ID": "mx.example.com",
    "MAIL_IMAP_HOST": "imap.example.com",
    "MAIL_PASSWORD": "secret",
    "MAIL_SMTP_HOST": "smtp.example.com",
    "MATRIX_HOMESERVER": "https://matrix.example.org",
    "MATRIX_TOKEN": "syt_abc",
    "MESSENGER_ACCOUNT_ID": "17841400008460056",
    "MESSENGER_APP_SECRET": "secret",
    "MESSENGER_TOKEN": "abc",
    "MESSENGER_VERIFY_TOKEN": "verify",
    "SLACK_APP_TOKEN": "xapp-1",
    "SLACK_TOKEN": "xoxb-1",
    "TEAMS_APP_ID": "0a1b2c3d-0000-4000-8000-00000000b07a",
    "TEAMS_CLIENT_SECRET": "a~b",
    "TEAMS_TENANT_ID": "0a1b2c3d-0000-4000-8000-0000000000c0",
    "TELEGRAM_TOKEN": "123:abc",
    "TWILIO_ACCOUNT_SID": "AC" + "0" * 32,
    "TWILIO_AUTH_TOKEN": "0" * 32,
    "TWILIO_NUMBER": "+14155550100",
    "WHATSAPP_APP_SECRET": "secret",
    "WHATSAPP_PHONE_NUMBER_ID": "106540352242922",
    "WHATSAPP_TOKEN": "EAAabc",
    "WHATSAPP_VERIFY_TOKEN": "verify",
}
PROVIDERS = ["discord", "email", "matrix", "slack", "telegram", "twilio", "whatsapp"]
PROVIDERS += ["google-chat", "instagram", "messenger", "teams"]


async def findings(run, code, **env):
    items = (await run.json("doctor", code=code, env=env))["items"]
    return {item["check"]: item for item in items}


@pytest.mark.quick
async def test_what_init_writes_answers_in_the_terminal_and_serves_the_web_chat(run):
    assert "/chat/web" in (await run("init")).out
    await run("doctor")
    assert not (run.folder / "bridge-data").exists()

    async with run.gateway(config=run.folder / "bridge.toml") as gateway:
        said = await run("chat", stdin="hello\nagain\n")
        assert (await gateway.call("GET", "/chat/web")).status == 200

    assert said.out.splitlines() == [
        "That was message 1. You wrote: hello",
        "That was message 2. You wrote: again",
    ]


async def test_init_writes_a_valid_table_for_every_channel(run, monkeypatch):
    await run("init", "bot", "--name", "Desk", *(f"--channel={kind}" for kind in PROVIDERS))
    folder = run.folder / "bot"
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)

    assert list(load_route_file(folder / "bridge.toml").routes) == [*PROVIDERS, "api"]
    blanks = (folder / ".env").read_text().replace("=", " ").split()
    assert set(blanks) == {*CREDENTIALS, "BRIDGE_PUBLIC_URL"}
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    assert json.loads((folder / "slack-manifest.json").read_text()) == manifest("Desk", None)


async def test_the_teams_package_has_the_manifest_as_it_was_edited(run):
    await run("init", "--channel", "teams", "--name", "Desk")
    path, app = run.folder / "teams-manifest.json", CREDENTIALS["TEAMS_APP_ID"]
    path.write_text(path.read_text().replace("Chat with", "Ask"), "utf-8-sig", newline="\r\n")
    site = "--site=https://bridge.example"
    assert "Azure" in (await run("teams-app", site, "--app-id=desk", code=2)).err

    await run("teams-app", site, f"--app-id={app.upper()} ")

    with zipfile.ZipFile(run.folder / "teams-app.zip") as package:
        described = json.loads(package.read("manifest.json"))
        assert (described["bots"][0]["botId"], described["description"]["short"]) == (
            app,
            "Ask Desk",
        )
        assert "${" not in json.dumps(described)
        sizes = [
            Image.open(package.open(name)).convert().size for name in described["icons"].values()
        ]
    assert sizes == [(192, 192), (32, 32)]


async def test_init_has_the_gateway_run_before_meta_is_given_its_url(run):
    steps = (await run("init", "--channel", "messenger")).out
    assert steps.index("threadbridge dev") < steps.index("/hooks/messenger") < steps.index("doctor")


async def test_init_can_name_a_model(run):
    assert "OPENAI_API_KEY" in (await run("init", "--model", "openai:some-model")).out
    assert load_route_file(run.folder / "bridge.toml").agents["bot"].model == "openai:some-model"


async def test_init_never_overwrites(run):
    for name in ("my_bot.py", ".env"):
        (run.folder / name).write_text("mine")
    assert "my_bot.py" in (await run("init", code=1)).err
    assert not (run.folder / "bridge.toml").exists()

    (run.folder / "my_bot.py").unlink()
    assert "TELEGRAM_TOKEN=" in (await run("init", "--channel", "telegram")).out
    assert (run.folder / ".env").read_text() == "mine"


@pytest.mark.parametrize(
    ("variable", "value", "check"),
    [
        ("BRIDGE_LEASE_SECONDS", "soon", "settings"),
        ("BRIDGE_CONFIG", "missing.toml", "route file"),
        ("BRIDGE_DATABASE_URL", "postgres://me:hunter2@127.0.0.1:{port}/db", "database"),
        ("BRIDGE_REDIS_URL", "redis://:hunter2@127.0.0.1:{port}", "redis"),
    ],
)
async def test_doctor_says_how_to_mend_a_setting(run, variable, value, check):
    found = await findings(run, 1, **{variable: value.format(port=free_port())})

    assert found[check]["level"] == "problem"
    assert found[check]["mend"]
    assert "hunter2" not in json.dumps(found)


async def test_doctor_finds_an_agent_that_does_not_load(run):
    await run("init", "--channel", "api")
    (run.folder / "my_bot.py").write_text("import not_installed")

    assert "not_installed" in (await findings(run, 1))["agent bot"]["detail"]


async def test_doctor_wants_a_redis_that_evicts_nothing(run, redis_server):
    assert (await findings(run, 0, BRIDGE_REDIS_URL=redis_server.url))["redis"]["level"] == "ok"
    async with Redis.from_url(redis_server.url) as redis:
        await redis.config_set("maxmemory-policy", "allkeys-lru")

    shown = (await run("doctor", code=1, env={"BRIDGE_REDIS_URL": redis_server.url})).out

    assert "allkeys-lru" in shown
    assert "maxmemory-policy noeviction" in shown


async def test_doctor_asks_providers_beside_a_running_gateway(run, database_url):
    secret_key = "a secret key of some length"
    env = {"BRIDGE_DATABASE_URL": database_url, "BRIDGE_ALLOW_PRIVATE_URLS": "1"}
    async with (
        FakeTelegram() as telegram,
        run.gateway(database_url=database_url, secret_key=secret_key, allow_private_urls=True) as g,
    ):
        for name, channel in (
            ("good", telegram.config(polling=True)),
            ("unregistered", telegram.config()),
            ("revoked", telegram.config() | {"token": "1:wrong"}),
        ):
            table = {"agent": "echo", "channel": channel}
            assert (await g.call("PUT", f"/api/conversations/{name}", json=table)).status == 201

        found = await findings(run, 1, **env, BRIDGE_SECRET_KEY=secret_key)
        locked_out = await findings(run, 1, **env, BRIDGE_SECRET_KEY="another key of some length")

    assert found["route good"]["level"] == "ok"
    assert "BRIDGE_PUBLIC_URL" in found["route unregistered"]["detail"]
    assert found["route revoked"]["level"] == "problem"
    assert "BRIDGE_SECRET_KEY" in locked_out["route good"]["mend"]


async def test_serve_keeps_no_database_on_a_disk_that_the_host_discards(run):
    refused = await run("serve", "--port", free_port(), code=1, env={"DYNO": "web.1"})
    assert "BRIDGE_DATA_DIR" in refused.err
    assert not (run.folder / "bridge-data").exists()


async def test_status_and_doctor_fail_on_the_same_faults(run, tmp_path):
    async def agent(turn):
        raise Retry(3000)

    url, table = f"sqlite:///{tmp_path}/shared.db", {"agent": "echo", "channel": {"kind": "api"}}
    async with run.gateway(database_url=url, secret_key="first") as gateway:
        await gateway.call("PUT", "/api/conversations/shop", json=table)
    async with run.gateway(agent, database_url=url, secret_key="second") as gateway:
        assert "shop is broken: it was stored under another" in (await run("routes", "list")).out
        await run("status", "test")
        for user in "abcde":
            await put_back(gateway, await post(gateway, "hi", user))
        shown = (await run("status", code=1)).out
        found = await findings(run, 1, BRIDGE_DATABASE_URL=url, BRIDGE_SECRET_KEY="second")
    for route, words in (("shop", "is broken"), ("test", "is down")):
        assert words in (detail := found[f"route {route}"]["detail"])
        assert detail in shown
