"""Has a release write the data that `test_released.py` opens. From a checkout of that release:

    PYTHONPATH=. .venv/bin/python -B PATH/TO/THIS/make.py

It writes `VERSION-sqlite.tar.xz` and `VERSION-postgres.tar.xz` beside itself. Those of 0.1.0 are
from commit 223807a. Never make them again with later code: users have what the release wrote.
"""

import asyncio
import base64
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

from deployment import FRAMEWORKS, MEMORY_IS_DOWN, PHOTO, SECRET_KEY, deployment, door, on, until

from bridge.config.settings import Settings
from bridge.maintenance.backup import back_up
from tests.support.model_server import calls, says
from tests.support.servers import PostgresServer, find_program

HOUR_S = 3600
FILE = {"base64": base64.b64encode(PHOTO.data).decode(), "name": "b.png", "media_type": "image/png"}


async def converse(chat):
    on(chat, "shop")
    for text in ("buy tea", "buy jam", "speak Welsh"):
        await chat.say(text, user="amy")
    await on(chat, "app").say("from the app", user="amy")
    addresses = [{"route": route, "address": "amy"} for route in ("shop", "app")]
    await door(chat, "POST", "/api/people", json={"addresses": addresses})
    await on(chat, "shop").say("buy rye", user="amy")

    await chat.say("look", user="files", files=[PHOTO])
    first = await door(chat, "POST", "messages", json=message("editor", "typo", id="m-1"))
    edit = {"thread_id": chat.thread_id("editor"), "message_id": first["history_ids"][0]}
    await door(chat, "POST", "thread/edit", json=edit | {"text": "mended", "wait_seconds": 30})
    for user in ("erased", "deleted", "forgetful", "pending", "redacted"):
        await chat.say(f"{user}-words", user=user)
    for number in range(12):
        await on(chat, "recap").say(f"Line {number}. " + "Some more words. " * 8)
    return first["message_id"]


def message(user, text, **fields):
    return {"user": user, "text": text, "wait_seconds": 30, **fields}


async def leave_work_open(chat, place):
    assert (await on(chat, "shop").say("ask", user="asked")).status == "paused"
    assert (await chat.say("refund", user="waiting")).status == "paused"
    behind = message("waiting", "behind", name="Wyn", files=[FILE], wait_seconds=0)
    behind_id = (await door(chat, "POST", "messages", json=behind))["message_id"]

    for route in FRAMEWORKS:
        place.server.script(says("Hello."))
        place.server.script(calls(("look_up", {"order": 14})), calls(("refund", {"amount": 40})))
        await on(chat, route).say("Hi")
        assert (await chat.say("Refund order 14")).status == "paused"
    assert place.desk.ran == [("look_up", 14)] * len(FRAMEWORKS)

    send_at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    later = {"address": "later", "text": "Your reminder.", "send_at": send_at}
    await door(on(chat, "app"), "POST", "thread/messages", json=later)
    place.application.rate_limit(HOUR_S)
    await chat.say("photo", user="limited")

    async def deferred():
        parts = await door(chat, "GET", "deliveries?status=pending")
        return any(part["reason"] for part in parts["items"])

    await until(deferred)
    return behind_id


async def erase(chat, revoked_key):
    """Each kind of deed that a file of receipts can hold."""
    on(chat, "shop")
    request = await door(chat, "POST", "/api/erasures", json={"address": "erased"})

    async def done():
        return (await door(chat, "GET", f"/api/erasures/{request['id']}"))["receipt"]

    receipt = await until(done)
    await door(chat, "DELETE", "thread", params={"thread_id": chat.thread_id("deleted")})
    ids = [(await chat.history("redacted"))[0].id]
    redaction = {"thread_id": chat.thread_id("redacted"), "message_ids": ids}
    await door(chat, "POST", "thread/redact", json=redaction)
    for text in ("/forget", "/forget confirm"):
        await door(chat, "POST", "messages", json=message("forgetful", text))
    await door(chat, "DELETE", "/api/conversations/dropped")
    await door(chat, "DELETE", f"/api/keys/{revoked_key['id']}")
    return receipt


async def leave_an_erasure_pending(chat):
    MEMORY_IS_DOWN.set()
    request = await door(chat, "POST", "/api/erasures", json={"address": "pending"})

    async def stuck():
        return (await door(chat, "GET", f"/api/erasures/{request['id']}"))["error"]

    await until(stuck)
    return request["id"]


async def write(folder, **options):
    options |= {"data_dir": folder / "data", "secret_key": SECRET_KEY}
    async with deployment(folder) as place, place.gateway(**options) as chat:
        notices = {"nothing_to_stop": "All quiet."}
        for name in ("stored", "dropped"):
            table = {"agent": "clerk", "channel": {"kind": "api"}, "notices": notices}
            await door(chat, "PUT", f"/api/conversations/{name}", json=table)
            await on(chat, name).say(f"{name}-words")
        limited = {"name": "till", "grants": ["send"], "routes": ["stored"]}
        key, revoked = [await door(chat, "POST", "/api/keys", json=limited) for _ in range(2)]
        facts = {"key": key["key"], "revoked_key": revoked["key"]}
        facts["first_id"] = await converse(chat)
        facts["summary"] = (await on(chat, "recap").say("Last")).answer
        facts["behind_id"] = await leave_work_open(chat, place)
        await back_up(Settings.load(**options), folder / "backup")
        facts["receipt"] = await erase(chat, revoked)
        command = [Path(sys.executable).with_name("threadbridge"), "erasures", "receipts"]
        environment = os.environ | {"BRIDGE_URL": chat.url, "BRIDGE_ADMIN_KEY": chat.admin_key}
        await asyncio.to_thread(
            subprocess.run, [*command, folder / "receipts.jsonl"], env=environment, check=True
        )
        facts["pending_erasure"] = await leave_an_erasure_pending(chat)
    MEMORY_IS_DOWN.clear()
    (folder / "facts.json").write_text(json.dumps(facts | {"written_at": time.time()}, indent=2))


def pack(folder, kind):
    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    path = Path(__file__).with_name(f"{version('threadbridge')}-{kind}.tar.xz")
    with tarfile.open(path, "w:xz") as packed:
        for each in sorted(folder.iterdir()):
            packed.add(each, each.name, filter=anonymous)


def main():
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(write(folder := Path(name)))
        pack(folder, "sqlite")
    with tempfile.TemporaryDirectory() as name, PostgresServer() as postgres:
        folder, url = Path(name), postgres.new_database()
        asyncio.run(write(folder, database_url=url, files_url=str(folder / "files")))
        dump = [find_program("pg_dump"), "--no-owner", "--inserts", url]
        lines = subprocess.check_output(dump, text=True).splitlines(keepends=True)
        # Plain SQL, without the lines that only psql reads.
        (folder / "database.sql").write_text("".join(x for x in lines if not x.startswith("\\")))
        pack(folder, "postgres")


if __name__ == "__main__":
    main()
