"""Times doors, commands and the console's screens on a small and a large store, on SQLite.

    python -m benchmarks.doors [doors] [commands] [screens] [--only PATTERN] [--rounds 5]

The stores have 1,000 and 100,000 threads, and `stores.py` says what else. They are kept between
runs, and one embedded process serves a copy of each. A figure is the median of calls made one at a
time. It fails if a door or a command is neither timed nor skipped with a reason in `cases.py`.
"""

import argparse
import asyncio
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.deployment import COMMAND, KEY, SECRET, deploy, print_table
from benchmarks.doors import cases
from benchmarks.doors.screens import console
from benchmarks.doors.stores import kept_store
from benchmarks.doors.subjects import Subjects
from bridge.store import open_store
from tests.support.whatsapp import FakeWhatsApp

SIZES = 1_000, 100_000
KINDS = "doors", "commands", "screens"
ROUTES = """
[agents.desk]
kind = "python"
target = "benchmarks.bot:desk"

[routes.desk]
agent = "desk"
channel = {{ kind = "api" }}

[routes.web]
agent = "desk"
channel = {{ kind = "web", identity_secret = "{secret}", network_messages_per_hour = 0 }}

[routes.phone]
agent = "bot"
allow = "pairing"
channel = {{ {phone} }}
"""


class Timer:
    def __init__(self, subjects, given):
        self._subjects, self._gateway, self._given = subjects, subjects.gateway, given
        self.figures = {}

    async def doors(self, calls):
        for call in calls:

            async def send(names, call=call):
                fields = json.loads(_filled(json.dumps(call.fields), names))
                where = "params" if call.method in ("GET", "DELETE") else "json"
                path, key = _filled(call.path, names), names.get("key", KEY)
                await self._gateway.door(call.method, path, key, **{where: fields})

            name = ": ".join(filter(None, (call.door, call.case)))
            await self._measure(name, call.subject, _timed(send), call.once)

    async def commands(self, folder):
        for name, (subject, arguments) in cases.COMMANDS.items():

            async def run(names, typed=f"{name} {arguments}"):
                words = _filled(typed, names).split()
                options = {"cwd": folder, "env": self._gateway.environment, "capture_output": True}
                done = await asyncio.to_thread(subprocess.run, [COMMAND, *words], **options)
                assert done.returncode == 0, (words, done.stdout, done.stderr)

            await self._measure(f"threadbridge {name}", subject, _timed(run))

    async def screens(self):
        async with console(self._gateway.url) as (links, move_ms):
            for place in [*links, "#inbox/test/{handle}", "#threads/test/{handle}"]:

                async def move(names, place=place):
                    return await move_ms(_filled(place, names))

                await self._measure(f"console{place}", "thread", move)

    async def _measure(self, name, subject, take_ms, once=False):
        if re.search(self._given.only, name):
            rounds = range(1 if once else self._given.rounds)
            try:
                times = [await take_ms(await getattr(self._subjects, subject)()) for _ in rounds]
            except AssertionError as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                times = [math.nan]
            self.figures[name] = float(statistics.median(times))


def _filled(text, names):
    return re.sub(r"\{(\w+)\}", lambda found: str(names[found[1]]), text)


def _timed(act):
    async def take_ms(names):
        began = time.perf_counter()
        await act(names)
        return 1000 * (time.perf_counter() - began)

    return take_ms


async def measure(threads, given):
    kept = await kept_store(given.stores, threads)

    async def copy(url):
        (path := Path(url.removeprefix("sqlite:///"))).parent.mkdir()
        shutil.copy(kept, path)
        # Or the first commit would wait for the whole copy to reach the disk.
        with path.open("rb") as file:
            os.fsync(file)

    async with FakeWhatsApp() as whatsapp:
        phone = ", ".join(f'{key} = "{value}"' for key, value in whatsapp.config().items())
        routes = ROUTES.format(secret=SECRET, phone=phone)
        async with (
            deploy(prepare=copy, more_routes=routes) as gateway,
            open_store(gateway.database_url) as store,
        ):
            timer, kinds = Timer(Subjects(gateway, store, threads), given), given.kinds or KINDS
            if "doors" in kinds:
                await timer.doors(cases.CALLS)
            if "commands" in kinds:
                with tempfile.TemporaryDirectory() as folder:
                    await timer.commands(folder)
            if "screens" in kinds:
                await timer.screens()
            if "doors" in kinds:
                await timer.doors(cases.LAST_CALLS)
    return timer.figures


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", metavar="|".join(KINDS))
    parser.add_argument("--only", default="", help="a pattern in the names to time")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, nargs="+", default=SIZES)
    kept_in = Path(tempfile.gettempdir(), "threadbridge-stores")
    parser.add_argument("--stores", type=Path, default=kept_in, help="where they are kept")
    given = parser.parse_args()
    if unknown := {*given.kinds} - {*KINDS}:
        parser.error(f"choose from {', '.join(KINDS)}, not {', '.join(unknown)}")
    if names := cases.unaccounted():
        sys.exit(f"Neither timed nor skipped, or no longer there: {', '.join(names)}")
    columns = [await measure(threads, given) for threads in given.threads]
    rows = [[name, *(each[name] for each in columns)] for name in columns[0]]
    headings = ["ms", *(f"{threads:,} threads" for threads in given.threads), "ratio"]
    print_table(headings, [[*row, row[-1] / row[1]] for row in rows])
    if any(math.isnan(figure) for each in columns for figure in each.values()):
        sys.exit("Some calls failed.")


if __name__ == "__main__":
    asyncio.run(main())
