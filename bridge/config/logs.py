"""Logs: readable on a terminal, JSON otherwise.

Who wrote a line decides what it keeps. The user's own lines are whole. Ours never have an
exception's message, and a library's have only the words that stand in its source.
"""

import inspect
import logging
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from bridge.values.failures import describe
from bridge.values.log_context import current_record, named_packages

# Below WARNING these log URLs, prompts and statements. They are stopped at their own loggers, so
# that no line is even made, nor reaches a handler that the user adds. Any other library's lines
# are known by where its code is installed.
_DRIVEN = (
    "aiohttp",
    "aiosqlite",
    "alembic",
    "anthropic",
    "asyncio",
    "httpcore",
    "httpcore2",
    "httpx",
    "httpx2",
    "mcp",
    "openai",
    "sqlalchemy",
    "urllib3",
    "uvicorn",
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(\w*)")
_STANDARD_LIBRARY = (f"{sysconfig.get_path('stdlib')}/", "<frozen ")
_PLAIN_WORDS = re.compile(r"[A-Za-z ]*")


class _Lines:
    """Where one author's lines go."""

    def __init__(self, *, users: bool) -> None:
        self.users = users

    def msg(self, line: str) -> None:
        # A full disk or a closed pipe costs the line, and not the work that it tells of.
        with suppress(OSError):
            sys.stderr.write(line + "\n")

    debug = info = warning = error = critical = msg


class _Handler(logging.Handler):
    """Writes the lines of Python's own `logging` as structlog's are written."""

    def __init__(self, processors: list[Processor]) -> None:
        super().__init__()
        self._processors = processors

    def emit(self, record: logging.LogRecord) -> None:
        users = record.name.partition(".")[0] not in _DRIVEN and is_users(record.pathname)
        if not users and record.levelno < logging.WARNING:
            return
        try:
            lines = _Lines(users=users)
            event = _whole(record) if users else _as_in_source(record)
            event.update(logger=record.name, exc_info=record.exc_info)
            *steps, render = self._processors
            for step in steps:
                event = step(lines, record.levelname.lower(), event)  # type: ignore[assignment]
            lines.msg(str(render(lines, "", event)))
        except Exception:
            # This prints the arguments.
            if users:
                self.handleError(record)


def configure_logs(level: str, *, readable: bool = False) -> None:
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        _by_author,
        structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty())
        if readable or sys.stderr.isatty()
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_lines_of_caller,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Handler(processors)], level=level.upper(), force=True)
    for name in _DRIVEN:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))


def is_users(path: str) -> bool:
    if installed := _INSTALLED.match(path):
        return installed[1] in named_packages
    return not path.startswith(_STANDARD_LIBRARY)


def _lines_of_caller(*_: object) -> _Lines:
    """Called once for each logger, at its first line."""
    for frame in _callers():
        module = frame.f_globals.get("__name__", "")
        if module != __name__ and (package := module.partition(".")[0]) != "structlog":
            return _Lines(users=package != "bridge" and is_users(frame.f_code.co_filename))
    return _Lines(users=False)


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def _by_author(lines: WrappedLogger, method: str, event: EventDict) -> EventDict:
    if getattr(lines, "users", False):
        event = structlog.contextvars.merge_contextvars(lines, method, event)
        if (record := current_record.get()) is not None:
            event.setdefault("record", record)
        return structlog.processors.format_exc_info(lines, method, event)
    if info := event.pop("exc_info", None):
        error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
        if error:
            event["error"] = describe(error)
    return event


def _whole(record: logging.LogRecord) -> EventDict:
    event = structlog.stdlib.ExtraAdder()(logging.root, "", {"_record": record})
    del event["_record"]
    if record.stack_info:
        event["stack"] = record.stack_info
    return {**event, "event": record.getMessage()}


def _as_in_source(record: logging.LogRecord) -> EventDict:
    """A library's template, without the values put into it. A message that is no constant of the
    code that logs it has them in it already, so its place stands for it."""
    written = any(
        frame.f_code.co_filename == record.pathname and record.msg in frame.f_code.co_consts
        for frame in _callers()
    )
    place = f"{Path(record.pathname).name}:{record.lineno}"
    if record.name == "asyncio" and (opening := _PLAIN_WORDS.match(str(record.msg))):
        # It builds every message, and each opens with what went wrong.
        return {"event": opening[0].strip(), "place": place}
    return {"event": str(record.msg).strip() if written else "library.warning", "place": place}
