"""Twilio's signature, which covers the public URL and every field of the form."""

import base64
import hmac
import re
from urllib.parse import unquote_to_bytes, urlsplit

from bridge.channels.base import Webhook
from bridge.channels.twilio.config import Settings
from bridge.values.errors import TooLargeError, UnauthorizedError

_MAX_FIELDS = 500
# Many times what Twilio sends. A form must be unescaped before its signature can be checked.
_MAX_FORM_BYTES = 256 * 2**10
_ALGORITHM = re.compile(r"algorithm=\s*([^,\s]+)")
_HASHES = {"HMAC_SHA1": "sha1", "HMAC_SHA256": "sha256"}
_WRONG = "the signature is missing, or was made with another token or for another public URL"


class Verifier:
    def __init__(self, settings: Settings, url: str) -> None:
        self._token = settings.token.get_secret_value().encode()
        self._shared_key = settings.signing_key and settings.signing_key.get_secret_value().encode()
        # The URL is ours, never the request's: a proxy changes it, and anyone can set a header.
        # Twilio signs it with its port in some cases and without in others.
        parts = urlsplit(url)._replace(query="")
        host = parts.netloc.removesuffix(f":{parts.port}")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        self._urls = [parts._replace(netloc=each).geturl() for each in (host, f"{host}:{port}")]

    def verified_form(self, webhook: Webhook) -> dict[str, str]:
        """The request's fields. Raises UnauthorizedError."""
        given = webhook.headers.get("x-twilio-signature", "")
        if not given or not given.isascii():
            raise UnauthorizedError(_WRONG)
        if len(webhook.body) > _MAX_FORM_BYTES:
            raise TooLargeError(f"a Twilio form has at most {_MAX_FORM_BYTES // 1024} KB")
        key, digest = self._scheme(webhook.headers.get("x-twilio-webhooks-signature-settings"))
        fields = _fields(webhook.body)
        signed = "".join([name + value for name, value in sorted(set(fields))])
        query = f"?{webhook.query}" if webhook.query else ""
        for url in self._urls:
            mac = hmac.digest(key, f"{url}{query}{signed}".encode(errors="replace"), digest)
            if hmac.compare_digest(given.encode(), base64.b64encode(mac)):
                return dict(fields)
        raise UnauthorizedError(_WRONG)

    def _scheme(self, settings: str | None) -> tuple[bytes, str]:
        if not settings:
            return self._token, "sha1"
        named = _ALGORITHM.search(settings)
        digest = _HASHES.get(named[1].upper()) if named else "sha1"
        if not self._shared_key or not digest:
            raise UnauthorizedError("a shared key's signature needs signing_key and a known hash")
        return self._shared_key, digest


def _fields(body: bytes) -> list[tuple[str, str]]:
    """As `parse_qsl` with blank values kept, which would be the costliest step of a turn."""
    pairs = body.decode(errors="replace").replace("+", " ").split("&", _MAX_FIELDS)
    fields = []
    for pair in pairs:
        name, _, value = pair.partition("=")
        fields.append((_unescaped(name), _unescaped(value)) if "%" in pair else (name, value))
    return fields


def _unescaped(text: str) -> str:
    return unquote_to_bytes(text).decode(errors="replace") if "%" in text else text
