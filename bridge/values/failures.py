"""What may be said of an exception."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from traceback import format_exception, walk_tb
from types import FrameType

from bridge.values.errors import BridgeError

_SHOWN_FRAMES = 3
_MESSAGE_CHARS, _TRACEBACK_CHARS = 4000, 16_000
# A provider's refusal may quote the key, and a client's error the URL that it was given.
_CREDENTIAL = re.compile(r"\bsk-[\w*-]{6,}|(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^/\s@]{1,256}(?=@)")


class BlockedTooLong(BaseException):
    """Raised in a call that blocks the event loop. Not an Exception, so that it ends a loop which
    tries again on any error."""


@dataclass(frozen=True, slots=True)
class Error:
    """An exception in full. It may quote anything that was said, so it is content."""

    type: str
    message: str
    traceback: str


def in_full(error: BaseException) -> Error:
    traceback = "".join(format_exception(error))[-_TRACEBACK_CHARS:]
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    try:
        message = "\n".join([str(error), *getattr(error, "__notes__", ())])[:_MESSAGE_CHARS]
    except Exception:
        message = ""
    return Error(type(error).__name__, _masked(message), _masked(traceback))


def _masked(text: str) -> str:
    return _CREDENTIAL.sub("***", text.encode(errors="replace").decode())


def describe(error: BaseException) -> str:
    """An error in words that are safe to log and store.

    Other people's exceptions quote their input, so only our own keep their message. The rest are
    known by their type and the place that raised them.
    """
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, BridgeError | BlockedTooLong):
        return str(error)
    where = source_lines(list(walk_tb(error.__traceback__))[: -_SHOWN_FRAMES - 1 : -1])
    return f"{type(error).__name__} at {where}" if where else type(error).__name__


def source_lines(frames: Iterable[tuple[FrameType, int]]) -> str:
    return " < ".join(f"{Path(frame.f_code.co_filename).name}:{line}" for frame, line in frames)
