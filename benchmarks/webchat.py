"""A long conversation in the web chat, in Chromium at a phone's size.

    python -m benchmarks.webchat [--messages 2000]

It times the doors on a short and a long conversation. It then opens the long one, scrolls up until
all of it is loaded and down again, and streams a long reply below it.

Exits with 1 if scrolling or streaming has a long task: one of over 50 ms.
"""

import argparse
import asyncio
import sys
import time

from bridge.config.logs import configure_logs
from tests.support.tabs import PHONE, chromium_devices
from tests.web.visiting import bubbles, chatting, identity, new_token, say

PARAGRAPH = "Your **order** left on Monday, and `A-17` is [on its way](https://example.com).\n\n"
RICH = f"{PARAGRAPH}- One mug\n- Two plates\n\n| Item | Price |\n| --- | --: |\n| Mug | 18 |\n\n"
WATCH = """
    window.long = [];
    new PerformanceObserver((list) => long.push(...list.getEntries().map((each) => each.duration)))
        .observe({ type: "longtask" });
"""
SCROLL = """(async () => {
    const [main, frame] = [$("main"), () => new Promise(requestAnimationFrame)];
    while (!$$("#earlier")[0].hidden || main.scrollTop > 0) { main.scrollTop -= 900; await frame() }
    for (let top = -1; top < main.scrollTop; await frame()) {
        top = main.scrollTop;
        main.scrollTop += 3000;
    }
})()"""


async def agent(turn):
    if turn.text != "stream":
        yield RICH if int(turn.text) % 5 == 0 else PARAGRAPH
        return
    text = RICH * 60
    for at in range(0, len(text), 20):
        yield text[at : at + 20]
        await asyncio.sleep(0.01)


async def time_doors(chat, user, messages):
    """It leaves the user with a conversation of that length."""
    anonymous, token = await new_token(chat), identity(user)
    address = chat.gateway.visitors.address_in(await chat.gateway.routing.get("test"), anonymous)
    for number in range(messages // 2):
        await chat.say(str(number), user=address)
    calls = {
        "sign in": chat.call("POST", "/chat/test/sign-ins", key=token, json={"token": anonymous}),
        "connect": bubbles(chat, token),
        "an earlier page": chat.call("GET", f"/chat/test/earlier?before={10**17}", key=token),
        "download": chat.call("GET", "/chat/test/transcript", key=token),
    }
    for name, call in calls.items():
        began = time.perf_counter()
        await call
        print(f"{messages:5} messages, {name:16} {1000 * (time.perf_counter() - began):6.0f} ms")


async def main(messages):
    configure_logs("warning")
    async with chatting(agent) as chat, chromium_devices() as new_device:
        await time_doors(chat, "bo", 10)
        await time_doors(chat, "ana", messages)
        device = await new_device(PHONE)
        await device.context.add_init_script(WATCH)
        longest = []

        async def timed(name, work):
            began = time.perf_counter()
            await work
            took, tasks = time.perf_counter() - began, await tab.js("long.splice(0)")
            longest.append(max(tasks, default=0))
            print(f"{name:28} {took:6.2f} s  {len(tasks)} long tasks, longest {longest[-1]:.0f} ms")

        async def show():
            await tab.goto(f"{chat.page}#token={identity()}")
            await tab.page.wait_for_selector("#log .entry")

        async def stream():
            await say(tab, "stream")
            await tab.page.wait_for_function("() => !document.querySelector('#stop').hidden")
            await tab.page.wait_for_function("() => document.querySelector('#stop').hidden")

        tab = await device.open("about:blank")
        await timed("open", show())
        await timed("scroll to the top and back", tab.js(SCROLL))
        assert await tab.js('$$("#log .entry").length') == messages
        await timed(f"stream {len(RICH) * 60:,} characters", stream())
    return any(longest[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=2000)
    sys.exit(asyncio.run(main(parser.parse_args().messages)))
