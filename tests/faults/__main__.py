"""The long run: `python -m tests.faults`."""

import gc
import shutil
import signal
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import uvloop

from tests.faults.faults import FAULTS
from tests.faults.harness import SETTINGS, TALKING, Plan, run
from tests.faults.launcher import SAFEGUARDS
from tests.faults.neighbours import KINDS, QUIET, p99

DATABASES = ("sqlite", "postgres")
ALWAYS_SHOWN = ("lost", "out of order", "committed twice", "revived", "left behind", "done twice")


@click.command(context_settings={"show_default": True})
@click.option("--faults", default=500, help="In all, shared between the databases.")
@click.option("--messages", default=100_000, help="At least this many, shared likewise.")
@click.option("--gap", default=Plan.gap_s, help="Seconds from one fault to the next.")
@click.option("--measure/--no-measure", default=True, help="Time the healthy route first.")
@click.option("--patience", default=Plan.patience_s, help="Seconds until an episode is overdue.")
@click.option("--seed", default=1)
@click.option("--database", type=click.Choice(DATABASES), multiple=True, default=DATABASES)
@click.option("--route", type=click.Choice(TALKING), multiple=True, default=TALKING)
@click.option("--conversations", default=Plan.conversations, help="At a time.")
@click.option("--only", type=click.Choice(list(FAULTS)), multiple=True, help="Kinds of fault.")
@click.option("--without", type=click.Choice(list(SAFEGUARDS)), help="A safeguard to switch off.")
def main(
    faults, messages, gap, measure, patience, seed, database, route, conversations, only, without
):
    """Serve mixed traffic under faults, and check the promises. Exits with 1 if one is broken."""
    # A full collection of the ledger would stall the provider, which lives in this process.
    gc.set_threshold(700, 10, 10**9)
    # An interrupt unwinds the run, which ends its processes. A shell's background job ignores it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    broken = False
    for name in database:
        share = {"faults": -(-faults // len(database)), "messages": -(-messages // len(database))}
        plan = Plan(
            database=name,
            seed=seed,
            timed_kills=3,
            only=only or tuple(FAULTS),
            gap_s=gap,
            patience_s=patience,
            measures=measure and not without,
            without=without or "",
            routes=route,
            conversations=conversations,
            **share,
        )
        folder, began = Path(tempfile.mkdtemp(prefix="threadbridge-faults-")), time.monotonic()
        print(f"{name}, seed {seed}, in {folder}", flush=True)
        report = uvloop.run(run(plan, folder))
        show(report, time.monotonic() - began)
        broken |= bool(report.violations)
        if not report.violations:
            shutil.rmtree(folder)
    raise SystemExit(int(broken))


def show(report, seconds):
    def listed(counts):
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())

    kinds = Counter(dict.fromkeys(ALWAYS_SHOWN, 0))
    kinds.update(kind for _, kind, _ in report.violations)
    print(f"  {report.faults.total()} faults in {seconds:.0f} s: {listed(report.faults)}")
    print(f"  {listed(report.counts)}")
    print(f"  {report.repeats.total()} steps ran again: {listed(report.repeats)}")
    if waits := report.recoveries_s:
        print(
            f"  with a lease of {SETTINGS['lease_seconds']} s, {len(waits)} turns of killed "
            f"workers began again in {statistics.median(waits):.2f} s (median), "
            f"{max(waits):.2f} s at most"
        )
    longest = ", ".join(f"{s:.0f} s on {route}" for route, s in sorted(report.longest_s.items()))
    print(f"  the longest episodes took {longest}")
    if report.waits_s:
        show_waits(report.waits_s)
    print(f"  no process took more than {report.most_bytes / 1e6:.0f} MB")
    print(f"  {listed(kinds)}")
    for shown in kinds:
        for promise, kind, detail in [each for each in report.violations if each[1] == shown][:10]:
            print(f"  {promise} {kind}: {detail}", flush=True)


def show_waits(waits_s):
    troubled = [s for stretch, seconds in waits_s.items() if stretch in KINDS for s in seconds]
    ratio = p99(troubled) / p99(waits_s[QUIET])
    print(f"  beside trouble, the healthy route's p99 was {ratio:.1f} times its quiet figure:")
    for stretch, seconds in (waits_s | {"all trouble": troubled}).items():
        print(f"    {stretch:16}{p99(seconds) * 1000:6.0f} ms, of {len(seconds)} messages")


main()
