"""Markdown as a tree, which the page draws with DOM calls.

markdown-it finds the blocks. Emphasis, code and links follow the rules of the other channels, so a
path or a sum stays as written here too. A node is a text, or `[tag, attributes, *children]`.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from bridge.channels.formatting.blocks import LANGUAGE, split_row
from bridge.channels.formatting.styled import Builder

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

Node = str | list[Any]

_PARSED_ON_THE_LOOP = 2000
_MAX_NESTING = 24
_TAGS = {"bold": "strong", "italic": "em", "strike": "del", "code": "code", "link": "a", "url": "a"}
_LINK = re.compile(r"(?i)https?://|mailto:|tel:")
_LINE_END = re.compile(r"\r\n?")
_TASK = re.compile(r"\[([ xX])\] ")

_UNDECIDED_LINE = re.compile(r"[\s>]*+(?:[-*_+#`~|][-*_+#`~|:\s]*+|\d{1,9}+[.)]?\s*+)?")
_UNDECIDED_TABLE = re.compile(r"(?:(?:^|\n)\|[^\n]*+){1,2}\Z")
_OPEN_LINK = re.compile(r"!?\[([^\[\]\n]*+)(?:\](?:\([^\s()]*+)?)?\Z")
_MARKER = re.compile(r"`[^`]++`|`|\*\*|~~|[*_]")
_MENDED_CHARS = 2000


async def blocks_of(markdown: str) -> list[Node]:
    return [block for _, block in await _parsed(_LINE_END.sub("\n", markdown), unfinished=False)]


@dataclass(frozen=True, slots=True)
class Draft:
    """The reply so far: the first `keep` blocks of the draft before, and then these."""

    keep: int
    blocks: list[Node]


class Growing:
    """A reply while it streams. Only its last blocks are parsed again, and only changes sent."""

    def __init__(self) -> None:
        self._settled, self._count = "", 0
        self._tail: list[Node] = []
        self.open_chars = 0
        """How much text the latest draft had to parse."""

    async def draft(self, markdown: str) -> Draft:
        text = _LINE_END.sub("\n", markdown)
        if not text.startswith(self._settled):
            self._settled, self._count, self._tail = "", 0, []
        rest = text[len(self._settled) :]
        # Its next character may make a list, a rule or a fence of such a line.
        whole, _, last = rest.rpartition("\n")
        rest = whole if _UNDECIDED_LINE.fullmatch(last) else rest
        found = await _parsed(rest, unfinished=True)
        blocks, same = [block for _, block in found], 0
        while same < min(len(blocks), len(self._tail)) and blocks[same] == self._tail[same]:
            same += 1
        draft = Draft(self._count + same, blocks[same:])
        # The last block may yet turn out to continue the one before it.
        if done := max(len(found) - 2, 0):
            self._settled += "".join(f"{line}\n" for line in rest.split("\n")[: found[done][0]])
        self._count, self._tail, self.open_chars = self._count + done, blocks[done:], len(rest)
        return draft


async def _parsed(text: str, *, unfinished: bool) -> list[tuple[int, Node]]:
    if len(text) > _PARSED_ON_THE_LOOP:
        return await asyncio.to_thread(_parse, text, unfinished)
    return _parse(text, unfinished) if text else []


@cache
def _parser() -> "MarkdownIt":
    # markdown-it is slow to import.
    from markdown_it import MarkdownIt

    # Indented code and underlined headings are left out: in a chat they are seldom meant.
    rules = ["blockquote", "fence", "heading", "hr", "list", "table"]
    parser = MarkdownIt("zero", {"maxNesting": _MAX_NESTING}).enable(rules)
    parser.core.ruler.enableOnly(["normalize", "block"])
    return parser


def _parse(text: str, unfinished: bool) -> list[tuple[int, Node]]:
    """Each outermost block, with the number of its first line."""
    tokens = _parser().parse(text)
    # Past its limit the parser drops what it finds.
    if any(token.level >= _MAX_NESTING - 1 for token in tokens):
        return [(0, ["p", {}, text])]
    if unfinished and not any(token.type == "fence" for token in tokens[-1:]):
        _mend_end(tokens)
    _keep_surplus_cells(tokens, text.split("\n"))
    root: list[Any] = []
    path, starts = [root], []
    for token in tokens:
        if token.nesting < 0:
            path.pop()
        elif token.type == "inline":
            path[-1] += _item_text(token.content, path) or _inline(token.content)
        else:
            if len(path) == 1:
                starts.append(token.map[0] if token.map else 0)
            path[-1].append(node := _block(token, path[-1]))
            path += [node] * token.nesting
    return [pair for pair in zip(starts, root, strict=True) if pair[1] != ["p", {}]]


def _block(token: "Token", parent: list[Any]) -> list[Any]:
    if token.type == "fence":
        info, code = token.info.strip(), token.content.removesuffix("\n")
        if LANGUAGE.fullmatch(info):
            return ["pre", {"language": info}, code]
        return ["pre", {"language": ""}, f"{info}\n{code}".strip("\n")]
    attributes: dict[str, Any] = {}
    if style := token.attrs.get("style"):
        attributes["align"] = str(style).removeprefix("text-align:")
    if token.type == "ordered_list_open":
        attributes["start"] = token.attrs.get("start", 1)
    # A list keeps its numbers, unless it repeats its first to have them counted.
    elif token.type == "list_item_open" and token.info and int(token.info) != parent[1]["start"]:
        attributes["value"] = int(token.info)
    return [token.tag, attributes]


def _item_text(source: str, path: list[list[Any]]) -> list[Node]:
    """The text of a task, after its box."""
    if len(path) > 2 and path[-2][0] == "li" and (task := _TASK.match(source)):
        return ["☐ " if task[1] == " " else "☑ ", *_inline(source[task.end() :])]
    return []


def _inline(source: str) -> list[Node]:
    from bridge.channels.formatting.inline import add_inline

    add_inline(out := Builder(), source, lambda _, url: bool(_LINK.match(url)))
    styled, at = out.build(), 0
    root: list[Any] = []
    path = [(root, len(styled.text))]

    def write_up_to(end: int) -> None:
        nonlocal at
        while at < end or (len(path) > 1 and path[-1][1] <= at):
            node, stop = path[-1]
            if (upto := min(stop, end)) > at:
                node.append(styled.text[at:upto])
                at = upto
            if stop <= at and len(path) > 1:
                path.pop()

    for kind, start, end, value in styled.spans:
        url = value or styled.text[start:end]
        if (tag := _TAGS.get(kind)) and (tag != "a" or _LINK.match(url)):
            write_up_to(start)
            path[-1][0].append(node := [tag, {"href": url} if tag == "a" else {}])
            path.append((node, end))
    write_up_to(len(styled.text))
    return root


def _keep_surplus_cells(tokens: Sequence["Token"], lines: list[str]) -> None:
    """A table drops the cells that it has no column for. Here they join their row's last."""
    for row, cells in _rows(tokens):
        line = lines[row.map[0]] if row.map else ""
        written = split_row(line.strip(" \t>"))
        if len(written) > len(cells):
            cells[-1].content = "|".join(written[len(cells) - 1 :]).strip().replace("\\|", "|")
        for cell in cells:
            # A cell has no other way to break a line, so models write this.
            cell.content = re.sub(r"(?i)<br ?/?>", "\n", cell.content)


def _rows(tokens: Sequence["Token"]) -> Iterator[tuple["Token", list["Token"]]]:
    opened = 0
    for number, token in enumerate(tokens):
        if token.type == "tr_open":
            opened = number
        elif token.type == "tr_close":
            yield tokens[opened], [each for each in tokens[opened:number] if each.type == "inline"]


def _mend_end(tokens: Sequence["Token"]) -> None:
    """Show the end of an unfinished text as it is likely to turn out, and not its markers."""
    last = next((each for each in reversed(tokens) if each.content), None)
    if last is None or last.type != "inline":
        return
    before, end = last.content[:-_MENDED_CHARS], last.content[-_MENDED_CHARS:]
    end = _UNDECIDED_TABLE.sub("", end).rstrip("*_~ \n")
    opened: list[str] = []
    for found in _MARKER.finditer(end):
        marker, start = found[0], found.start()
        left, right = end[start - 1 : start] or " ", end[found.end() : found.end() + 1]
        if marker == "`":
            end, opened = (end, [*opened, marker]) if right else (end[:start].rstrip(), opened)
            break
        if opened[-1:] == [marker] and not left.isspace():
            opened.pop()
        elif marker[0] != "`" and not left.isalnum() and (right.isalnum() or right in "[`*"):
            opened.append(marker)
    if "`" not in opened:
        end = _OPEN_LINK.sub(r"\1", end)
    # A name such as _private or __init__ opens nothing, and keeps the end that was cut off above.
    if "_" in opened:
        return
    last.content = before + end + "".join(reversed(opened))
