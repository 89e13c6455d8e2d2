"""Emphasis, code and links, read by markdown-it.

A reply is as often plain text as Markdown, so the rules are narrower than CommonMark's: there is
no HTML and there are no entities, and what may be arithmetic, a path or a name stays as written.
"""

import re
from collections.abc import Callable, Sequence

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from bridge.channels.formatting.styled import Builder, Kind

KeepsLink = Callable[[str, str], bool]
"""Whether a label and its URL can be sent as a link. If not, the URL is written out."""

_STYLES: dict[str, Kind] = {"strong_open": "bold", "em_open": "italic", "s_open": "strike"}
_ANY_MARKUP = re.compile(r"[*_~`]|://|\]\(")
_RUN = re.compile(r"\*+|_+|~+")
_DUNDER = re.compile(r"__[A-Za-z0-9]++(?:_[A-Za-z0-9]++)*+__")
_ESCAPED_PAIR = re.compile(r"(?<![\w\\:])((?:\\[*_~`]){1,3})([^\s\\][^\\\n]*+)\1(?!\w)")
_ESCAPE = re.compile(r"\\[\\*_~`\[]")
_URL_REST = (
    r"://(?:[^\s<>\[\]()\"`*|\u3000-\u303f\uff00-\uff65]|\*(?!\*)|\([^\s<>()`]*+\)|\[\w*\])++"
)
_BARE_URL = re.compile(rf"(?i)(?:(?<=\b(http))|(?<=\b(https))){_URL_REST}")
_BRACKETED_URL = re.compile(r"(?i)<(https?://[^\s<>|]++)>")
_LINK = re.compile(
    r"""(?ix) !? \[ (?: [^\[\]\n] | \[ [^\[\]\n]*+ \] )*+ \]
    \( [ ]?<? (?:https?://|mailto:|tel:) (?: [^\s()<>] | \( [^\s()]*+ \) )++ >?
    (?: [ ]+ "[^"\n]*+" )? [ ]? \)"""
)
# Each stops at the next opener, so a text full of them is still read once. As in Pandoc, a dollar
# sign that touches a word on its outer side is a price's or a variable's.
_FORMULA = re.compile(
    r"""(?x) \$\$ [^$`]++ \$\$
    | (?<![A-Za-z0-9]) \$ (?![\s*]) [^$`\n]++ (?<!\s) \$ (?![A-Za-z0-9])
    | \\\( (?: [^\\`] | \\[^()] )*+ \\\) | \\\[ (?: [^\\`] | \\[^\[\]] )*+ \\\]"""
)
_FIRST_UNSPACED_SCRIPT = "\u0e00"


def add_inline(out: Builder, source: str, keeps_link: KeepsLink) -> None:
    if not _ANY_MARKUP.search(source):
        return out.add(source)
    return _add_tokens(out, _PARSER.inline.parse(source, _PARSER, {}, []), keeps_link)


def _add_tokens(out: Builder, tokens: Sequence[Token], keeps_link: KeepsLink) -> None:
    for token in tokens:
        if token.children:
            opening, *label, _ = token.children
            _add_link(out, label, str(opening.attrs["href"]), keeps_link)
        elif token.nesting > 0:
            out.open(_STYLES[token.type])
        elif token.nesting < 0:
            out.close()
        elif token.type == "text":
            out.add(token.content)
        else:
            out.add_span("url" if token.type == "url" else "code", token.content)


def _add_link(out: Builder, tokens: Sequence[Token], url: str, keeps_link: KeepsLink) -> None:
    label = "".join(token.content for token in tokens).strip()
    if label in ("", url):
        return out.add_span("url", url)
    # A label that looks like another URL would hide where the link goes.
    linked = "://" not in label and keeps_link(label, url)
    out.open("link" if linked else "together", url)
    _add_tokens(out, tokens, keeps_link)
    if not linked and label != url.partition(":")[2]:
        out.add(" (")
        out.add_span("url", url)
        out.add(")")
    return out.close()


def _take(state: StateInline, silent: bool, end: int, text: str, kind: str = "text") -> bool:
    if not silent:
        state.push(kind, "", 0).content = text
    state.pos = end
    return True


def _formula(state: StateInline, silent: bool) -> bool:
    """Nothing in TeX is markup."""
    found = _FORMULA.match(state.src, state.pos, state.posMax)
    return bool(found and "://" not in found[0] and _take(state, silent, found.end(), found[0]))


def _backslash(state: StateInline, silent: bool) -> bool:
    """A backslash stays, as in a path or a pattern, unless it escapes a pair of markers."""
    if _formula(state, silent):
        return True
    if pair := _ESCAPED_PAIR.match(state.src, state.pos, state.posMax):
        marker = pair[1].replace("\\", "")
        return _take(state, silent, pair.end(), marker + pair[2] + marker)
    escape = _ESCAPE.match(state.src, state.pos, state.posMax)
    return escape is not None and _take(state, silent, escape.end(), escape[0])


def _bracketed_url(state: StateInline, silent: bool) -> bool:
    found = _BRACKETED_URL.match(state.src, state.pos, state.posMax)
    return found is not None and _take(state, silent, found.end(), found[1], "url")


def _bare_url(state: StateInline, silent: bool) -> bool:
    """Called at the colon, with the scheme already read. Nothing inside a URL is markup."""
    found = None if silent else _BARE_URL.match(state.src, state.pos, state.posMax)
    if not found or not state.pending.endswith(scheme := found[1] or found[2]):
        return False
    rest = found[0].rstrip(".,;:!?'" + "".join(state.env.get("opened", ())))
    state.pending = state.pending.removesuffix(scheme)
    return _take(state, silent, state.pos + len(rest), scheme + rest, "url")


def _link(state: StateInline, silent: bool) -> bool:
    """A link, or an image as a link. markdown-it may search to the end of the text from every
    bracket, so it is shown only a stretch that is known to have a link's shape."""
    found = None if silent or state.linkLevel else _LINK.match(state.src, state.pos, state.posMax)
    if not found:
        return False
    alone = StateInline(found[0].removeprefix("!"), state.md, {}, [])
    if not rules_inline.link(alone, False) or alone.pos < alone.posMax:
        return False
    for rule in state.md.inline.ruler2.getRules(""):
        rule(alone)
    state.push("link", "", 0).children = alone.tokens
    state.pos = found.end()
    return True


def _delimiter(state: StateInline, silent: bool) -> bool:
    start, source = state.pos, state.src
    run = _DUNDER.match(source, start, state.posMax) or _RUN.match(source, start, state.posMax)
    assert run
    marker = run[0]
    before, after = source[start - 1 : start] or " ", source[run.end() : run.end() + 2] + "  "
    opens, closes = _can_open(marker, before, after[0]), _can_close(marker, before, after)
    opened = state.env.setdefault("opened", set())
    usable = marker == "~~" if marker[0] == "~" else len(marker) <= 3
    if silent or not usable or not (opens or (closes and marker[0] in opened)):
        return _take(state, silent, run.end(), marker)
    first = len(state.delimiters)
    rule = rules_inline.strikethrough if marker == "~~" else rules_inline.emphasis
    rule.tokenize(state, False)
    for delimiter in state.delimiters[first:]:
        delimiter.open, delimiter.close = opens, closes
    if opens:
        opened.add(marker[0])
    return True


def _can_open(marker: str, before: str, after: str) -> bool:
    if after.isspace() or after in ",;)}\ufe0f" or (after in "./" and len(marker) == 1):
        return False
    if before.isalnum():
        return before >= _FIRST_UNSPACED_SCRIPT and marker[0] != "_"
    if before == "/":
        return len(marker) > 1 and after.isalnum()
    return before not in ")]}.=^" and not (marker == "_" and before in "|\u2016\u2032")


def _can_close(marker: str, before: str, after: str) -> bool:
    if before.isspace() or before in "({^" or after[0] == "\ufe0f":
        return False
    if marker[0] == "_":
        return not after.removeprefix(".")[0].isalnum() and after[0] != "{"
    if len(marker) == 1:
        return before != "/" and not (after[0].isalnum() and after[0] < _FIRST_UNSPACED_SCRIPT)
    return True


_RULES = {
    "\\": _backslash,
    "$": _formula,
    "<": _bracketed_url,
    ":": _bare_url,
    "[": _link,
    "!": _link,
    "`": rules_inline.backtick,
    "*": _delimiter,
    "_": _delimiter,
    "~": _delimiter,
}


def _markup(state: StateInline, silent: bool) -> bool:
    rule = _RULES.get(state.src[state.pos])
    return rule is not None and rule(state, silent)


class _Parser(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("zero")
        self.inline.ruler.push("markup", _markup)
        self.inline.ruler2.enable(["emphasis", "strikethrough"])

    def normalizeLink(self, url: str) -> str:  # noqa: N802
        return url


_PARSER = _Parser()
