"""The CPU that quotes, reactions and a group's talk cost a `threadbridge serve` process.

    python -m benchmarks.context [--rounds 7] [--waves 5] [--chats 100]

It uses Telegram's webhook, and the waves of `benchmarks.channels`. The cases take rounds in turn,
and each figure is the median round.
"""

import argparse
import asyncio
import statistics
from collections import defaultdict

import aiohttp

from benchmarks.channels import TEXT, serving
from tests.support.context_cases import TelegramGroup, TelegramWebhook


def cases(off, usual, groups):
    """Each has its gateway, the event for one chat, and whether that is answered."""
    return {
        'A turn, with `reactions = "off"`': (off, lambda chat: chat.message(TEXT), True),
        "A turn": (usual, lambda chat: chat.message(TEXT), True),
        "A turn that quotes the last reply": (usual, lambda chat: chat.quote(TEXT), True),
        "A participant's reaction": (usual, _other_reaction, False),
        "A message that is overheard": (groups, lambda c: c.fake.message(c.peer, TEXT), False),
    }


def _other_reaction(chat):
    chat.liked = not getattr(chat, "liked", False)
    return chat.react("👍" if chat.liked else "👎")


async def measure(rounds, waves, chats):
    spent_ms = defaultdict(list)
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2)) as http,
        serving(http, TelegramWebhook, int, chats, reactions="off") as off,
        serving(http, TelegramWebhook, int, chats) as usual,
        serving(http, TelegramGroup, lambda n: -n, chats, groups="listen") as groups,
    ):
        for _ in range(rounds + 1):
            for name, (run, event, answered) in cases(off, usual, groups).items():
                spent_s = 0.0
                for _ in range(waves):
                    sent = len(run.chats[0].sent) + answered
                    spent_s += await run.wave(list(map(event, run.chats)), sent)
                spent_ms[name].append(1000 * spent_s / waves / chats)
    # The first round pays for imports and new threads.
    return {name: statistics.median(each[1:]) for name, each in spent_ms.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in (("rounds", 7), ("waves", 5), ("chats", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    print("| | CPU, ms |\n| --- | --: |")
    for name, ms in asyncio.run(measure(**vars(parser.parse_args()))).items():
        print(f"| {name} | {ms:.2f} |")


if __name__ == "__main__":
    main()
