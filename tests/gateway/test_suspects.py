"""Finding a poison message, on workers that are simulated in no time."""

import asyncio
import math
import selectors
from dataclasses import replace
from functools import partial

import pytest

from bridge.intake import admission
from bridge.threads.records import live_records, record_row
from bridge.threads.work import Trial, Work
from bridge.turn.suspects import Groups, Suspect
from tests.gateway.driving import Gated, ended, post

LEASE_S = 10


class Skipping(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer."""

    def __init__(self):
        self._now, selector = 0.0, selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, timeout):
        self._now += timeout
        return []

    def time(self):
        return self._now


class Deployment:
    """One worker at a time. A turn runs for its number of leases, and then ends or kills it."""

    def __init__(self, turns, poisons):
        self.turns, self.poisons, self.routes = turns, poisons, {}
        self.left = {n: Suspect(n, 2, None) for n in turns}
        self.failed, self.left_at_deaths, self.deaths = set(), [], 0

    def run_until_left(self, hung=frozenset()):
        """Gives the leases that it took."""
        with asyncio.Runner(loop_factory=Skipping) as runner:
            runner.run(self._run(hung))
            return runner.get_loop().time() / LEASE_S

    async def _run(self, hung):
        while self.left.keys() - hung:
            groups, running = Groups(LEASE_S, 500), set()
            tasks = {asyncio.create_task(self._turn(groups, n, running)) for n in self.left}
            while self.left.keys() - hung:
                done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                if any(task.result() for task in done):
                    self._die(running)
                    break
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _turn(self, groups, n, running):
        clock = asyncio.get_running_loop().time
        with groups.waiting(self.left[n], self.routes.get(n, "main"), clock()) as start:
            group = await start
            for other in self.left.keys() & group.joins:
                trial = self.left[other].trial._replace(alone=False)
                self.left[other] = replace(self.left[other], trial=trial)
            self.left[n] = replace(self.left[n], trial=self.left[n].tried_in(group, clock()))
            running.add(n)
            await asyncio.sleep(self.turns[n] * LEASE_S)
            if n in self.poisons:
                return True
            running.remove(n)
            del self.left[n]
            return False

    def _die(self, running):
        self.deaths += 1
        self.left_at_deaths.append(len(self.left))
        for n in running:
            self.left[n] = replace(self.left[n], deaths=self.left[n].deaths + 1)
            if self.left[n].guilty:
                self.failed.add(n)
                del self.left[n]


@pytest.mark.parametrize("poisons", [{0}, {99}, {3, 50, 51}])
@pytest.mark.parametrize(("kills_after", "most_deaths"), [(0, 7), (0.09, 10), (0.6, 10)])
def test_each_poison_is_found_and_no_other_is_blamed(poisons, kills_after, most_deaths):
    turns = {n: kills_after if n in poisons else 0.1 for n in range(100)}
    deployment = Deployment(turns, poisons)
    deployment.run_until_left()
    assert deployment.failed == poisons
    assert deployment.deaths <= most_deaths * len(poisons)


@pytest.mark.parametrize("poison", [0, 40, 99])
def test_one_death_clears_most_neighbours_of_a_poison_that_kills_at_once(poison):
    deployment = Deployment(dict.fromkeys(range(100), 0.5) | {poison: 0.02}, {poison})
    deployment.run_until_left()
    assert deployment.left_at_deaths[1] <= 12
    assert deployment.left_at_deaths[2] <= 2


def test_suspects_that_hang_keep_no_other_from_its_turn():
    hung = set(range(8))
    deployment = Deployment(dict.fromkeys(hung, math.inf) | {8: 0.1}, set())
    deployment.left |= {n: Suspect(n, 2 + n % 4, Trial(2, 1)) for n in hung}
    deployment.left[8] = Suspect(8, 3, Trial(2, 1))
    assert deployment.run_until_left(hung) < 8
    assert deployment.left.keys() == hung


def test_a_long_wait_does_not_start_again_with_every_lost_lease():
    async def waited(began_leases_ago, route):
        groups, clock = Groups(LEASE_S, 500), asyncio.get_running_loop().time
        with groups.waiting(Suspect(0, 2, None), "hung", clock()) as ahead:
            await ahead
            trial, since = Trial(5, 2, began_at=1000 - began_leases_ago * LEASE_S), clock()
            with groups.waiting(Suspect(1, 6, trial), route, 1000) as start:
                await start
        return round((clock() - since) / LEASE_S)

    with asyncio.Runner(loop_factory=Skipping) as runner:
        cases = (15, "other"), (17, "other"), (17, "hung")
        assert [runner.run(waited(*case)) for case in cases] == [16, 1, 16]


def test_the_wait_of_another_route_does_not_grow_with_those_that_hang():
    hung = set(range(50))
    deployment = Deployment(dict.fromkeys(hung, math.inf) | {50: 0.1}, set())
    deployment.left = {n: Suspect(n, 4 + n // 50, Trial(3, 1)) for n in deployment.left}
    deployment.routes[50] = "other"
    assert deployment.run_until_left(hung) < 9


@pytest.mark.parametrize("route", ["main", "other"])
@pytest.mark.parametrize(("poison", "innocent"), [(0, 6), (6, 3), (6, 12), (3, 3)])
@pytest.mark.parametrize("poisons", [{0}, {1}])
def test_a_slow_turn_is_not_blamed_for_a_poison_that_joins_it(poisons, poison, innocent, route):
    deployment = Deployment({n: poison if n in poisons else innocent for n in (0, 1)}, poisons)
    deployment.routes[1] = route
    deployment.run_until_left()
    assert deployment.failed == poisons


async def test_a_suspect_is_answered_beside_one_that_hangs_and_neither_ran_alone(
    gateway, monkeypatch
):
    monkeypatch.setattr(admission, "record_row", partial(record_row, unfinished_runs=2))
    agent = Gated()

    async def alone(sent):
        record_id = int(sent.json["message_id"])
        rows = await chat.gateway.store.query(live_records, [record_id])
        return Work.decode(rows[record_id].work).trial.alone

    async with gateway(agent.reply, lease_seconds=0.3) as chat:
        hung = await post(chat, "slow", "amy")
        await agent.running()
        assert await alone(hung)
        quick = await post(chat, "hi", "zed")
        assert (await ended(chat, quick))["status"] == "answered"
        assert (await alone(hung), await alone(quick)) == (False, False)
        agent.gate.set()
