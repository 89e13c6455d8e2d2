"""Threadbridge beside other gateways, on the same work, all on loopback.

    python -m benchmarks.peers throughput model --rounds 3

A Telegram webhook goes in, and the right reply must come out through `sendMessage`. `threadbridge`
is a web process and a worker on Redis, and `embedded` is one process; both are on SQLite, with
default durability. The peers are aiogram and Vercel's Chat SDK (`chat-ts`), with the bots in
`bots/`. They are installed into `.peers/`, at pinned versions.

It needs Linux, two CPUs, redis-server, Node.js 20 and Python 3.12. Machines are noisy: run
nothing else, and compare only figures from one round.
"""

import argparse
import gc
import resource
import sys

import uvloop

from benchmarks.deployment import print_table
from benchmarks.peers.scenarios import SCENARIOS, TIMED
from benchmarks.peers.targets import OURS, PEERS, prepare


def ratio(name, figures):
    """Of one of ours, against the round's fastest peer."""
    best = max((figures[peer]["turns/s"] for peer in PEERS if peer in figures), default=0)
    return f"{figures[name]['turns/s'] / best:.2f}×" if best and name in OURS else ""


def compare(scenario, targets, rounds, seconds):
    options = {"seconds": seconds} if seconds and scenario in TIMED else {}
    rows = []
    for number in range(1, rounds + 1):
        figures = {}
        for target in targets:
            print(f"{scenario}, round {number}: {target.name}", file=sys.stderr)
            figures[target.name] = uvloop.run(SCENARIOS[scenario](target, **options))
        for name, each in figures.items():
            row = {"round": number, "target": name}
            if scenario in TIMED and scenario != "latency":
                row["to the best peer"] = ratio(name, figures)
            rows.append(
                row | {k: f"{v:.2f}" if 0 < v < 10 and v % 1 else v for k, v in each.items()}
            )
    headings = list(max(rows, key=len))
    print(f"\n{scenario}: {SCENARIOS[scenario].__doc__}")
    print_table(headings, [[row.get(heading, "") for heading in headings] for row in rows])


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.peers",
        description=__doc__,
        epilog="\n".join(f"{name:11}{each.__doc__}" for name, each in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS, metavar="SCENARIO")
    parser.add_argument("--targets", nargs="+", choices=OURS + PEERS, default=OURS + PEERS)
    parser.add_argument("--rounds", type=int, default=1, help="each runs every target once")
    parser.add_argument("--seconds", type=float, help="measure for this long, for a quick check")
    parser.add_argument("--python", default="python3.12", help="what aiogram is installed with")
    given = parser.parse_args()
    targets = [prepare(name, given.python) for name in given.targets]
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Or the load would pause while the collector walks all that was imported.
    gc.freeze()
    for scenario in given.scenarios:
        compare(scenario, targets, given.rounds, given.seconds)


if __name__ == "__main__":
    main()
