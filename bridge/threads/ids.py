"""Records' ids, as callers type them and as the history has them."""


def history_id(record_id: int, part: str = "") -> str:
    """A record's message has the record's id in the history; the rest of its turn adds a suffix."""
    return f"{record_id}-{part}" if part else str(record_id)


def record_of(message_id: str) -> int | None:
    """The record that put this message in the history, if a record did."""
    return parse_id(message_id.partition("-")[0])


def parse_id(typed: str) -> int | None:
    return int(typed) if typed.isascii() and typed.isdigit() and len(typed) < 19 else None
