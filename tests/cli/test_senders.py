"""Pairing and opt-outs, from the command line."""

import tomllib

from tests.gateway.driving import hook
from tests.senders.desk import code_in
from tests.support.telegram import FakeTelegram
from tests.support.whatsapp import FakeWhatsApp

SAM, ADA, BEN, EVE = (f"+1415555010{n}" for n in range(6, 10))


async def test_senders_are_listed_approved_refused_added_and_revoked(run):
    async with (
        FakeTelegram() as telegram,
        run.gateway(route={"channel": telegram.config(), "allow": "pairing"}) as gateway,
    ):
        assert "Nobody is waiting" in (await run("senders", "list")).err
        await hook(gateway, telegram, telegram.message(7, "hi"), telegram.message(8, "hi"))
        seven, eight = (code_in(telegram.texts(chat)[0]) for chat in (7, 8))
        assert seven in (await run("senders", "list")).out

        assert "7 on test may now" in (await run("senders", "approve", *seven.split("-"))).out
        assert "lasts an hour" in (await run("senders", "approve", seven, code=3)).err
        await run("senders", "refuse", eight.lower())
        await run("senders", "add", "test", "9")
        await run("senders", "revoke", "test", "7")

        approved = await run.json("senders", "list", "--status", "approved")
        assert [each["address"] for each in approved["items"]] == ["9"]
        [refused] = (await run.json("senders", "list", "--status", "refused"))["items"]
        await run("senders", "revoke", "test", "--id", refused["id"])


async def test_opt_outs_are_listed_checked_added_and_removed(run):
    async with (
        FakeWhatsApp() as whatsapp,
        run.gateway(route={"channel": whatsapp.config()}) as gateway,
    ):
        await hook(gateway, whatsapp, whatsapp.message(SAM, "STOP"))
        assert SAM[1:] in (await run("opt-outs", "list", "test")).out
        assert "opted out at" in (await run("opt-outs", "check", "test", "+1 415 555 0106")).out
        assert "is not opted out" in (await run("opt-outs", "remove", "test", SAM)).out
        await run("opt-outs", "add", "test", ADA)
        assert "opted out" in (await run("threads", "send", "test", ADA, "Hi", code=1)).err


async def test_a_restore_keeps_opt_outs_and_revocations_from_before_and_after_its_backup(
    run, database_url, request
):
    on_postgres = database_url.startswith("postgres")
    new_url = request.getfixturevalue("postgres").new_database() if on_postgres else ""
    async with FakeWhatsApp() as whatsapp:
        route = {"channel": whatsapp.config(), "allow": "pairing"}

        async def write(gateway, peer, text):
            await hook(gateway, whatsapp, whatsapp.message(peer, text))

        async with run.gateway(route=route, database_url=database_url) as gateway:
            for peer in (SAM, ADA):
                await gateway.call("POST", "senders", json={"address": peer})
                await write(gateway, peer, "STOP")
            await run("backup", "monday.backup", env={"BRIDGE_DATABASE_URL": database_url})
            await write(gateway, ADA, "START")
            await write(gateway, BEN, "STOP")
            await gateway.call("POST", "opt-outs", json={"address": "+1 (415) 555-0109"})
            await gateway.call("POST", "senders/revoke", json={"address": SAM})
            await run("erasures", "receipts", "receipts.jsonl")
        assert "415555" not in (run.folder / "receipts.jsonl").read_text()

        new = {"BRIDGE_DATA_DIR": "new"} | ({"BRIDGE_DATABASE_URL": new_url} if new_url else {})
        await run("restore", "monday.backup", "--receipts", "receipts.jsonl", env=new)

        place = {"data_dir": run.folder / "new", "database_url": new_url or None}
        async with run.gateway(route=route, **place) as gateway:
            sends = [{"address": peer, "text": "An offer"} for peer in (SAM, ADA, BEN, EVE)]
            answers = [await gateway.call("POST", "thread/messages", json=each) for each in sends]
            assert [answer.status for answer in answers] == [409, 200, 409, 409]
            approved = (await gateway.call("GET", "/api/senders")).json["items"]
            assert [each["address"] for each in approved] == [ADA]


async def test_init_has_a_providers_route_pair(run):
    ran = await run("init", "--channel", "telegram", "--channel", "web")
    routes = tomllib.loads((run.folder / "bridge.toml").read_text())["routes"]
    allowed = {name: route.get("allow") for name, route in routes.items()}
    assert allowed == {"telegram": "pairing", "web": None, "api": None}
    assert "senders approve CODE" in ran.out


async def test_doctor_says_which_routes_are_open_to_everyone(run):
    async with FakeTelegram() as telegram:
        keys = ", ".join(f'{k} = "{v}"' for k, v in telegram.config(polling=True).items())
        allows = {"unsaid": "", "said": '"everyone"', "pairs": '"pairing"', "lists": "[7]"}
        tables = [
            f'[routes.{name}]\nagent = "echo"\nchannel = {{ {keys} }}\n'
            + (allow and f"allow = {allow}")
            for name, allow in allows.items()
        ]
        tables += [f'[routes.{k}]\nagent = "echo"\nchannel.kind = "{k}"' for k in ("web", "api")]
        (run.folder / "bridge.toml").write_text("\n".join(tables))
        findings = (await run.json("doctor"))["items"]
    told = {each["check"]: each["level"] for each in findings if "everyone" in each["detail"]}
    assert told == {"access to unsaid": "warning", "access to said": "ok", "access to web": "ok"}
