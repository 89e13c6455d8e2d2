"""A real process under a cap on its memory, with strangers sending all that they can."""

import asyncio
import re
import resource
import sys
from pathlib import Path

import pytest

from tests.support.wire import Wires, head

MB = 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="it caps and reads another process's memory")
async def test_unsigned_requests_neither_fill_500_mb_nor_cost_a_message(cluster):
    [server] = await cluster.start("serve")
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (500 * MB, 500 * MB))
    piece = b"a" * (MB // 4)
    with Wires() as wires:
        header = wires.open(server.url, b"POST /hooks/chat HTTP/1.1\r\nX: ", *[piece] * 2400)
        start = head("/hooks/chat", 4 * MB)
        bodies = [wires.open(server.url, start, *[piece] * 15) for _ in range(200)]
        crowd, said = asyncio.gather(header, *bodies), []
        while not crowd.done() or len(said) < 20:
            said.append(len(said) + 1)
            await cluster.say(said[-1], "hi")
        await crowd
        for chat in said:
            assert await cluster.replies(chat, 1) == ["hi after 0"]
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
    assert int(peak_kb) < 500 * 1024
    assert (await server.logs("doors.refused"))["level"] == "warning"
    assert "MemoryError" not in server.output
