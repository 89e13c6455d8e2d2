"""`backup`, `restore`, `compact` and `migrate`, as an operator runs them."""

import pytest


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
async def test_a_restore_does_not_revive_someone_erased_after_the_backup(run, request, target):
    url = request.getfixturevalue("postgres").new_database() if target == "postgres" else ""
    new = {"BRIDGE_DATA_DIR": "new", "BRIDGE_DATABASE_URL": url}
    async with run.gateway(data_dir=run.folder / "bridge-data") as gateway:
        await gateway.say("a-secret-text", user="gone-user")
        await gateway.say("kept", user="kept")
        await run("backup", "monday.backup")
        await run("erasures", "request", "--address", "gone-user")
        assert (await run.json("erasures", "receipts", "receipts.jsonl"))["added"] == 1
        assert (await run.json("erasures", "receipts", "receipts.jsonl"))["added"] == 0
    await run("erasures", "receipts", "receipts.jsonl", code=6)

    assert "--receipts" in (await run("restore", "monday.backup", env=new, code=2)).err
    shown = await run("restore", "monday.backup", "--receipts", "receipts.jsonl", env=new)

    assert "Applied 1 receipt" in shown.out
    on_disk = b"".join(path.read_bytes() for path in (run.folder / "new").rglob("*"))
    assert b"a-secret-text" not in on_disk
    assert b"gone-user" not in on_disk
    async with run.gateway(data_dir=run.folder / "new", database_url=url or None):
        threads = (await run.json("threads", "list", "test"))["items"]
        assert [thread["thread_id"] for thread in threads] == ["bridge:test:kept"]
        assert [e["status"] for e in (await run.json("erasures", "list"))["items"]] == ["done"]


async def test_receipts_that_are_damaged_or_anothers_stop_a_restore(run):
    await run("migrate")
    await run("backup", "monday.backup")
    async with run.gateway():
        await run("erasures", "request", "--address", "someone")
        await run("erasures", "receipts", "foreign.jsonl")
    (run.folder / "cut.jsonl").write_text((run.folder / "foreign.jsonl").read_text()[:-20])
    restore, new = ("restore", "monday.backup"), {"BRIDGE_DATA_DIR": "new"}

    assert "line 1" in (await run(*restore, "--receipts", "cut.jsonl", env=new, code=2)).err
    assert "another" in (await run(*restore, "--receipts", "foreign.jsonl", env=new, code=1)).err
    await run(*restore, "--no-receipts", env=new)


@pytest.mark.migrates
async def test_migrate_and_compact_say_what_they_did(run, database_url):
    run.env["BRIDGE_DATABASE_URL"] = database_url
    await run("migrate", "--check", code=1)
    await run("compact", code=3)

    assert (await run.json("migrate"))["before"] is None
    await run("migrate", "--check")
    async with run.gateway(database_url=database_url):
        assert "Waiting" in (await run("compact", "--wait", "0.1", code=5)).err
    assert "Compacted from" in (await run("compact")).out


async def remembering(turn):
    turn.state["last"] = turn.text
    return "Noted."


AGENT = {"target": remembering, "state": {"last": "person"}}


async def restored_bytes(run, name="new"):
    options = ("--receipts", "receipts.jsonl")
    await run("restore", "monday.backup", *options, env={"BRIDGE_DATA_DIR": name})
    return (run.folder / name / "bridge.db").read_bytes()


async def test_deletes_redactions_and_revocations_are_repeated_and_reach_nothing_newer(run):
    async with run.gateway(data_dir=run.folder / "bridge-data") as gateway:
        await gateway.say("deleted-text", user="deleted")
        card = await gateway.say("card-number")
        await gateway.say("kept-text")
        key = await run.json("keys", "create", "leaked", "--grant", "read")
        await run("routes", "put", "made", "-", stdin='agent = "echo"\nchannel.kind = "api"')
        await run("messages", "send", "made", "someone", "on-a-deleted-route")
        await run("backup", "monday.backup")

        newer = await gateway.say("newer than the backup")
        await run("threads", "delete", "test", "bridge:test:deleted")
        await run("erasures", "receipts", "receipts.jsonl")
        ids = (*card.history_ids, newer.message_id)
        await run("threads", "redact", "test", "bridge:test:user", *ids)
        await run("routes", "delete", "made")
        await run("keys", "revoke", key["id"])
        assert (await run.json("erasures", "receipts", "receipts.jsonl"))["total"] == 4

    held = await restored_bytes(run)

    assert b"kept-text" in held
    for erased in (b"deleted-text", b"card-number", b"on-a-deleted-route"):
        assert erased not in held
    async with run.gateway(data_dir=run.folder / "new") as gateway:
        await run("routes", "list", env={"BRIDGE_ADMIN_KEY": key["key"]}, code=4)
        await gateway.say("came-back-later", user="deleted")
        (run.folder / "monday.backup").unlink()
        await run("backup", "monday.backup", env={"BRIDGE_DATA_DIR": "new"})
    assert b"came-back-later" in await restored_bytes(run, "newer")


async def forget_nothing(key):
    raise ConnectionError


async def test_what_the_workers_had_to_finish_is_repeated_and_a_routes_keys_stay_dead(run):
    broken = {"target": lambda turn: "Noted.", "forget": f"{__name__}:forget_nothing"}
    async with run.gateway(broken, data_dir=run.folder / "bridge-data") as gateway:
        await gateway.say("deleted-text", user="deleted")
        card = await gateway.say("card-number")
        key = await run.json("keys", "create", "key-name", "--grant", "read", "--route", "made")
        await run("backup", "monday.backup")
        await run("threads", "delete", "test", "bridge:test:deleted", code=5)
        await run("threads", "redact", "test", "bridge:test:user", *card.history_ids, code=5)
        await run("routes", "put", "made", "-", stdin='agent = "echo"\nchannel.kind = "api"')
        await run("routes", "delete", "made")
        assert (await run.json("erasures", "receipts", "receipts.jsonl"))["total"] == 3

    assert "key-name" not in (run.folder / "receipts.jsonl").read_text()
    held = await restored_bytes(run)
    assert (b"deleted-text" in held, b"card-number" in held) == (False, False)
    async with run.gateway(data_dir=run.folder / "new"):
        await run("keys", "whoami", env={"BRIDGE_ADMIN_KEY": key["key"]}, code=4)


async def test_someone_who_asked_to_be_forgotten_stays_forgotten(run):
    async with run.gateway(AGENT, data_dir=run.folder / "bridge-data") as gateway:
        await gateway.say("forgotten-text")
        await run("backup", "monday.backup")
        for text in ("/forget", "/forget confirm"):
            await run("messages", "send", "test", "user", text)
        assert not await gateway.history()
        await run("erasures", "receipts", "receipts.jsonl")

    assert b"forgotten-text" not in await restored_bytes(run)
