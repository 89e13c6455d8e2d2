"""Markdown as GitHub shows it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_GAP = "**NO DESCRIPTION**"


def described(text: str | None) -> str:
    return text or _GAP


def undescribed(page: str) -> list[str]:
    return [line for line in page.splitlines() if _GAP in line]


def code(text: object) -> str:
    return f"`` {text} ``" if "`" in str(text) else f"`{text}`"


def codes(texts: Iterable[object]) -> str:
    return ", ".join(map(code, texts))


def link(heading: str) -> str:
    """To a heading of the same page. `with_anchors` completes it."""
    return f"[{heading}](#)"


def with_anchors(page: str) -> str:
    """GitHub numbers the anchors of headings that differ only in case or punctuation."""
    anchors: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for heading in re.findall(r"(?m)^#+ (.+)$", page):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        anchors.setdefault(heading, f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return re.sub(r"\[([^][]+)]\(#\)", lambda found: f"[{found[1]}](#{anchors[found[1]]})", page)


def contents(headings: Iterable[str]) -> str:
    return " · ".join(map(link, headings))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column with nothing in it is left out, and so is a table."""
    columns = [column for column in zip(heads, *rows, strict=True) if any(column[1:])]
    lines = [[_cell(text) for text in line] for line in zip(*columns, strict=True)]
    if lines:
        lines.insert(1, ["---"] * len(columns))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
