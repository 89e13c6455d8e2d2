"""A mail as a tree of parts.

The standard library reads each part's headers and undoes its encoding. Its own splitting tries
every line against every open boundary, and keeps no attached mail's bytes.
"""

import itertools
import mimetypes
import re
from collections.abc import Iterator
from email.message import Message
from email.parser import BytesHeaderParser
from email.policy import Compat32
from functools import cached_property

from bridge.channels.email import charsets
from bridge.channels.email.headers import MAX_HEADER_BYTES, decoded

MAIL = "message/rfc822"

_MAX_PARTS, _MAX_DEPTH = 200, 30
# Reading parameters takes time that grows with the square of their length.
_MAX_HEADER_CHARS = 4000
_HEAD = re.compile(rb"(?:(?:From |[!-9;-~]++:|[ \t])[^\n]*+\n?)*+(?:\r?\n)?")
_MEDIA_TYPE = re.compile(r"\s*([\w.+-]+/[\w.+-]+)", re.ASCII)
_ENCODING = re.compile(r"base64|quoted.printable|uuencode")
_LABEL = re.compile(r"[\w.:-]*", re.ASCII)


class TooComplex(ValueError):
    """It has too many parts, or they are nested too deep."""


class _Lenient(Compat32):
    """Unlike the newer policies, it takes a parameter that should have been quoted."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        value = re.sub(r"[\r\n]", "", value[:_MAX_HEADER_CHARS])
        if name.lower() == "content-transfer-encoding":
            found = _ENCODING.search(value.lower())
            return re.sub(r"\W|_", "-", found[0]) if found else ""
        # The semicolon after the type is sometimes left out.
        return _MEDIA_TYPE.sub(r"\1;", value, 1) if name.lower() == "content-type" else value


class Part:
    def __init__(self, raw: bytes | memoryview, parent: "Part | None" = None) -> None:
        self._count: Iterator[int] = parent._count if parent else itertools.count()
        self._depth: int = parent._depth + 1 if parent else 0
        if next(self._count) > _MAX_PARTS or self._depth > _MAX_DEPTH:
            raise TooComplex
        head = _HEAD.match(raw, 0, MAX_HEADER_BYTES)
        self.head = bytes(head[0]) if head else b""
        self._body = memoryview(raw)[len(self.head) :]
        self._message: Message = BytesHeaderParser(policy=_Lenient()).parsebytes(self.head)
        if parent and parent.media_type == "multipart/digest":
            self._message.set_default_type(MAIL)
        named = _MEDIA_TYPE.fullmatch(self._message.get_content_type())
        self.media_type: str = named[1] if named else "text/plain"
        self.disposition = self._message.get_content_disposition()
        self.parts: list[Part] = [Part(each, self) for each in self._pieces()]

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def as_mail(self) -> "Part":
        """The mail that this part holds. Its bytes are copied only if they must be decoded."""
        encoded = self._message.get("content-transfer-encoding")
        return Part(self.data if encoded else self._body, self)

    def parameter(self, name: str, header: str = "content-type") -> str:
        value = self._message.get_param(name, "", header)
        if isinstance(value, tuple):
            return charsets.decode(value[2].encode("latin-1", "surrogateescape"), value[0] or "")
        return charsets.valid(value)

    @cached_property
    def data(self) -> bytes:
        if not self._message.get("content-transfer-encoding"):
            return bytes(self._body)
        self._message.set_payload(str(self._body, "ascii", "surrogateescape"))
        data = self._message.get_payload(decode=True)
        self._message.set_payload("")
        return data if isinstance(data, bytes) else b""

    def text(self, label: str = "") -> str:
        """`label` counts if the part has none."""
        named = _LABEL.match(self.parameter("charset").strip("'\" "))
        text = charsets.decode(self.data, (named and named[0]) or label)
        return text.replace("\r\n", "\n").replace("\r", "\n")

    @cached_property
    def given_name(self) -> str:
        name = self.parameter("filename", "content-disposition") or self.parameter("name")
        return decoded(name).replace("\\", "/").rpartition("/")[2]

    @property
    def name(self) -> str:
        return self.given_name or f"file{mimetypes.guess_extension(self.media_type) or ''}"

    def _pieces(self) -> Iterator[memoryview]:
        boundary = self.media_type.startswith("multipart/") and self._message.get_boundary()
        if not boundary:
            return
        mark = re.escape(boundary.encode(errors="surrogateescape"))
        line = rb"--" + mark + rb"(--)?[ \t]*+\r?(?=\n|\Z)"
        body, later = self._body, re.compile(rb"\n" + line)
        found = re.match(line, body) or later.search(body)
        while found and not found[1]:
            start, found = found.end() + 1, later.search(body, found.end())
            # The last boundary may be missing.
            piece = body[start : found.start() if found else len(body)]
            yield piece[:-1] if found and bytes(piece[-1:]) == b"\r" else piece
