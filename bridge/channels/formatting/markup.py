"""Writers that turn styled text into a string of markup."""

import html
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import ClassVar
from urllib.parse import quote

from bridge.channels.formatting.styled import Kind, Span, Styled

_INVISIBLE = "\u200b"


def disarm(mention: re.Pattern[str], text: str) -> str:
    """Put an invisible character after the @ that `mention` matches, so that it pings nobody."""
    return mention.sub(f"@{_INVISIBLE}", text)


class Plain:
    """Text with no markup, apart from what would change its meaning if it were left out."""

    markers: ClassVar[Mapping[Kind, str]] = {"strike": "~~"}

    def __init__(self, styled: Styled) -> None:
        self._text = styled.text
        self._spans = styled.spans
        self._next = 0

    def write(self) -> str:
        return self._between(0, len(self._text))

    def _between(self, at: int, end: int) -> str:
        pieces = []
        while self._next < len(self._spans) and (span := self._spans[self._next]).start < end:
            self._next += 1
            pieces += [self._prose(at, span.start), self._span(span)]
            at = span.end
        return "".join([*pieces, self._prose(at, end)])

    def _span(self, span: Span) -> str:
        match span.kind:
            case "code":
                return self._code(self._text[span.start : span.end])
            case "pre":
                return self._pre(self._text[span.start : span.end], span.value)
            case "url":
                return self._url(self._text[span.start : span.end])
            case "link":
                return self._link(self._between(span.start, span.end), span.value)
            case "quote":
                return self._quote(self._between(span.start, span.end))
        inner = self._between(span.start, span.end)
        return self._style(inner, span) if span.kind in self.markers else inner

    def _prose(self, start: int, end: int) -> str:
        return self._text[start:end]

    def _code(self, code: str) -> str:
        return code

    def _pre(self, code: str, language: str) -> str:
        return code

    def _url(self, url: str) -> str:
        return url

    def _link(self, label: str, url: str) -> str:
        return f"{label} ({url})"

    def _quote(self, inner: str) -> str:
        return "> " + inner.replace("\n", "\n> ")

    def _style(self, inner: str, span: Span) -> str:
        # Chat markers hold for one line, and only when they touch its words.
        marker = self.markers[span.kind]
        return re.sub(r"\S(?:.*\S)?", lambda line: marker + line[0] + marker, inner)


def _unfenced(code: str) -> str:
    """No chat has a longer fence or an escape in code, so an inner fence is broken invisibly."""
    return re.sub(r"``(?=`)", f"``{_INVISIBLE}", code)


class WhatsApp(Plain):
    markers: ClassVar[Mapping[Kind, str]] = {"bold": "*", "italic": "_", "strike": "~"}
    _WORD = re.compile(r"[^\s`]+")
    _OPENER = re.compile(r"(?<![^\W_])[*_~](?=\S)")
    _CLOSER = re.compile(r"(?<=\S)[*_~](?![^\W_])")

    def __init__(self, styled: Styled) -> None:
        super().__init__(styled)
        self._closers = {self.markers.get(span.kind) for span in styled.spans}
        self._closers.update(self._CLOSER.findall(styled.text))

    def _prose(self, start: int, end: int) -> str:
        text = self._text[start:end]
        return self._WORD.sub(self._shielded, text) if self._OPENER.search(text) else text

    def _shielded(self, word: re.Match[str]) -> str:
        # There is no escape character, so a word that would open a style is set as code.
        opens = not self._closers.isdisjoint(self._OPENER.findall(word[0]))
        return f"`{word[0]}`" if opens and word[0].strip("*_~") else word[0]

    def _code(self, code: str) -> str:
        return f"``` {_unfenced(code)} ```" if "`" in code else f"`{code}`"

    def _pre(self, code: str, language: str) -> str:
        return f"```\n{_unfenced(code)}\n```"

    def _style(self, inner: str, span: Span) -> str:
        # Inside a word, the markers would be shown and not obeyed.
        around = self._text[span.start - 1 : span.start], self._text[span.end : span.end + 1]
        return inner if any(map(str.isalnum, around)) else super()._style(inner, span)


class Slack(WhatsApp):
    """mrkdwn: WhatsApp's markers, with links and three escapes. `<!here>` is escaped too."""

    _MENTION = re.compile(r"(?i)(?<!\w)@(?=(?:here|channel|everyone|group)\b)")

    def _prose(self, start: int, end: int) -> str:
        text = disarm(self._MENTION, self._url(super()._prose(start, end)))
        # Even escaped, a > that starts a line would start a quote.
        return re.sub(r"(?m)^(?=&gt;)", _INVISIBLE, text)

    def _code(self, code: str) -> str:
        return self._url(super()._code(code))

    def _pre(self, code: str, language: str) -> str:
        return self._url(super()._pre(code, language))

    def _url(self, url: str) -> str:
        return html.escape(url, quote=False)

    def _link(self, label: str, url: str) -> str:
        return f"<{self._url(url).replace('|', '%7C')}|{label}>"


class GoogleChat(WhatsApp):
    """WhatsApp's markers, with links. Nothing escapes a <, so one that might open a link or a
    mention is followed by an invisible character."""

    _MENTION = re.compile(r"(?i)<(?=users/|customEmojis/)")
    _LABELLED = re.compile(r"<(?=\w+:[^\s<>|]*+\|)")
    _LINK = re.compile(r"(?i)<(?=(?:https?|mailto|tel):|\Z)")

    def write(self) -> str:
        # On the whole, since a style's markers may be left out in the middle of one.
        return self._MENTION.sub(f"<{_INVISIBLE}", super().write())

    def _prose(self, start: int, end: int) -> str:
        return self._LINK.sub(f"<{_INVISIBLE}", super()._prose(start, end))

    def _code(self, code: str) -> str:
        return self._LABELLED.sub(f"<{_INVISIBLE}", super()._code(code))

    def _pre(self, code: str, language: str) -> str:
        return self._LABELLED.sub(f"<{_INVISIBLE}", super()._pre(code, language))

    def _link(self, label: str, url: str) -> str:
        if re.search(r"[<>\n]", label):
            return super()._link(label, url)
        return f"<{re.sub(r'[<>|]', lambda sign: quote(sign[0]), url)}|{label}>"


class Discord(Plain):
    markers: ClassVar[Mapping[Kind, str]] = {"bold": "**", "italic": "*", "strike": "~~"}
    MENTION = re.compile(r"@(?=everyone|here|&\d)")
    # Each ends with the character to escape. A bullet is left for Discord to draw.
    _SPECIAL = r"[\\_~`|\[\]]|(?<!^)\*|\*(?! )|<(?=[@#:]|/?\w+:)|^ *+(?:[>#]|-(?=#))"
    _ESCAPED = re.compile(_SPECIAL, re.MULTILINE)
    _NUMBER = re.compile(r"^ *+(\d{1,9})\.(?= )", re.MULTILINE)
    _ESCAPED_WITH_NUMBERS = re.compile(f"{_SPECIAL}|{_NUMBER.pattern}", re.MULTILINE)

    def __init__(self, styled: Styled) -> None:
        super().__init__(styled)
        # Discord counts a list up from its first number, whatever the others say.
        numbers = map(int, self._NUMBER.findall(styled.text))
        counts_up = all(second == first + 1 for first, second in pairwise(numbers))
        self._escaped = self._ESCAPED if counts_up else self._ESCAPED_WITH_NUMBERS

    def _prose(self, start: int, end: int) -> str:
        pieces = []
        for special in self._escaped.finditer(self._text, start, end):
            pieces.append(self._text[start : special.end() - 1])
            start = special.end() - 1
        return "\\".join([*pieces, self._text[start:end]])

    def _code(self, code: str) -> str:
        if "`" not in code:
            return f"`{code}`"
        return f"`` {re.sub('`(?=`)', '`' + _INVISIBLE, code)} ``"

    def _pre(self, code: str, language: str) -> str:
        return f"```{language}\n{_unfenced(code)}\n```"

    def _link(self, label: str, url: str) -> str:
        return f"[{label}]({re.sub(r'[()]', lambda bracket: quote(bracket[0]), url)})"


class Html(Plain):
    """A fragment, in tags that both Matrix clients and mail programs show."""

    markers: ClassVar[Mapping[Kind, str]] = {"bold": "strong", "italic": "em", "strike": "del"}

    def write(self) -> str:
        # A block ends its own line.
        return re.sub(
            r"<br>(?=<pre>|<blockquote>)|(?:(?<=</pre>)|(?<=</blockquote>))<br>",
            "",
            super().write(),
        )

    def _prose(self, start: int, end: int) -> str:
        text = html.escape(self._text[start:end], quote=False)
        if start == 0 and text.startswith(" "):
            text = "&nbsp;" + text[1:]
        return re.sub(r"(?<=[ \n]) ", "&nbsp;", text).replace("\n", "<br>")

    def _code(self, code: str) -> str:
        return f"<code>{html.escape(code, quote=False)}</code>"

    def _pre(self, code: str, language: str) -> str:
        named = f' class="language-{language}"' if language else ""
        return f"<pre><code{named}>{html.escape(code, quote=False)}</code></pre>"

    def _url(self, url: str) -> str:
        whole = url.lower().startswith(("http://", "https://", "mailto:", "tel:"))
        return self._link(html.escape(url), url) if whole else html.escape(url)

    def _link(self, label: str, url: str) -> str:
        return f'<a href="{html.escape(url)}">{label}</a>'

    def _quote(self, inner: str) -> str:
        return f"<blockquote>{inner}</blockquote>"

    def _style(self, inner: str, span: Span) -> str:
        tag = self.markers[span.kind]
        return f"<{tag}>{inner}</{tag}>"
