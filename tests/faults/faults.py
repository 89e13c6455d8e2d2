"""Keeping a cluster's processes running, and doing them harm."""

import asyncio
import resource
import signal
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from typing import NamedTuple

import asyncpg
import psutil
import redis.asyncio

from tests.faults.journal import AGENTS_EXIT
from tests.faults.ledger import Strike
from tests.faults.routes import HEALTHY, MOVING, UNRULY, write_routes
from tests.support.scripting import eventually

ROLES = ("web", "web", "worker", "worker", "worker")


class Kind(NamedTuple):
    weight: int
    needs: str | None = None
    """What it needs to itself."""
    cuts: str | None = None
    """See `Strike`. Only such a fault excuses the repeat of a step."""
    lasts: bool = False
    """Whether it takes many seconds. Others start meanwhile, and short runs leave it out."""


FAULTS = {
    "kill_worker": Kind(12, cuts="own"),
    "kill_web": Kind(5),
    "restart_worker": Kind(3, cuts="own"),
    # It may wake with a claim that it has lost, and begin a turn that another is running.
    "freeze_worker": Kind(10, cuts="any"),
    "freeze_web": Kind(4),
    "empty_redis": Kind(8, "redis", cuts="any"),
    "restart_redis": Kind(5, "redis", cuts="any"),
    "freeze_redis": Kind(3, "redis", cuts="any"),
    "cut_redis": Kind(6, "redis", cuts="any"),
    "restart_postgres": Kind(5, "postgres"),
    "cut_postgres": Kind(7, "postgres"),
    "fail_over": Kind(0.5, "postgres", lasts=True),
    "fill_disk": Kind(8, "sqlite"),
    "provider_fails": Kind(6),
    "provider_limits": Kind(4),
    "provider_drops": Kind(6),
    "provider_hangs": Kind(6),
    "provider_stalls": Kind(1, "stall", lasts=True),
    "model_fails": Kind(4, "model"),
    "model_limits": Kind(4, "model"),
    "model_cuts": Kind(4, "model"),
    "model_refuses": Kind(4, "model"),
    "agent_blocks": Kind(4),
    "agent_exits": Kind(4),
    "agent_hangs": Kind(1, lasts=True),
    "agent_hogs": Kind(1, "slots", lasts=True),
    # Each of its kills is a strike of its own.
    "agent_kills": Kind(0.5, "poison", lasts=True),
    # Likewise each of its restarts.
    "rename_route": Kind(0.5, "deploy", lasts=True),
}
_TROUBLE_S, _POLL_S = 4, 0.1
_CUT = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
          WHERE datname = current_database() AND pid <> pg_backend_pid()"""


class Faults:
    """Each kind in FAULTS is a method. One that strikes a process returns it."""

    arrival_s = 1
    """How long a crowd of chats takes to arrive."""

    def __init__(self, traffic, model, postgres, relay, chance):
        self._traffic, self._cluster, self._ledger = traffic, traffic.cluster, traffic.ledger
        self._model, self._postgres, self._relay, self._chance = model, postgres, relay, chance
        spared = (HEALTHY, UNRULY, MOVING)
        self._providers = [each for name, each in traffic.providers.items() if name not in spared]
        self._lease_s = self._cluster.settings["lease_seconds"]
        self._locks = defaultdict(asyncio.Lock)
        self._untouched, self._ended = [], set()
        self._moving = MOVING
        self.done = Counter()

    async def keep_running(self, role):
        """What a process manager does."""
        absence = Strike("dead", None)
        while True:
            process = self._cluster.spawn(role)
            # It may start while the database is away, and then it exits.
            with suppress(AssertionError, psutil.NoSuchProcess):
                self._untouched.append(await process.ready())
                absence.ended, usage = time.time(), psutil.Process(process.pid)
                while process.alive:
                    self._ledger.most_bytes = max(self._ledger.most_bytes, usage.memory_info().rss)
                    await asyncio.sleep(_POLL_S)
                absence = Strike("dead", None, time.time() - _POLL_S)
                self._ledger.absences += [absence] * (role == "worker")
                if process not in self._ended and await process.exit_code() != AGENTS_EXIT:
                    self._ledger.violate("Apart", "crashed", process.log_path)

    async def all_running(self):
        await eventually(lambda: sum(p.alive for p in self._untouched) == len(ROLES), 120)

    def schedule(self, count, kinds):
        """Every kind of fault that this database can have comes once before any comes twice."""
        absent = "postgres" if self._cluster.on_sqlite else "sqlite"
        kinds = [kind for kind in kinds if FAULTS[kind].needs != absent]
        self._chance.shuffle(kinds)
        weights = [FAULTS[kind].weight for kind in kinds]
        return (kinds + self._chance.choices(kinds, weights, k=count))[:count]

    async def inject(self, kind):
        _, needs, cuts, _ = FAULTS[kind]
        async with self._locks[needs] if needs else asyncio.Lock():
            self._ledger.strikes.append(strike := Strike(kind, cuts))
            process = await getattr(self, kind)()
            strike.ended, strike.pid = time.time(), process and process.pid
        self.done[kind] += 1
        return strike

    async def kill_worker(self):
        return await self._kill("worker")

    async def kill_web(self):
        await self._kill("web")

    async def restart_worker(self):
        return await self._stop(await self._take("worker"))

    async def freeze_worker(self):
        return await self._freeze_one("worker")

    async def freeze_web(self):
        await self._freeze_one("web")

    async def empty_redis(self):
        await self._tell_redis("FLUSHALL")

    async def restart_redis(self):
        await self._restart(self._cluster.redis)

    async def freeze_redis(self):
        await self._freeze(self._cluster.redis.process.send_signal)

    async def cut_redis(self):
        for kind in ("normal", "pubsub"):
            await self._tell_redis("CLIENT", "KILL", "TYPE", kind)

    async def restart_postgres(self):
        await self._restart(self._postgres)

    async def cut_postgres(self):
        connection = await asyncpg.connect(self._cluster.settings["database_url"])
        await connection.execute(_CUT)
        await connection.close()

    async def fail_over(self):
        """Open connections go silent, and new ones reach the same data.

        The URL names the relay first, and it takes connections only for this. It runs on the
        harness's busy loop, where it adds milliseconds to each statement."""
        self._relay.refusing = False
        await self.cut_postgres()
        await asyncio.sleep(_TROUBLE_S)
        self._relay.refusing = True
        self._relay.go_silent()

    async def fill_disk(self):
        """No process can write to any file, its log included."""
        with self._file_size_limit(1):
            await asyncio.sleep(self._chance.uniform(0.2, 1.5))

    async def provider_fails(self):
        for provider in self._providers:
            provider.refuse(502, "Bad Gateway", text="violet", times=20)

    async def provider_limits(self):
        for provider in self._providers:
            provider.rate_limit(1, text="violet", times=20)

    async def provider_drops(self):
        for provider in self._providers:
            provider.drop(accepted=self._chance.random() < 0.5, text="violet", times=10)

    async def provider_hangs(self):
        hang_s = self._cluster.settings["settle_seconds"] + 1
        for provider in self._providers:
            release = provider.hang(text="violet", times=10)
            asyncio.get_running_loop().call_later(hang_s, release.set)

    async def provider_stalls(self):
        """One route's provider answers nothing, while a hundred chats wait for two replies each."""
        with self._traffic.providers[UNRULY].stalled():
            crowd = asyncio.create_task(self._crowd(100, "", ""))
            await asyncio.sleep(_TROUBLE_S + self.arrival_s)
        await crowd

    async def model_fails(self):
        self._model.down = self._chance.choice([500, 502, 503, 529])
        await asyncio.sleep(self._outage_s())
        self._model.down = None

    async def model_limits(self):
        self._model.limited_until = time.time() + (wait_s := self._outage_s())
        await asyncio.sleep(wait_s)

    async def model_cuts(self):
        self._model.cut = self._chance.choice(["error", "silence", "reset"])
        await asyncio.sleep(self._outage_s())
        self._model.cut = None

    async def model_refuses(self):
        await self._model.stop()
        await asyncio.sleep(self._outage_s())
        await self._model.start()

    async def agent_blocks(self):
        await self._misbehave(f"block {self._lease_s * self._chance.uniform(0.5, 2.5):.2f}")

    async def agent_exits(self):
        await self._misbehave("exit here", "exit task", "exit thread")

    async def agent_hangs(self):
        await self._misbehave(*["hang task", "hang thread"] * 4)

    async def agent_hogs(self):
        """More turns than all workers have slots, which end at the same moment."""
        await self.outnumber_slots(f"hog {time.time() + _TROUBLE_S + self.arrival_s:.2f}")

    async def outnumber_slots(self, mood):
        slots = self._cluster.settings["max_concurrent_turns"] * ROLES.count("worker")
        await self._crowd(slots + 20, mood)

    async def agent_kills(self):
        await self._misbehave("kill")

    async def rename_route(self):
        old, self._moving = self._moving, f"{MOVING}{self.done['rename_route']}"
        await self._traffic.strand(old, self._deploy)
        await self._traffic.ask_once(self._moving)

    async def _deploy(self):
        """Each process that may have read the old file is restarted, one after another."""
        servers = self._traffic.providers, self._model.url, self._traffic.webhook
        write_routes(self._cluster.folder, *servers, self._moving)
        for process in [each for each in self._cluster.processes if each.alive]:
            await eventually(lambda p=process: p in self._untouched or not p.alive, 120)
            if process.alive:
                self._untouched.remove(process)
                self._ledger.strikes.append(
                    strike := Strike("rename_route", "own", pid=process.pid)
                )
                await self._stop(process)
                strike.ended = time.time()
                await asyncio.sleep(self._lease_s)

    async def _misbehave(self, *moods):
        """Each in a chat of its own, with a plain message behind it."""
        await asyncio.gather(*(self._traffic.ask_once(UNRULY, mood, "") for mood in moods))

    async def _crowd(self, chats, *moods):
        async with asyncio.TaskGroup() as group:
            for _ in range(chats):
                group.create_task(self._traffic.ask_once(UNRULY, *moods))
                await asyncio.sleep(self.arrival_s / chats)

    def _outage_s(self):
        return self._chance.uniform(0.5, 3)

    async def _take(self, role):
        found = await eventually(
            lambda: [p for p in self._untouched if p.role == role and p.alive], 120
        )
        self._untouched.remove(process := self._chance.choice(found))
        return process

    async def _kill(self, role):
        self._ended.add(process := await self._take(role))
        process.signal(signal.SIGKILL)
        return process

    async def _stop(self, process):
        self._ended.add(process)
        if (code := await process.terminate()) not in (0, AGENTS_EXIT):
            self._ledger.violate("Apart", "crashed", f"{process.log_path} ended with {code}")
        return process

    async def _freeze_one(self, role):
        process = await self._take(role)
        await self._freeze(process.signal)
        self._untouched.append(process)
        return process

    async def _freeze(self, send_signal):
        send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(self._lease_s * self._chance.uniform(0.5, 2.5))
        finally:
            send_signal(signal.SIGCONT)

    async def _restart(self, server):
        await asyncio.to_thread(server.stop)
        await asyncio.sleep(self._chance.uniform(0, 0.5))
        await asyncio.to_thread(server.start)

    async def _tell_redis(self, *command):
        async with redis.asyncio.Redis.from_url(self._cluster.redis.url) as client:
            await client.execute_command(*command)

    @contextmanager
    def _file_size_limit(self, size):
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        started = [p for p in self._cluster.processes if p.alive and p.started]

        def limit(limits):
            for process in started:
                if process.alive:
                    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)

        limit((size, usual[1]))
        try:
            yield
        finally:
            limit(usual)
