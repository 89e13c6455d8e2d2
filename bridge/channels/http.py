"""What channels share of HTTP: what an answer means, whose a URL is, and uploads."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

import aiohttp
from msgspec import Struct
from pydantic import BaseModel, ValidationError
from yarl import URL

from bridge.channels.base import (
    ChannelError,
    Deferred,
    Refused,
    ServerFault,
    Unavailable,
    UnknownOutcome,
)
from bridge.values import waits
from bridge.values.json_text import json_value
from bridge.values.limits import MAX_FILE_BYTES
from bridge.values.messages import File

Model = TypeVar("Model", bound=BaseModel)

BAD_URL = "the URL is not a valid HTTP URL"
TOO_LARGE = f"the response is larger than {MAX_FILE_BYTES // 2**20} MB"

# A proxy that gave up waiting has already passed the request on. 524 is Cloudflare's.
_TIMED_OUT = {504, 524}
# The server, or the one behind a proxy, may have broken after it acted. 520 is Cloudflare's.
_BROKE = {500, 502, 520}
_NOT_NOW = {408, 425, 429}


class Response(Struct):
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def retry_after_s(self) -> float | None:
        return waits.retry_after_s(self.headers)

    def parsed(self, model: type[Model]) -> Model | None:
        try:
            return model.model_validate(json_value(self.body))
        except ValidationError:
            return None

    def failure(
        self,
        message: str,
        *,
        refusal: Refused | None = None,
        passing: bool = False,
        wait_s: float | None = None,
    ) -> ChannelError:
        """The error to raise for an answer that is not the provider's success: `UnknownOutcome`
        for 504 and 524, `ServerFault` for 500, 502 and 520, `Unavailable` for any other 5xx,
        `Deferred` for 408, 425 and 429, and otherwise `Refused`. The wait comes from `Retry-After`
        or `retry-after-ms`.

        The body may add what the status does not say: that the trouble is `passing`, how long
        to wait, or the details of a `refusal`.
        """
        status, wait_s = self.status, waits.safe_wait_s(wait_s) or self.retry_after_s
        if status in _TIMED_OUT:
            return UnknownOutcome(message, retry_after_s=wait_s)
        if status in _BROKE:
            return ServerFault(message, retry_after_s=wait_s)
        if status >= 500:
            return Unavailable(message, retry_after_s=wait_s)
        if passing or status in _NOT_NOW:
            return Deferred(message, retry_after_s=wait_s)
        return refusal or Refused(message)


class Origins:
    """`url in origins`: it has the scheme, host and port of one of `exact`, or is ordinary HTTPS
    on one of `domains` or below it."""

    def __init__(self, exact: Iterable[object], domains: Iterable[str] = ()) -> None:
        self._exact = {_origin(URL(str(url))) for url in exact}
        self._domains = tuple(f".{domain}" for domain in domains)

    def __contains__(self, url: URL | str) -> bool:
        try:
            scheme, host, port = origin = _origin(URL(url))
        except ValueError:
            return False
        on_domain = (scheme, port) == ("https", 443) and f".{host}".endswith(self._domains)
        return on_domain or origin in self._exact


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def upload_name(file: File) -> str:
    """A name that can stand unquoted in a multipart header."""
    return re.sub(r'[\x00-\x1f\x7f"\\/]', "_", file.name) or "file"


def add_upload(form: aiohttp.FormData, field: str, file: File) -> None:
    data, name = io.BytesIO(file.data), upload_name(file)
    form.add_field(field, data, filename=name, content_type="application/octet-stream")
