"""One run: traffic and faults together, then calm, then the checks."""

import asyncio
import itertools
import math
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import redis.asyncio

from tests.faults import acts, checker, journal, neighbours, steps
from tests.faults.faults import FAULTS, ROLES, Faults
from tests.faults.launcher import WITHOUT
from tests.faults.ledger import Endpoint, Ledger, Provider
from tests.faults.model import Model
from tests.faults.routes import HEALTHY, MOVING, ROUTES, UNRULY, write_routes
from tests.faults.traffic import Traffic
from tests.support.cluster import Cluster
from tests.support.relay import Relay
from tests.support.scripting import eventually
from tests.support.servers import PostgresServer, RedisServer

SETTINGS = {
    "lease_seconds": 1,
    "settle_seconds": 2,
    "turn_timeout_seconds": 15,
    "shutdown_grace_seconds": 1,
    "max_concurrent_turns": 64,
    "stranded_grace_seconds": 2,
    "sync_door_wait_seconds": 3,
}
TALKING = tuple(name for name, route in ROUTES.items() if route.moods)
_AT_ONCE = 3


@dataclass(frozen=True, kw_only=True)
class Plan:
    database: str
    faults: int
    messages: int
    seed: int = 1
    conversations: int = 300
    routes: tuple[str, ...] = TALKING
    """The conversations are dealt out among them. The first also has the troubled chats."""
    gap_s: float = 0.7
    """Between one fault and the next."""
    patience_s: float = 120
    """The longest that an episode of a conversation may take."""
    timed_kills: int = 0
    only: tuple[str, ...] = tuple(name for name, kind in FAULTS.items() if not kind.lasts)
    """Kinds of fault."""
    measures: bool = False
    """Whether it begins by timing the healthy route beside each kind of neighbours' trouble."""
    without: str = ""
    """A safeguard to switch off. The run then ends at its first violation."""


@dataclass
class Report:
    violations: list
    counts: Counter
    faults: Counter
    repeats: Counter
    """Of steps, by the kind of fault that each is matched to."""
    recoveries_s: list
    waits_s: dict
    """The healthy route's, by stretch."""
    most_bytes: int
    longest_s: dict
    """The longest episode on each route."""


async def run(plan, folder):
    ledger, chance = Ledger(), random.Random(plan.seed)
    names = dict.fromkeys([*plan.routes, HEALTHY, UNRULY])
    async with AsyncExitStack() as stack:
        postgres = None
        if plan.database == "postgres":
            postgres = stack.enter_context(PostgresServer(log=folder / "postgres.log"))
        url = postgres.new_database() if postgres else f"sqlite:///{folder}/data/bridge.db"
        relay = None
        if postgres and "fail_over" in plan.only:
            relay = await stack.enter_async_context(Relay(postgres.port))
            relay.refusing = True
            url = url.replace("@", f"@127.0.0.1:{relay.port},")
        model = await stack.enter_async_context(Model(ledger))
        webhook = await stack.enter_async_context(Endpoint(ledger))
        providers = {
            name: await stack.enter_async_context(Provider(ledger)) for name in (*names, MOVING)
        }
        servers = providers[plan.routes[0]], stack.enter_context(RedisServer())
        stack.enter_context(journal.reading(folder, ledger.on_entry))
        cluster = await stack.enter_async_context(Cluster(folder, url, *servers, "tests.faults"))
        write_routes(folder, providers, model.url, webhook)
        cluster.settings |= SETTINGS
        cluster.environment[WITHOUT] = plan.without
        rate = plan.messages / (plan.faults * plan.gap_s)
        traffic = Traffic(
            cluster, ledger, providers, webhook, per_second=rate, patience_s=plan.patience_s
        )
        faults = Faults(traffic, model, postgres, relay, chance)
        async with asyncio.TaskGroup() as group:
            keepers = [group.create_task(faults.keep_running(role)) for role in ROLES]
            await faults.all_running()
            keepers += [group.create_task(traffic.retry_held(route)) for route in names]
            kills, timed = await _storm(plan, traffic, faults, ledger)
            await _check(cluster, ledger, plan)
            for keeper in keepers:
                keeper.cancel()
    counts, repeats = (
        _count(ledger) + traffic.done,
        steps.repeats(ledger, SETTINGS["lease_seconds"]),
    )
    if postgres:
        counts["deadlocks"] = postgres.log.read_text().count("deadlock detected")
    figures = _moved(ledger, kills), neighbours.waits(ledger, timed), ledger.most_bytes
    return Report(ledger.violations, counts, faults.done, repeats, *figures, traffic.longest_s)


async def _storm(plan, traffic, faults, ledger):
    async with asyncio.TaskGroup() as group:
        starting = (
            group.create_task(traffic.converse(route, random.Random(f"{plan.seed} {n}")))
            for n, route in zip(range(plan.conversations), itertools.cycle(plan.routes))
        )
        talking = list(itertools.islice(starting, neighbours.CONVERSATIONS))
        timed = await neighbours.measure(traffic, faults, group) if plan.measures else {}
        talking += starting
        group.create_task(traffic.make_trouble(plan.routes[0]))
        await _inject(plan, faults, ledger, group)
        kills = []
        for _ in range(plan.timed_kills):
            await faults.all_running()
            await asyncio.sleep(SETTINGS["settle_seconds"])
            kills.append(await faults.inject("kill_worker"))
        traffic.calm.set()
        await eventually(
            lambda: (
                plan.without
                or ledger.acknowledged >= plan.messages
                or all(task.done() for task in talking)
            ),
            None,
        )
        traffic.running = False
    return kills, timed


async def _inject(plan, faults, ledger, beside):
    slots = asyncio.Semaphore(_AT_ONCE)
    async with asyncio.TaskGroup() as group:
        for kind in faults.schedule(plan.faults, plan.only):
            await asyncio.gather(asyncio.sleep(plan.gap_s), slots.acquire())
            if FAULTS[kind].lasts:
                slots.release()
                beside.create_task(faults.inject(kind))
            else:
                group.create_task(faults.inject(kind)).add_done_callback(lambda _: slots.release())
            if plan.without:
                checker.check(ledger, SETTINGS["lease_seconds"], finished=False)
                if ledger.violations:
                    return


async def _check(cluster, ledger, plan):
    def remembered():
        return checker.remembered(ledger, cluster.memories())

    def is_calm():
        return not (remembered() or checker.unsent_notices(ledger) or acts.unsent_interims(ledger))

    # What a stalled agent wrote after a delete is erased one turn deadline later.
    with suppress(TimeoutError):
        await eventually(lambda: plan.without or is_calm(), plan.patience_s)
    for generation in remembered():
        ledger.violate("Forgotten", "revived", f"the agent still remembers {generation}")
    checker.check(ledger, SETTINGS["lease_seconds"])
    async with redis.asyncio.Redis.from_url(cluster.redis.url) as client:
        await client.config_set("rdbcompression", "no")
        await client.save()
    in_redis = (cluster.redis.folder / "dump.rdb").read_bytes()
    checker.check_traces(ledger, "Redis", in_redis, holds_content=False)
    checker.check_traces(ledger, "the logs", cluster.logged_bytes(), holds_content=False)
    checker.check_traces(ledger, "the data folder", cluster.stored_bytes(), holds_content=True)


def _count(ledger):
    messages = ledger.messages.values()
    return Counter(
        {
            "messages": ledger.acknowledged,
            "turns run again": sum(
                len(m.journal["began"]) > 1 + (m.kind == "question") for m in messages
            ),
            "turns put back": sum(bool(m.journal["put back"]) for m in messages),
            "steps": sum(len({run["name"] for run in m.journal["step"]}) for m in messages),
            "interim messages": sum(acts.was_said(m) for m in messages),
            "repeated replies": sum(len(m.replies) - len(set(m.replies)) for m in messages),
            "turns that found every slot hogged": sum(
                run["at"] > float(m.moods[1])
                for m in messages
                if "hog" in m.moods
                for run in m.journal["began"][:1]
            ),
            "workers ended by agents": sum(len(m.journal["killed"]) for m in messages),
            "replies held for an operator": sum(m.held for m in messages),
            "turns failed after repeated deaths": sum(
                any(each["reason"] == checker.DIED for each in m.journal["failed"])
                for m in messages
            ),
        }
    )


def _moved(ledger, kills):
    """For each turn that one of these kills cut short, the time until it began again."""
    killed_at, waits = {kill.pid: kill.ended for kill in kills}, []
    for message in ledger.messages.values():
        waited = message.kind != "turn" or message.journal["put back"]
        runs = () if waited else message.journal["began"]
        for cut, again in itertools.pairwise(runs):
            if again["at"] > killed_at.get(cut["pid"], math.inf):
                waits.append(again["at"] - killed_at[cut["pid"]])
    return waits
