"""How the parts of a message that are neither words nor files are written for the agent."""

from collections.abc import Iterable

UNREADABLE = "[Something that cannot be read here]"
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""What reading a part raises if its shape is not the one that we know."""


def mark(kind: str, *details: object) -> str:
    """`[Kind: one, two]`, without the details that are blank."""
    said = ", ".join(str(each) for each in details if each not in (None, ""))
    return f"[{kind}: {said}]" if said else f"[{kind}]"


def lines(*each: str | None) -> str:
    return "\n".join(filter(None, each))


def poll(question: str, options: Iterable[str]) -> str:
    return lines(mark("Poll", question), *(f"- {option}" for option in options))


def item(label: str, text: str) -> str:
    """Of a list. Its later lines, which may be a list too, are indented under it."""
    return f"{label} " + text.replace("\n", "\n  ")


def table(rows: Iterable[Iterable[str]]) -> str:
    """A line for each row, so that a cell's own line ends and bars cannot shift a column."""
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def linked(label: str, url: str) -> str:
    return url if label in ("", url) else f"{label} ({url})"
