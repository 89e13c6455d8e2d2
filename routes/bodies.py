"""Reading a request's body, within the stated limits."""

import re
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import Request
from starlette.types import Receive

from bridge.values.errors import InvalidRequestError, TooLargeError
from bridge.values.json_text import read_json
from bridge.values.limits import (
    MAX_BODY_BYTES,
    MAX_JSON_DEPTH,
    MAX_JSON_VALUES,
    MAX_VISITOR_JSON_VALUES,
)

_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[{\[]")
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(set(range(256)) - set(b"[]{},"))

Model = TypeVar("Model", bound=BaseModel)


async def read_model(request: Request, model: type[Model], *, keyed: bool) -> Model:
    most_values = MAX_JSON_VALUES if keyed else MAX_VISITOR_JSON_VALUES
    body = await read_body(request.receive, request.headers.get("content-length"), most_values)
    # As JSON again, so that Pydantic names a fault in JSON's terms and not in Python's.
    return model.model_validate_json(to_json(read_json(body)))


async def read_body(
    receive: Receive, content_length: str | None, most_values: int = MAX_JSON_VALUES
) -> bytes:
    body = bytearray()
    # The server has checked that the header is a number.
    while max(len(body), int(content_length or 0)) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise InvalidRequestError("the request ended before its body did")
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= MAX_BODY_BYTES:
            return _plain_enough(bytes(body), most_values)
    raise TooLargeError(f"a request body has at most {MAX_BODY_BYTES // 2**20} MB")


def _plain_enough(body: bytes, most_values: int) -> bytes:
    """Parsing blocks the event loop, for a time that goes by the values and not by the bytes."""
    if len(body) <= most_values and body.count(b"{") + body.count(b"[") <= MAX_JSON_DEPTH:
        return body
    if not _OPENS_JSON.match(body):
        return body
    # A value and its key have four quotes at most.
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * most_values + 1)
    marks = b"".join(pieces[::2]).translate(_AS_SQUARE, _NOT_MARKS)
    brackets = marks.replace(b",", b"")
    if b"[" * (MAX_JSON_DEPTH + 1) not in brackets and (
        len(marks) - len(brackets) // 2 > most_values or len(pieces) > 4 * most_values + 1
    ):
        raise TooLargeError(f"this request's JSON may have at most {most_values:,} values")
    # Each pass takes off the innermost level.
    for _ in range(MAX_JSON_DEPTH):
        if b"[" * (MAX_JSON_DEPTH + 1) in brackets:
            break
        if (outer := brackets.replace(b"[]", b"")) == brackets or b"[" not in outer:
            return body
        brackets = outer
    raise InvalidRequestError(f"JSON is nested at most {MAX_JSON_DEPTH} deep", code="too_deep")
