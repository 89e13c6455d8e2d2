"""What the gateway's processes did, told through a pipe, which a full disk does not stop."""

import asyncio
import json
import os
import re
import secrets
import time
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache

PIPE = "journal"
TOKEN = re.compile(r"violet(\d+)x(\d+)z")
"""Every message has one, with its conversation and its number in it."""
RECEIPT = re.compile(r"violet\d+x\d+z:\w+:\w{8}")
"""What a step returns."""


@dataclass
class Run:
    attempt: int
    since: float = field(default_factory=time.time)
    turn: object = None


RUN = ContextVar("run", default=None)
BLOCKS = []
"""The seconds of each time that an agent has blocked this process's loop."""
PRESSES = (1, 3)
"""A reply's buttons are labelled as the messages so many after it, which will be their presses."""
AGENTS_EXIT = 70
"""The exit code of a process that an agent has ended."""


def token_in(text):
    return found[0] if (found := TOKEN.search(text or "")) else None


def later(token, by):
    """The token of the message that will come so many after this one."""
    conversation, number = TOKEN.fullmatch(token).groups()
    return f"violet{conversation}x{int(number) + by}z"


def interim_of(token):
    return f"{token} moment"


def value_of(token):
    """Of the button whose label is this token."""
    return f"value of {token}"


def typed_into(token):
    """What is typed at each of a form's prompts. The second is no number, and is asked for again.
    The first is in capitals, so that it is not taken for a message of its own."""
    return [token.upper(), "many", TOKEN.fullmatch(token)[2]]


def reply_to(token, receipts, said):
    """It names the run that wrote it, the results that it was given and the messages it saw."""
    seen = [found[2] for text in said for found in TOKEN.finditer(text)]
    return " ".join([token, "run", secrets.token_hex(4), *receipts, "saw", *seen])


@cache
def _pipe():
    return os.open(PIPE, os.O_WRONLY)


def note(event, about, **details):
    if token := token_in(about):
        if run := RUN.get():
            details |= {"attempt": run.attempt, "since": run.since}
        write(event, token=token, **details)


def write(event, **details):
    entry = {"event": event, "pid": os.getpid(), "at": time.time(), **details}
    os.write(_pipe(), json.dumps(entry).encode() + b"\n")


@contextmanager
def reading(folder, on_entry):
    os.mkfifo(folder / PIPE)
    pipe, partial = os.open(folder / PIPE, os.O_RDWR | os.O_NONBLOCK), b""

    def read():
        nonlocal partial
        *lines, partial = (partial + os.read(pipe, 2**16)).split(b"\n")
        for line in lines:
            on_entry(json.loads(line))

    asyncio.get_running_loop().add_reader(pipe, read)
    try:
        yield
    finally:
        asyncio.get_running_loop().remove_reader(pipe)
        os.close(pipe)
