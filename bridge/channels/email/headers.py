"""A mail's headers, as they were written."""

import binascii
import itertools
import re
from email.parser import BytesHeaderParser

from bridge.channels.email.charsets import decode, valid

MAX_HEADER_BYTES = 256 * 1024

_END = re.compile(rb"\n\r?\n")
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")
_SHOWN_CHARS = 4000
_WORD = re.compile(r"=\?([\w.:-]+)(?:\*[\w-]*)?\?([bq])\?([ ->@-~]*)\?=", re.ASCII | re.I)
_WORDS = re.compile(rf"{_WORD.pattern}(?:\s*{_WORD.pattern})*", _WORD.flags)


class Headers:
    """Nothing is decoded unasked: an encoded word could otherwise spell out a false verdict."""

    def __init__(self, raw: bytes) -> None:
        end = _END.search(raw, 0, MAX_HEADER_BYTES)
        message = BytesHeaderParser().parsebytes(raw[: end.end() if end else MAX_HEADER_BYTES])
        self._values: dict[str, list[str]] = {}
        for name, value in message.raw_items():
            self._values.setdefault(name.lower(), []).append(one_line(valid(value)))

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def all(self, name: str) -> list[str]:
        """From the top, where the last server to handle the mail writes."""
        return self._values.get(name, [])

    def first(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def words(self, name: str) -> list[str]:
        """In lower case, without comments."""
        return re.findall(r"[\w/-]+", re.sub(r"\([^()]*\)", " ", self.first(name).lower()))

    def message_ids(self, name: str) -> list[str]:
        return _MESSAGE_ID.findall(self.first(name))


def decoded(value: str) -> str:
    """A subject or a name, as its reader would see it."""
    return one_line(_WORDS.sub(_decoded_words, valid(value[:_SHOWN_CHARS])))


def _decoded_words(run: re.Match[str]) -> str:
    # A character's bytes may be split between two words.
    alike = itertools.groupby(_WORD.findall(run[0]), lambda word: word[0].lower())
    try:
        return "".join(
            decode(b"".join(_unpacked(*word[1:]) for word in words), label)
            for label, words in alike
        )
    except binascii.Error:
        return run[0]


def _unpacked(encoding: str, text: str) -> bytes:
    if encoding in "qQ":
        return binascii.a2b_qp(text, header=True)
    return binascii.a2b_base64(f"{text}==")


def one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).strip()
