import asyncio
import time
from enum import StrEnum
from functools import partial

import pytest
from structlog.testing import capture_logs

from tests.lanes.helpers import Recorder, soon, until


@pytest.fixture
async def jobs(backend_url, connect):
    return (await connect(backend_url)).jobs


async def test_a_job_runs_when_due_and_not_before(jobs, background):
    ran_at = {}

    async def handle(row_id):
        ran_at[row_id] = time.time()

    await jobs.defer("retry", 1, time.time() + 3600)
    background(jobs.run({"retry": handle}))
    await jobs.defer("retry", 2, 0)
    await until(lambda: ran_at)
    due_at = time.time() + 0.3
    await jobs.defer("retry", 3, due_at)
    await until(lambda: 3 in ran_at)
    assert list(ran_at) == [2, 3]
    assert ran_at[3] >= due_at


async def test_deferring_a_waiting_job_again_adds_nothing(jobs, background):
    ran = Recorder()
    for row_id, due_at in [(1, 5.0), (1, 5.0), (1, 6.0), (2, 7.0)]:
        await jobs.defer("retry", row_id, due_at)
    await jobs.defer(StrEnum("Job", ["RETRY"]).RETRY, 1, 5)
    background(jobs.run({"retry": ran.handle}))
    await until(lambda: 2 in ran and len(ran) >= 3)
    assert sorted(ran) == [1, 1, 2]


async def test_a_handler_may_defer_its_own_job_again(jobs, background):
    ran = []

    async def handle(row_id):
        ran.append(row_id)
        if len(ran) == 1:
            await jobs.defer("retry", row_id, 5.0)

    await jobs.defer("retry", 1, 5.0)
    background(jobs.run({"retry": handle}))
    await until(lambda: ran == [1, 1])
    assert ran == [1, 1]


async def test_hung_jobs_block_no_others_and_end_with_the_worker(jobs, background):
    hanging, ran = set(), Recorder()

    async def hang(row_id):
        hanging.add(row_id)
        try:
            await asyncio.Event().wait()
        finally:
            hanging.remove(row_id)

    await asyncio.gather(*(jobs.defer("retry", row_id, 5.0) for row_id in range(100)))
    worker = background(jobs.run({"retry": hang}))
    await until(lambda: len(hanging) == 100)
    worker.cancel()
    await soon(asyncio.wait([worker]))
    assert not hanging

    await jobs.defer("retry", 0, 5.0)
    background(jobs.run({"retry": ran.handle}))
    await until(lambda: ran)
    assert ran == [0]


async def test_a_job_with_no_handler_is_in_the_way_of_none(jobs, background):
    ran = Recorder()
    await jobs.defer("of a later version", 1, 5.0)
    background(jobs.run({"retry": ran.handle}))
    await jobs.defer("retry", 2, 6.0)
    await until(lambda: ran)
    assert ran == [2]


@pytest.mark.slow
async def test_each_of_a_crowd_of_jobs_runs_once_under_its_own_name_and_none_early(
    jobs, background
):
    now, ran = time.time(), []
    due = {(("retry", "erase")[n % 2], n): now - 0.5 + n / 2000 for n in range(3000)}

    async def handle(name, row_id):
        ran.append((name, row_id, time.time()))

    background(jobs.run({name: partial(handle, name) for name in ("retry", "erase")}))
    await asyncio.gather(*(jobs.defer(*job, due_at) for job, due_at in due.items()))
    await until(lambda: len(ran) >= len(due))
    assert sorted(job[:2] for job in ran) == sorted(due)
    assert all(at >= due[name, row_id] for name, row_id, at in ran)


async def test_a_failed_job_is_logged_by_its_error_type_alone(jobs, background, caplog):
    async def fail(row_id):
        raise ValueError("private")

    caplog.set_level("INFO")
    await jobs.defer("retry", 1, 5.0)
    with capture_logs() as logs:
        background(jobs.run({"retry": fail}))
        await until(lambda: logs)
    assert {entry["row"]: entry["error"] for entry in logs} == {1: "ValueError"}
    assert "private" not in str(logs)
    assert not [record for record in caplog.records if record.name.startswith("arq")]
