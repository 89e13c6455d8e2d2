"""The doors, over HTTP. It uses the standard library, which imports in a fraction of the time."""

import ipaddress
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, Self
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from bridge.cli.failures import Exit, Failure

# Longer than any door waits by itself.
_TIMEOUT_S = 660


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the key to wherever it points."""

    def redirect_request(self, *_: Any) -> None:
        return None


@dataclass(frozen=True, slots=True)
class Client:
    url: str
    key: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_environment(cls) -> Self:
        url = gateway_url()
        key = _setting("BRIDGE_ADMIN_KEY") or _key_from_data_folder(url)
        if not (key.isascii() and key.isprintable()):
            raise Failure("BRIDGE_ADMIN_KEY holds a character that no key has", Exit.KEY_REFUSED)
        return cls(url, key)

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        with self.open(method, path, body, query) as response:
            text = response.read()
        try:
            return json.loads(text) if text else None
        except ValueError:
            raise self._not_a_gateway("something other than JSON") from None

    def events(self, path: str) -> Iterator[tuple[str, Any]]:
        """Server-sent events, by name. The doors put each one's JSON on a single line."""
        with self.open("GET", path) as response:
            name = "message"
            for raw in response:
                field_name, _, value = raw.decode().rstrip("\r\n").partition(":")
                if field_name == "event":
                    name = value.strip()
                elif field_name == "data":
                    yield name, json.loads(value)

    @contextmanager
    def open(
        self, method: str, path: str, body: Any = None, query: Mapping[str, Any] | None = None
    ) -> Iterator[HTTPResponse]:
        given = urlencode(without_blanks(query or {}), errors="replace")
        request = Request(
            f"{self.url}{path}?{given}".removesuffix("?"),
            None if body is None else json.dumps(body, default=str).encode(),
            {
                "Authorization": f"Bearer {self.key}",
                "Content-Type": "application/json",
                **self.headers,
            },
            method=method,
        )
        proxies = ProxyHandler({} if is_loopback(self.url) else None)
        try:
            with build_opener(proxies, _NoRedirects).open(request, timeout=_TIMEOUT_S) as response:
                yield response
        except HTTPError as error:
            with error:
                raise self._refusal(error) from None
        except (URLError, ConnectionError, TimeoutError, HTTPException) as error:
            raise Failure(
                f"no answer from {self.url}: {getattr(error, 'reason', error)}. "
                "Start a gateway with `threadbridge serve`, or set BRIDGE_URL.",
                Exit.UNREACHABLE,
            ) from None

    def _refusal(self, error: HTTPError) -> Failure:
        if error.headers.get_content_type() == "application/problem+json":
            return Failure.of(json.load(error))
        moved = error.headers.get("Location")
        return self._not_a_gateway(f"a redirect to {moved}" if moved else f"HTTP {error.code}")

    def _not_a_gateway(self, answer: str) -> Failure:
        return Failure(
            f"{self.url} answered with {answer}, as no door does. Check BRIDGE_URL.",
            Exit.UNREACHABLE,
        )


def without_blanks(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def gateway_url() -> str:
    url = _setting("BRIDGE_URL") or f"http://127.0.0.1:{_setting('PORT') or 8000}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise Failure("BRIDGE_URL must look like https://host or http://host:8000", Exit.BAD_INPUT)
    return parts.geturl().rstrip("/")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _key_from_data_folder(url: str) -> str:
    """This machine's key goes to this machine alone."""
    if not is_loopback(url):
        raise Failure(f"set BRIDGE_ADMIN_KEY to the key of the gateway at {url}", Exit.KEY_REFUSED)
    path = Path(_setting("BRIDGE_DATA_DIR") or "bridge-data", "admin-key")
    try:
        return path.read_text().strip()
    except OSError as error:
        raise Failure(
            f"no key: BRIDGE_ADMIN_KEY is not set, and {path} cannot be read ({error.strerror}). "
            "`threadbridge serve` makes that file when it first starts.",
            Exit.KEY_REFUSED,
        ) from None


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()
