"""The app package that is uploaded to Teams: a manifest and two icons."""

import io
import struct
import zipfile
import zlib
from typing import Any

_VERSION = "1.19"
_NAME_CHARS = 30
_ACCENT = "3558d4"


def manifest(name: str, app_id: str, site: str) -> dict[str, Any]:
    name = " ".join(name.split())[:_NAME_CHARS] or "Assistant"
    schemas = "https://developer.microsoft.com/json-schemas/teams"
    return {
        "$schema": f"{schemas}/v{_VERSION}/MicrosoftTeams.schema.json",
        "manifestVersion": _VERSION,
        "version": "1.0.0",
        "id": app_id,
        "name": {"short": name, "full": f"{name}, a chat bot"},
        "description": {"short": f"Chat with {name}", "full": f"Write to {name}, or mention it."},
        "developer": {"name": name, "websiteUrl": site, "privacyUrl": site, "termsOfUseUrl": site},
        "icons": {"color": "color.png", "outline": "outline.png"},
        "accentColor": f"#{_ACCENT}",
        "bots": [
            {
                "botId": app_id,
                "scopes": ["personal", "team", "groupChat"],
                "supportsFiles": True,
                "isNotificationOnly": False,
            }
        ],
    }


def zipped(manifest_json: str) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as package:
        package.writestr("manifest.json", manifest_json)
        package.writestr("color.png", _icon(192, bytes.fromhex(f"{_ACCENT}ff")))
        package.writestr("outline.png", _icon(32, bytes(4)))
    return buffer.getvalue()


def _icon(size: int, ground: bytes) -> bytes:
    """A white disc, as a PNG."""

    def pixel(x: int, y: int) -> bytes:
        return (
            b"\xff" * 4
            if abs(complex(x + 0.5 - size / 2, y + 0.5 - size / 2)) < size / 4
            else ground
        )

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(size)) for y in range(size))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", size, size, 8, 6, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
