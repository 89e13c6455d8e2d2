"""What cards and presses cost beside a plain reply, on an idle gateway with SQLite.

python -m benchmarks.replies
"""

import asyncio
import statistics
import time

import bridge.testing
from benchmarks.deployment import print_table
from bridge import Button, Card, Reply
from bridge.channels.base import ChannelContext
from bridge.channels.listing import as_text
from bridge.config.routes import parse_kind
from bridge.values.tokens import with_tokens
from tests.support import discord, slack, telegram, twilio, whatsapp

FAKES = {
    "Telegram": telegram.FakeTelegram,
    "Slack": slack.FakeSlack,
    "Discord": discord.FakeDiscord,
    "WhatsApp": whatsapp.FakeWhatsApp,
    "SMS": twilio.FakeTwilio,
}


def catalogue(cards, text, value):
    def card(n):
        buttons = [Button("Buy", f"{n}{value}"), Button("More", url="https://shop.example")]
        image = "https://shop.example/a.png"
        return Card(f"Mug {n}", text, image_url=image, fields={"Price": 9}, buttons=buttons)

    return Reply("Look:", cards=map(card, range(cards)), suggestions=["No"])


REPLIES = {
    "small": catalogue(3, "Holds **tea**", "sku"),
    "large": catalogue(50, "Holds **tea**. " * 120, "v" * 80_000),
}


async def median_ms(call, rounds=9):
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        await call()
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


async def agent(turn):
    return REPLIES.get(turn.text, "Noted")


async def through_the_door(size):
    async with bridge.testing.gateway({"target": agent, "history": {"recent": 1}}) as chat:

        async def post(**fields):
            body = {"user": "sam", "wait_seconds": 30, **fields}
            return (await chat.call("POST", "messages", json=body)).json

        plain = await median_ms(lambda: post(text="hi"))
        shown = await median_ms(lambda: post(text=size))
        token = (await post(text=size))["cards"][-1]["buttons"][0]["token"]
        return plain, shown, await median_ms(lambda: post(press=token))


async def drawing(fake, size):
    async with fake() as provider:
        config = parse_kind("threadbridge.channels", provider.config())
        context = ChannelContext(route="a", network=None, webhook_url="https://a.example/hooks/a")
        channel = config.open(context)

    async def draw():
        reply = with_tokens(REPLIES[size])
        return channel.draw(reply) if hasattr(channel, "draw") else as_text(reply, channel.render)

    return await median_ms(draw, rounds=3)


async def main():
    names = ("A plain message to its answer", "A message to its cards", "A press to its answer")
    rows = list(zip(names, *[await through_the_door(size) for size in REPLIES], strict=True))
    for name, fake in FAKES.items():
        rows.append([f"Drawing for {name}", *[await drawing(fake, size) for size in REPLIES]])
    print_table(["", "3 cards, ms", "50 cards and 4 MB of values, ms"], rows)


if __name__ == "__main__":
    asyncio.run(main())
