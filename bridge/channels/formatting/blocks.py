"""Code blocks, quotes, headings and tables, found line by line.

CommonMark's block rules would join lines, drop indentation and renumber lists. In a chat, the
layout is part of the message, so every other line stays where and as it was written.
"""

import re
from collections.abc import Sequence

from bridge.channels.formatting.inline import KeepsLink, add_inline
from bridge.channels.formatting.styled import Builder, Styled

_ITEM = r"(?:[-*+]|\d{1,9}[.)])[ \t]++"
_FENCE = re.compile(rf"([ \t]*+(?:{_ITEM})?)(?:(`{{3,}}+)([^`]*+)|(~{{3,4}}+)([^~]*+))$")
LANGUAGE = re.compile(r"[\w+#.-]{0,32}", re.ASCII)
_HEADING = re.compile(r" {0,3}#{1,6}[ \t]++(\S.*)")
_QUOTE = re.compile(r" {0,3}>(?: |$)")
_TABLE_RULE = re.compile(r"\s*+\|?\s*+:?-++:?\s*+(?:\|\s*+:?-++:?\s*+)*+\|?\s*+$")
_CELL_EDGE = re.compile(r"(?<!\\)\|")
_NEW_PARAGRAPH = re.compile(rf"\s*+(?:$|{_ITEM}|[#>|]|```|~~~)")
_MAX_PADDING_FACTOR = 4


def parse(markdown: str, keeps_link: KeepsLink) -> Styled:
    out = Builder()
    lines = re.split(r"\r\n?|\n", markdown.replace("\0", "\ufffd"))
    _Reader(lines, out, keeps_link, quoted=False).read()
    return out.build()


class _Reader:
    """Each block method takes the number of a line, and returns that of the line after its
    block, or None if no such block starts there."""

    def __init__(
        self, lines: Sequence[str], out: Builder, keeps_link: KeepsLink, *, quoted: bool
    ) -> None:
        self._lines = lines
        self._out = out
        self._keeps_link = keeps_link
        self._quoted = quoted

    def read(self) -> None:
        at = 0
        while at < len(self._lines):
            if at:
                self._out.add("\n")
            at = (
                self._fence(at)
                or self._heading(at)
                or self._quote(at)
                or self._table(at)
                or self._paragraph(at)
            )

    def _fence(self, at: int) -> int | None:
        if not (found := _FENCE.match(self._lines[at])):
            return None
        prefix, fence, info = found[1], found[2] or found[4], (found[3] or found[5] or "").strip()
        language = info if LANGUAGE.fullmatch(info) else ""
        code = [] if info == language else [info]
        end = at + 1
        while end < len(self._lines) and not _closes(self._lines[end], fence):
            line = self._lines[end]
            code.append(line[: len(prefix)].lstrip(" \t") + line[len(prefix) :])
            end += 1
        text = "\n".join(code).strip("\n")
        if not text.strip():
            self._out.add("\n".join(self._lines[at : end + 1]))
            return end + 1
        if prefix.strip():
            self._out.add(prefix.rstrip() + "\n")
        self._out.add_span("pre", text, language)
        return end + 1

    def _heading(self, at: int) -> int | None:
        if not (found := _HEADING.match(self._lines[at])):
            return None
        self._out.open("bold")
        add_inline(self._out, found[1].rstrip(), self._keeps_link)
        self._out.close()
        return at + 1

    def _quote(self, at: int) -> int | None:
        if self._quoted:
            return None
        inner = []
        while at < len(self._lines) and (found := _QUOTE.match(self._lines[at])):
            inner.append(self._lines[at][found.end() :])
            at += 1
        if not inner:
            return None
        if not "".join(inner).strip():
            self._out.add("\n".join(self._lines[at - len(inner) : at]))
            return at
        self._out.open("quote")
        _Reader(inner, self._out, self._keeps_link, quoted=True).read()
        self._out.close()
        return at

    def _table(self, at: int) -> int | None:
        if not self._starts_table(at):
            return None
        end = at + 2
        while end < len(self._lines) and "|" in self._lines[end]:
            end += 1
        rows = [_cells(line) for line in (self._lines[at], *self._lines[at + 2 : end])]
        self._out.add_span("pre", _aligned(rows))
        return end

    def _starts_table(self, at: int) -> bool:
        rule = self._lines[at + 1] if at + 1 < len(self._lines) else ""
        return "|" in rule and "|" in self._lines[at] and bool(_TABLE_RULE.match(rule))

    def _paragraph(self, at: int) -> int:
        end = at + 1
        while (
            end < len(self._lines)
            and not _NEW_PARAGRAPH.match(self._lines[end])
            and not self._starts_table(end)
        ):
            end += 1
        add_inline(self._out, "\n".join(self._lines[at:end]), self._keeps_link)
        return end


def _closes(line: str, fence: str) -> bool:
    line = line.strip()
    return line.startswith(fence) and not line.strip(fence[0])


def split_row(row: str) -> list[str]:
    """A table's row as its cells, each as it is written."""
    return _CELL_EDGE.split(row.removeprefix("|").removesuffix("|"))


def _cells(line: str) -> list[str]:
    cells = []
    for source in split_row(line.strip()):
        cell = Builder()
        add_inline(cell, source.strip().replace("\\|", "|"), lambda _label, _url: False)
        cells.append(cell.build().text)
    return cells


def _aligned(rows: list[list[str]]) -> str:
    """No chat has tables, so one is set in columns, to be shown in a fixed-width font."""
    widths = [0] * max(map(len, rows))
    for row in rows:
        widths[: len(row)] = map(max, widths, map(len, row))
    written = sum(len(cell) + 3 for row in rows for cell in row)
    if (sum(widths) + 3 * len(widths)) * len(rows) > _MAX_PADDING_FACTOR * written:
        widths = [0] * len(widths)
    lines = [" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    rule = "-|-".join("-" * width for width in widths[: len(rows[0])])
    return "\n".join([lines[0], rule, *lines[1:]])
