"""The web chat's page, its embed and their files. None of them is about any one visitor."""

import base64
import gzip
import html
from functools import cache, lru_cache
from hashlib import sha256
from mimetypes import guess_type
from pathlib import Path
from string import Template

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import RedirectResponse, Response

from bridge.channels.web import WebConfig
from bridge.channels.web_labels import OF_THE_EMBED
from bridge.runtime.routing import Route
from bridge.values.errors import NotFoundError
from bridge.values.languages import language_tag
from bridge.webchat.appearance import languages_of, palette, wanted_languages, words_in
from bridge.webchat.markdown import blocks_of

from .door import Call, Doors

doors = Doors()

CHAT = "/chat/{route}"
_FOLDER = Path(__file__).parent / "pages" / "chat"
_TEMPLATES = ("chat.html", "embed.js")
# With no Trusted Types policy allowed, the browser itself refuses to parse a string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{style}'; connect-src 'self'; "
    "img-src 'self' blob: data: https: http:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'; frame-ancestors {ancestors}"
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}
_FOR_GOOD = {"Cache-Control": "public, max-age=31536000, immutable"}


class Shown(BaseModel):
    """A link to the page may carry any other parameter, as a campaign's does."""

    lang: str | None = None


async def find_chat(call: Call) -> tuple[Route, WebConfig]:
    """A stranger learns nothing of the routes that are not web chats."""
    route = await call.gateway.routing.find(name := call.request.path_params["route"])
    call.gateway.routing.check_not_broken(name)
    if route is None or not isinstance(config := route.config.channel, WebConfig):
        raise NotFoundError("there is no such chat")
    return route, config


def languages_asked(call: Call, lang: str | None = None) -> list[str]:
    browsers = wanted_languages(call.request.headers.get("accept-language", ""))
    return list(filter(None, [language_tag(lang), *browsers]))


@doors("GET", f"{CHAT}/", statuses=(308,))
async def go_to_chat_page(call: Call, query: Shown) -> Response:
    """Go to a route's web chat."""
    route, _ = await find_chat(call)
    asked = call.request.url.query
    return RedirectResponse(f"../{route.name}{'?' if asked else ''}{asked}", 308)


@doors("GET", CHAT, statuses=(200, 304))
async def get_chat_page(call: Call, query: Shown) -> Response:
    """Show a route's web chat."""
    route, config = await find_chat(call)
    words = words_in(route.config, config, wanted := languages_asked(call, query.lang))
    assets = f"{route.name}/assets/{_version()}"
    style = ":root{" + "".join(f"--{k}:{v};" for k, v in palette(config.colour).items()) + "}"
    settings = {
        "route": route.name,
        "language": next(iter(wanted), None),
        "labels": words.labels,
        "greeting": await blocks_of(words.greeting),
        "starters": words.starters,
        "logo": config.logo,
        "files": config.files,
        "feedback": route.config.reactions != "off",
        "framedByAnyone": "*" in config.origins,
    }
    texts = words.labels | {
        "title": words.title,
        "language": words.language,
        "direction": words.direction,
        "assets": assets,
        "settings": to_json(settings).decode(),
    }
    page = Template(_files()["chat.html"].decode()).substitute(
        {key: html.escape(text) for key, text in texts.items()},
        style=f"<style>{style}</style>",
        modules="".join(
            f'<link rel="modulepreload" href="{assets}/{name}">'
            for name in _files()
            if name.endswith(".js") and name not in _TEMPLATES
        ),
    )
    policy = _POLICY.format(
        style=base64.b64encode(sha256(style.encode()).digest()).decode(),
        ancestors=" ".join(("'self'", *config.origins)),
    )
    headers = {"Content-Security-Policy": policy, "Vary": "Accept-Encoding, Accept-Language"}
    return _response(call, page.encode(), "text/html", headers)


@doors("GET", f"{CHAT}/embed.js", statuses=(200, 304))
async def get_chat_embed(call: Call) -> Response:
    """Fetch the script that puts the chat on another site."""
    route, config = await find_chat(call)
    worded = (words_in(route.config, config, [t]) for t in languages_of(route.config, config))
    settings = {
        "position": config.position,
        "colours": palette(config.colour),
        "labels": {w.language: {key: w.labels[key] for key in OF_THE_EMBED} for w in worded},
    }
    script = _files()["embed.js"].replace(b'JSON.parse("SETTINGS")', to_json(settings))
    return _response(call, script, "text/javascript", {})


@doors("GET", f"{CHAT}/assets/{{version}}/{{name}}", statuses=(200, 304))
async def get_chat_asset(call: Call, version: str, name: str) -> Response:
    """Fetch one of the chat page's own files."""
    if name not in _files() or name in _TEMPLATES:
        raise NotFoundError("there is no such file")
    # During a deploy, a page may come from a process that has other files.
    headers = _FOR_GOOD if version == _version() else {}
    return _response(call, _files()[name], guess_type(name)[0], headers)


def _response(call: Call, body: bytes, media_type: str | None, more: dict[str, str]) -> Response:
    asked, (tag, packed) = call.request.headers, _packed(body)
    headers = _HEADERS | more | {"ETag": f'W/"{tag}"'}
    if tag in asked.get("if-none-match", ""):
        return Response(None, 304, headers)
    if "gzip" in asked.get("accept-encoding", ""):
        body, headers = packed, headers | {"Content-Encoding": "gzip"}
    return Response(body, 200, headers, media_type)


@lru_cache(128)
def _packed(body: bytes) -> tuple[str, bytes]:
    return sha256(body).hexdigest()[:16], gzip.compress(body, mtime=0)


@cache
def _files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(_FOLDER.glob("[!.]*.*"))}


@cache
def _version() -> str:
    return sha256(b"".join(_files().values())).hexdigest()[:10]
