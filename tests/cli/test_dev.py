"""`threadbridge dev`."""

import asyncio
import signal

from tests.support.scripting import eventually
from tests.support.servers import free_port

WITH_A_STEP = """
import os
import bridge

async def reply(turn):
    turn.report_usage(input_tokens=1200, output_tokens=7, model="m")
    await turn.once("look_up", lambda order: {"late": order}, 14)
    if turn.text == "crash":
        raise ValueError("no such \\x1b[2Jorder")
    if turn.text == "ask":
        return await turn.ask("Refund?\\n- order: 14", ["Pay", "Keep"])
    await turn.say("One moment")
    turn.react("👍")
    return bridge.Reply(os.environ["GREETING"], cards=[bridge.Card("Mug", buttons=["Buy"])])
"""


async def test_it_shows_each_turn_and_outlives_edits_good_and_bad(run):
    await run("init")
    run.env["PORT"], shown = str(free_port()), bytearray()
    dev = await run.start("dev", stderr=asyncio.subprocess.STDOUT)

    async def read():
        while chunk := await dev.stdout.read(4096):
            shown.extend(chunk)

    async def edit(name, text, until="Ready:"):
        shown.clear()
        (run.folder / name).write_text(text)
        await shows(until)

    def shows(text):
        return eventually(lambda: text.encode() in shown, 60)

    reading = asyncio.create_task(read())
    try:
        await shows(f"Ready: http://127.0.0.1:{run.env['PORT']}/chat/web")
        await edit("my_bot.py", "def reply(turn:\n", until="Error: ")
        assert b"SyntaxError" in shown
        assert b'my_bot.py", line 1' in shown
        assert b"importlib" not in shown

        (run.folder / ".env").write_text("GREETING=Good day")
        await edit("my_bot.py", WITH_A_STEP)
        await run("chat", stdin="hello\nask\nPay\ncrash\n", code=1)
        await shows("ValueError: no such \\x1b[2Jorder")
        for text in (
            "> hello",
            "step look_up\n",
            "? Refund?\n    - order: 14\n    (waits for the sender: Pay / Keep)",
            "? Refund?\n    - order: 14\n  = Pay",
            'gave {"late":14}',
            "1,200 tokens in",
            "< One moment",
            "< Good day",
            "card Mug\n    1. Buy",
            "reaction 👍",
        ):
            assert text.encode() in shown
        assert b'my_bot.py", line 9' in shown
        assert shown.count(b'File "') == 1

        await edit("my_bot.py", "import os\nos.kill(os.getpid(), 9)", until="ended by signal 9")
    finally:
        dev.send_signal(signal.SIGINT)
        await reading
    assert await dev.wait() == 0
