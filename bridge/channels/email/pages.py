"""A mail's HTML as text. Quotes get "> " and links <brackets>, as in a plain mail."""

import re
from html.parser import HTMLParser

from bridge.values.emoji import as_emoji

ADDED = re.compile(
    r"<[\s>]{0,9}(?:https?://|mailto:|tel:)[^<>]{1,4000}>"
    r"|\[(?:image: |cid:|https?://)[^\[\]]{0,2000}\]"
)
"""What mail programs write for a link's target or a picture, when they make text of HTML."""

_HIDDEN = {"script", "style", "title"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "table", "ul", "ol", "pre", "hr"}
_LINES = {"div", "tr", "li", "dt", "dd", "blockquote", "section", "article", "header", "footer"}

_STRUCK = {"s", "strike", "del"}


class _Writer(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._line: list[str] = []
        self._open = dict.fromkeys((*_HIDDEN, "pre", "blockquote"), 0)
        self._lists: list[int | None] = []
        """The next number of each open list, or None if it has bullets."""
        self._link = self._bullet = self._gap = ""
        self._has_words = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._boundary(tag, 1)
        given = {name: value or "" for name, value in attrs}
        if tag == "br":
            self._end_line(even_if_empty=True)
        elif tag == "body":
            self._open["title"] = 0
        elif tag in {"ol", "ul"}:
            start = given.get("start", "")[:9]
            first = int(start) if start.isdecimal() else 1
            self._lists.append(first if tag == "ol" else None)
        elif tag == "li":
            self._bullet = "- "
            if self._lists and (number := self._lists[-1]) is not None:
                self._bullet, self._lists[-1] = f"{number}. ", number + 1
        elif tag in {"td", "th"} and self._has_words:
            self._gap += " | "
        elif tag == "a":
            self._link = given.get("href", "")
        elif tag == "img" and (alt := given.get("alt", "").strip()):
            self._write((not alt.isascii() and as_emoji(alt)) or f"[image: {alt}]")

    def handle_endtag(self, tag: str) -> None:
        self._boundary(tag, -1)
        if tag in {"ol", "ul"} and self._lists:
            self._lists.pop()
        elif tag == "a":
            link, self._link = self._link, ""
            label = self._line[-1] if self._line else ""
            if link.startswith(("http://", "https://")) and link.rstrip("/") not in label:
                self._write(f" <{link}>")

    def handle_data(self, data: str) -> None:
        if any(self._open[tag] for tag in _HIDDEN):
            return
        first, *rest = data.split("\n") if self._open["pre"] else [data]
        self._write(first)
        for line in rest:
            self._end_line(even_if_empty=True)
            self._write(line)

    def _write(self, text: str) -> None:
        if text.strip():
            self._line.append(self._bullet + self._gap)
            self._bullet, self._gap, self._has_words = "", "", True
        self._line.append(text)

    def _boundary(self, tag: str, step: int) -> None:
        if tag in _LINES or tag in _PARAGRAPHS:
            self._end_line(even_if_empty=False)
        if tag in _PARAGRAPHS:
            self.lines.append("")
        if tag in _STRUCK:
            self._write("~~")
        if tag in self._open:
            self._open[tag] = max(self._open[tag] + step, 0)

    def _end_line(self, *, even_if_empty: bool) -> None:
        line, self._line, self._gap, self._has_words = "".join(self._line), [], "", False
        line = line.rstrip() if self._open["pre"] else " ".join(line.split())
        if line or even_if_empty:
            self.lines.append(f"> {line}" if self._open["blockquote"] else line)


def html_to_text(html: str) -> str:
    writer = _Writer()
    # Browsers take Word's "<![if …]>" for a comment, where this parser may raise.
    html = html.replace("<![", "<!_[")
    # close() takes quadratic time over unfinished markup. The first <br> flushes the parser's
    # text, and the second ends the line if unfinished markup has swallowed the first.
    writer.feed(f"{html}<br>")
    writer.handle_starttag("br", [])
    return re.sub(r"\n{3,}", "\n\n", "\n".join(writer.lines)).strip()
