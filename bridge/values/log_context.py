"""What the logs need to know of the user's code. Like logging itself, it is the whole process's."""

from contextvars import ContextVar

current_record: ContextVar[int | None] = ContextVar("current_record", default=None)
"""The record whose turn this task runs, or which started this task or thread."""

named_packages: set[str] = set()
"""The packages that the route file names. They are the user's, wherever they are installed."""
