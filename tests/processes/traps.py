"""Points at which a test can kill or hold up a gateway's process.

A test arms one by making the file `traps/POINT.ACTION`. The first process to reach the point adds
its pid to the name, and then dies (`kill`), or stays until the file is gone: with its event loop
running (`wait`), with its loop blocked (`block`), or as if frozen, renewing no lease (`stall`).
"""

import asyncio
import os
import signal
import time
from pathlib import Path


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def _spring(point, action):
    try:
        return Path(f"traps/{point}.{action}").rename(f"traps/{point}.{action}.{os.getpid()}")
    except FileNotFoundError:
        return None


def stalled():
    return any(Path("traps").glob(f"*.stall.{os.getpid()}"))


def reach_sync(point):
    if _spring(point, "kill"):
        die()
    sprung = _spring(point, "block") or _spring(point, "stall")
    while sprung and sprung.exists():
        time.sleep(0.01)


async def reach(point):
    reach_sync(point)
    sprung = _spring(point, "wait")
    while sprung and sprung.exists():
        await asyncio.sleep(0.01)
