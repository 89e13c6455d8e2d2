"""How soon a question for an operator reaches a webhook and the team's chat, on an idle gateway.

    python -m benchmarks.team [--questions 20]

It runs real processes, and the team's route is paced as usual. The clock starts as the customer's
message is posted, so it also covers the intake and the turn that asks. Each question goes to a chat
of its own, since Slack takes one message a second in each.

Exits with 1 if any takes a second.
"""

import argparse
import asyncio
import statistics
import sys
import time

from benchmarks.deployment import deploy, print_table
from tests.support.callbacks import SECRET
from tests.support.receiver import Receiver
from tests.support.slack import FakeSlack

LIMIT_MS = 1000
# Rests of every length up to this, so that questions open at all points between a worker's polls.
LONGEST_REST_S = 0.5
SETUPS = {
    "One process, SQLite": ("sqlite", 0),
    "Web and worker, Redis, SQLite": ("sqlite", 1),
    "Web and worker, Redis, PostgreSQL": ("postgres", 1),
}


class Timed(list):
    """Stands in for a fake's list of calls."""

    def append(self, call):
        super().append(time.perf_counter())


def route_file(receiver, slack, questions):
    channel = ", ".join(f'{key} = "{value}"' for key, value in slack.config().items())
    tables = [
        '[agents.approve]\nkind = "python"\ntarget = "benchmarks.bot:approve"',
        f'[[webhooks]]\nurl = "{receiver.url}"\nsecret = "{SECRET}"',
        f'[routes.office]\nagent = "echo"\nchannel = {{ {channel} }}',
    ]
    tables += [
        f'[routes.shop{n}]\nagent = "approve"\nchannel.kind = "api"\n'
        f'team = {{ route = "office", address = "C{n}", approvers = ["U1"] }}'
        for n in range(questions)
    ]
    return "\n".join(tables)


async def measure(database, workers, questions):
    async with Receiver() as receiver, FakeSlack() as slack:
        receiver.calls, slack.calls, began = Timed(), Timed(), []
        routes = route_file(receiver, slack, questions)
        async with deploy(database, workers, more_routes=routes) as deployment:
            for number in range(questions):
                await asyncio.sleep(LONGEST_REST_S * (number + 1) / questions)
                began.append(time.perf_counter())
                message = {"user": "sam", "text": "Refund, please"}
                path = f"/api/conversations/shop{number}/messages"
                await deployment.door("POST", path, json=message)
                await slack.wait_for_texts(f"C{number}", 1)
                await receiver.got("question.opened", number + 1)
    return [
        [1000 * (arrived - start) for start, arrived in zip(began, fake.calls, strict=True)]
        for fake in (receiver, slack)
    ]


async def main(questions):
    rows = []
    for name, setup in SETUPS.items():
        waits = await measure(*setup, questions)
        rows.append([name, *(f(each) for each in waits for f in (statistics.median, max))])
    print_table(["Deployment", "Webhook, median ms", "Slowest", "Chat, median ms", "Slowest"], rows)
    return any(cell >= LIMIT_MS for row in rows for cell in row[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=20)
    sys.exit(asyncio.run(main(parser.parse_args().questions)))
