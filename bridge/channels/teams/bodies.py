"""What a person wrote. An activity's `text` leaves out links' targets, emoji and forwards, so the
HTML that comes beside it is read in its place."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from html.parser import HTMLParser

from bridge.channels.teams.activities import QuotedReply
from bridge.values.quotes import forward, set_off

_PLAIN = re.compile(r"<p>([^<&\s]+(?: [^<&\s]+)*)</p>")
_OWN_TAGS = re.compile(r'(</?at>|<quoted messageId="[^"<>]*"/>)')
_SPACE = re.compile(r"[ \t\r\n]+")
_LINES = {"p", "div", "li", "tr", "ul", "ol", "table", "hr", "h1", "h2", "h3", "h4", "h5", "h6"}
_WRAPPERS = {"a", "at", "blockquote", "code", "del", "pre", "s", "span", "strike", "td", "th"}
_DEEPEST = 32
# Until the end, a space that was typed or is in code is told from HTML's own by being unbreakable.
_KEPT = "\xa0"
_LINE_END = "\r"


@dataclass(slots=True)
class Body:
    text: str
    forwarded: bool = False
    replies: list[QuotedReply] = field(default_factory=list)
    pictures: int = 0
    """How many pasted pictures it shows. Each should be an attachment too."""


def from_html(markup: str, mentions: Mapping[str, str], bot: str) -> Body:
    """`mentions` has the account that each mentioned name stands for."""
    if plain := _PLAIN.fullmatch(markup):
        return Body(plain[1])
    parser = _Parser(mentions, bot)
    parser.feed(markup)
    return parser.finish()


def from_text(text: str, mentions: Mapping[str, str], bot: str) -> Body:
    if "<at>" not in text and "<quoted " not in text:
        return Body(text.strip())
    pieces = _OWN_TAGS.split(text)
    pieces[::2] = [html.escape(each).replace("\n", "<br>") for each in pieces[::2]]
    return from_html("".join(pieces).replace("  ", _KEPT * 2), mentions, bot)


@dataclass(slots=True)
class _Open:
    tag: str
    attributes: dict[str, str]
    pieces: list[str] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """As in itemtype="http://schema.skype.com/Mention"."""
        return self.attributes.get("itemtype", "").rpartition("/")[2]


class _Parser(HTMLParser):
    def __init__(self, mentions: Mapping[str, str], bot: str) -> None:
        super().__init__()
        self._mentions, self._bot = mentions, bot
        self._body, self._open = Body(""), [_Open("", {})]
        self._lists: list[int | None] = []
        self._just_named: str | None = None
        self._has_words, self._called = False, ""

    def finish(self) -> Body:
        self.close()
        while len(self._open) > 1:
            self._close()
        text = _tidy(self._open[0].pieces).replace(_KEPT, " ")
        if self._called:
            # "@bot yes" and "@bot /stop" must read as "yes" and "/stop".
            text = re.sub(r"^\s*[,:]\s", "", text).lstrip() or f"@{self._called.strip()}"
        self._body.text = text.strip("\n").rstrip()
        return self._body

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = _Open(tag, {name: value or "" for name, value in attrs})
        if tag in _LINES or tag == "br":
            self._add("\n" if tag == "br" else _LINE_END)
        if tag in ("ul", "ol"):
            start = element.attributes.get("start", "")
            self._lists.append(None if tag == "ul" else int(start[:9]) if start.isdecimal() else 1)
        elif tag == "li":
            self._add(self._bullet())
        elif tag in ("img", "emoji", "customemoji", "video", "audio"):
            self._add(self._shown(element))
        elif tag in _WRAPPERS or element.attributes.get("itemprop") in ("mri", "preview"):
            self._open += [element] * (len(self._open) < _DEEPEST)

    def handle_endtag(self, tag: str) -> None:
        if tag in (each.tag for each in self._open):
            while self._close() != tag:
                pass
        if tag in ("ul", "ol"):
            del self._lists[-1:]
        if tag in _LINES:
            self._add(_LINE_END)

    def handle_data(self, data: str) -> None:
        if any(each.tag == "pre" for each in self._open):
            data = data.replace("\r", "").replace(" ", _KEPT)
        else:
            data = _SPACE.sub(" ", data)
        if data.strip() and not any(map(_is_no_words, self._open)):
            self._has_words, self._just_named = True, None
        self._add(data)

    def _add(self, text: str) -> None:
        self._open[-1].pieces.append(text)

    def _bullet(self) -> str:
        indent = _KEPT * 2 * min(len(self._lists) - 1, _DEEPEST)
        if not self._lists or (number := self._lists[-1]) is None:
            return f"{indent}- "
        self._lists[-1] = number + 1
        return f"{indent}{number}. "

    def _shown(self, element: _Open) -> str:
        self._has_words, name = True, element.attributes.get("alt", "")
        if element.tag == "emoji" or element.kind == "Emoji":
            return name
        if element.tag == "customemoji" or element.kind == "CustomEmoji":
            return f":{name or 'custom'}:"
        if element.kind == "AMSImage":
            self._body.pictures += 1
            return ""
        what = {"video": "A video", "audio": "A recording"}.get(element.tag, "A picture")
        return f"[{what}: {name}]" if name else f"[{what}]"

    def _close(self) -> str:
        element = self._open.pop()
        self._add(self._written(element))
        return element.tag

    def _written(self, element: _Open) -> str:
        inner, tag, attributes = "".join(element.pieces), element.tag, element.attributes
        if tag == "at" or element.kind == "Mention":
            return self._mention(inner.replace(_KEPT, " ").strip())
        if element.kind == "Reply":
            preview = attributes.get("preview") or _tidy([inner]).replace(_KEPT, " ").strip()
            author = attributes.get("author"), attributes.get("mri")
            self._body.replies.append(QuotedReply(attributes.get("itemid", ""), *author, preview))
            return ""
        if self._open[-1].kind == "Reply" and (field_name := attributes.get("itemprop")):
            self._open[-1].attributes[field_name] = _tidy([inner]).replace(_KEPT, " ").strip()
            if field_name == "mri":
                self._open[-1].attributes["author"] = attributes.get("itemid", "")
            return ""
        if tag == "blockquote":
            self._body.forwarded |= element.kind == "Forward"
            marked = (forward if element.kind == "Forward" else set_off)(_tidy([inner]).strip("\n"))
            return f"{_LINE_END}{marked}{_LINE_END}"
        if tag == "pre":
            return f"{_LINE_END}```\n{_tidy([inner]).rstrip()}\n```{_LINE_END}"
        if tag == "code" and not any(each.tag == "pre" for each in self._open):
            return f"`{inner}`"
        if tag in ("td", "th"):
            return f"| {' '.join(inner.split())} "
        if tag == "a" and (url := attributes.get("href", "")):
            # Teams makes a link of a typed domain or mail address.
            same = inner.strip().rstrip("/") in (each.rstrip("/") for each in _spellings(url))
            return inner if same else f"{inner} ({url})"
        return f"~~{inner}~~" if tag in ("s", "strike", "del") else inner

    def _mention(self, name: str) -> str:
        account, before = self._mentions.get(name, name), self._just_named
        self._just_named = account
        quoted = any(each.tag == "blockquote" for each in self._open)
        if account == self._bot and not (self._has_words or quoted):
            self._called += f" {name}"
            return ""
        self._has_words = True
        # Each word of a person's name is a mention of its own.
        return name if account == before else f"@{name}"


def _is_no_words(element: _Open) -> bool:
    return element.tag == "at" or element.kind in ("Mention", "Reply")


def _spellings(url: str) -> tuple[str, str]:
    return url, url.partition(":")[2].lstrip("/")


def _tidy(pieces: list[str]) -> str:
    blocks = (block.strip(" ") for block in "".join(pieces).split(_LINE_END))
    lines = "\n".join(filter(None, blocks)).split("\n")
    return "\n".join(line.strip(" ").rstrip(_KEPT) for line in lines)
