"""Reading a request's body, within the stated limits."""

import re
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import Request
from starlette.types import Receive

from bridge.values.errors import InvalidRequestError, TooLargeError
from bridge.values.json_text import read_json
from bridge.values.limits import MAX_BODY_BYTES, MAX_JSON_DEPTH

_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[{\[]")
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))

Model = TypeVar("Model", bound=BaseModel)


async def read_model(request: Request, model: type[Model]) -> Model:
    body = await read_body(request.receive, request.headers.get("content-length"))
    # As JSON again, so that Pydantic names a fault in JSON's terms and not in Python's.
    return model.model_validate_json(to_json(read_json(body)))


async def read_body(receive: Receive, content_length: str | None) -> bytes:
    chunks, size = [], 0
    # The server has checked that the header is a number.
    while max(size, int(content_length or 0)) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise InvalidRequestError("the request ended before its body did")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if not message.get("more_body") and size <= MAX_BODY_BYTES:
            return _shallow(b"".join(chunks))
    raise TooLargeError(f"a request body has at most {MAX_BODY_BYTES // 2**20} MB")


def _shallow(body: bytes) -> bytes:
    if body.count(b"{") + body.count(b"[") <= MAX_JSON_DEPTH or not _OPENS_JSON.match(body):
        return body
    brackets = _STRINGS.sub(b"", body).translate(_AS_SQUARE, _NOT_BRACKETS)
    # Each pass takes off the innermost level.
    for _ in range(MAX_JSON_DEPTH):
        if b"[" * (MAX_JSON_DEPTH + 1) in brackets:
            break
        if (outer := brackets.replace(b"[]", b"")) == brackets or b"[" not in outer:
            return body
        brackets = outer
    raise InvalidRequestError(f"JSON is nested at most {MAX_JSON_DEPTH} deep", code="too_deep")
