"""Bytes as text, by the label that the mail gives them. Nothing is guessed."""

import webencodings

# Mail under each of these labels has characters that only the wider set knows.
_WIDER = {"gbk": "gb18030", "iso-2022-jp": "iso2022_jp_ext"}


def decode(data: bytes, label: str) -> str:
    """With no label, or one that nobody knows, it is UTF-8. So is ASCII, as a part of that."""
    codec = "utf-8" if label.lower() in {"", "ascii", "us-ascii"} else label
    # Python has the labels that only mail uses, such as UTF-7, and those that browsers refuse.
    if (known := webencodings.lookup(valid(codec))) and known.name != "replacement":
        codec = _WIDER.get(known.name, known.codec_info.name)
    # "utf-16" leaves the order of bytes to their first two, which the table does not.
    codec = "utf-16" if label.lower() == "utf-16" else codec
    try:
        return valid(data.decode(codec, "replace")).removeprefix("\ufeff")
    except (LookupError, ValueError):
        return data.decode(errors="replace")


def valid(text: str) -> str:
    """The parser hands on bytes outside ASCII as surrogates."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="replace")
    except UnicodeEncodeError:
        return text.encode(errors="replace").decode()
