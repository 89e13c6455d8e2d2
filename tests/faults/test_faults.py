import pytest

from tests.faults.harness import Plan, run

pytestmark = pytest.mark.timeout(400)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_the_promises_hold_under_every_brief_kind_of_fault(tmp_path, database):
    plan = Plan(database=database, faults=21, gap_s=0.45, messages=300, conversations=60)
    report = await run(plan, tmp_path)
    assert report.violations == []
    assert report.faults.total() == plan.faults
    for kind in ("questions", "operator sends", "links", "redactions", "deletes"):
        assert report.counts[kind]
    for kind in ("steps", "turns put back", "failures", "stops"):
        assert report.counts[kind]
    for kind in ("interim messages", "presses", "events", "reminders", "forms"):
        assert report.counts[kind]
    assert report.counts["questions to operators"]


@pytest.mark.parametrize(
    ("safeguard", "fault", "broken"),
    [
        ("fencing", "freeze_worker", ("Once", "committed twice")),
        ("second-guard", "provider_limits", ("Nothing lost", "lost")),
        ("sweep", "restart_redis", ("Nothing lost", "lost")),
    ],
)
async def test_the_checker_notices_a_missing_safeguard(tmp_path, safeguard, fault, broken):
    plan = Plan(
        database="sqlite",
        faults=100,
        messages=10_000,
        conversations=60,
        routes=("plain",),
        patience_s=10 if safeguard == "sweep" else 60,
        only=(fault,),
        without=safeguard,
    )
    report = await run(plan, tmp_path)
    assert broken in [violation[:2] for violation in report.violations]
