"""The Chat API, Google's token endpoint and its signing keys on loopback, and Chat's events.

async with FakeGoogleChat() as google:
    route = {"agent": "echo", "channel": google.config()}
    body, headers = google.request(google.message("users/7", "hi"))

A chat is a person's name, for their direct messages, or a space's.
"""

import functools
import itertools
import json
import re
import time
from collections import defaultdict
from datetime import UTC, datetime

from aiohttp import web
from cryptography.hazmat.primitives import serialization
from joserfc.errors import JoseError

from tests.support import issuer
from tests.support.scripting import Refusal, ScriptedServer, can_fetch

PROJECT = "481516234200"
WEBHOOK_URL = "https://bridge.example/hooks/support"
ACCOUNT = "desk@violet-desk.iam.gserviceaccount.com"
CHAT = "chat@system.gserviceaccount.com"
ADD_ON = f"service-{PROJECT}@gcp-sa-gsuiteaddons.iam.gserviceaccount.com"
BOT = {"name": "users/900000000000000000009", "displayName": "Help Desk", "type": "BOT"}
SAM = "users/100000000000000000007"

_SCOPES = "https://www.googleapis.com/auth/"
_STATUS = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}
_STATUS |= {404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 409: "ALREADY_EXISTS"}
_WRITABLE = {"text", "cardsV2", "fallbackText", "thread", "markupSyntax"}
_PAYLOADS = {"MESSAGE": "messagePayload", "CARD_CLICKED": "buttonClickedPayload"}
_PAYLOADS |= {"APP_COMMAND": "appCommandPayload", "ADDED_TO_SPACE": "addedToSpacePayload"}
_PAYLOADS |= {"REMOVED_FROM_SPACE": "removedFromSpacePayload"}
_PAYLOADS |= {"WIDGET_UPDATED": "widgetUpdatedPayload"}
_THREAD_FILTER = re.compile(r'create_time < "([^"]+)" AND thread\.name = (spaces/\S+)')


@functools.cache
def _pem():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return issuer.private_key("account").private_bytes(*form, serialization.NoEncryption()).decode()


def key_file(url, **changes):
    key = {"type": "service_account", "private_key_id": "account", "private_key": _pem()}
    key |= {"client_email": ACCOUNT, "token_uri": f"{url}/token"}
    return json.dumps(key | changes, indent=2)


class FakeGoogleChat(ScriptedServer):
    """`sent[chat]` has each of our messages as it now stands, and `calls` every call made."""

    send_method = "create"

    def __init__(self, *, add_on=True):
        super().__init__()
        self.add_on = add_on
        self.sent = defaultdict(list)
        self.said = []
        """People's messages, whether or not the app was told of them."""
        self.spaces, self.files, self.tokens = {}, {}, {}
        self.approved = {"chat.bot"}
        self.key_fetches = 0
        self._requests = {}
        self._numbers = itertools.count(1)

    def key_file(self, **changes):
        return key_file(self.url, **changes)

    def config(self):
        """A route's channel table."""
        urls = {"api_url": self.url, "keys_url": self.url, "webhook_url": WEBHOOK_URL}
        account = {"service_account_key": self.key_file(), "project_number": PROJECT}
        return {"kind": "google-chat", **account, **urls}

    def texts(self, chat):
        return [each["text"] for each in self.sent[chat] if each.get("text")]

    def refuse(self, status=403, message="Permission denied", reason=None, **when):
        self.answer_with(lambda: _failure(status, message, reason), **when)

    def rate_limit(self, _seconds, **when):
        """Chat names no wait."""
        self.refuse(429, "Quota exceeded", **when)

    # Events, in an app's shape. `request` gives them an add-on's.

    def space(self, chat, **fields):
        """The app is now in it."""
        if chat.startswith("users/"):
            name, kind = f"spaces/Dm{chat[6:]}", {"spaceType": "DIRECT_MESSAGE"}
            kind |= {"singleUserBotDm": True, "type": "DM"}
        else:
            name, kind = chat, {"spaceType": "SPACE", "spaceThreadingState": "THREADED_MESSAGES"}
        return self.spaces.setdefault(name, (chat, {"name": name} | kind | fields))[1]

    def message(self, chat, text="", *, user=None, thread=None, mention=True, **fields):
        """In a space it calls the app. `thread` is the name of the one that it replies in."""
        space, event = self.space(chat), self.event(chat, "MESSAGE", user=user)
        if mention and not space.get("singleUserBotDm"):
            call = f"@{BOT['displayName']}"
            named = {"type": "USER_MENTION", "startIndex": 0.0, "length": float(len(call))}
            named["userMention"] = {"user": BOT, "type": "MENTION"}
            fields["annotations"] = [named, *fields.get("annotations", ())]
            fields["argumentText"], text = f" {text}", f"{call} {text}".rstrip()
        message = self._placed(space["name"], thread) | {"sender": event["user"], "space": space}
        if text:
            message |= {"text": text, "argumentText": text, "formattedText": text}
        self.said.append(message := message | fields)
        return event | {"message": message}

    def event(self, chat, kind, *, user=None, **fields):
        name = user or (chat if chat.startswith("users/") else SAM)
        person = {"name": name, "displayName": "Sam Stone", "type": "HUMAN", "domainId": "1x"}
        person["email"] = "sam.stone@example.com"
        event = {"type": kind, "eventTime": _now(), "space": self.space(chat), "user": person}
        return event | {"common": {"userLocale": "en-GB", "hostApp": "CHAT"}} | fields

    def press(self, chat, token=None, *, label="A button", user=None, under=None, **parameters):
        """Of a button under this message of ours, or our latest."""
        parameters = parameters or {"token": token, "label": label}
        ours = under or next(reversed(self.sent[chat]), None)
        event = self.event(chat, "CARD_CLICKED", user=user)
        event["message"] = dict(ours or self._placed(event["space"]["name"], None), sender=BOT)
        event["common"]["parameters"] = parameters
        return event

    def submission(self, chat, values, **who):
        """Of the latest form. An input that `values` does not name stays as it is shown."""
        ours = next(each for each in reversed(self.sent[chat]) if "cardsV2" in each)
        [button] = buttons(ours)
        event, inputs = self.press(chat, under=ours, **parameters_of(button), **who), {}
        for kind, shown in (pair for each in widgets(ours) for pair in each.items()):
            given = values.get(shown.get("name", "").removesuffix("[]"))
            if kind == "dateTimePicker":
                day = given and datetime.fromisoformat(given).replace(tzinfo=UTC)
                if ms := str(int(day.timestamp() * 1000)) if day else shown.get("valueMsEpoch"):
                    inputs[shown["name"]] = {"dateInput": {"msSinceEpoch": ms}}
            elif kind in ("textInput", "selectionInput"):
                chosen = [each["value"] for each in shown.get("items", ()) if each["selected"]]
                given = given or shown.get("value") or chosen
                listed = [given] if isinstance(given, str) else given
                inputs[shown["name"]] = {"stringInputs": {"value": listed}}
        event["common"]["formInputs"] = inputs
        return event

    def quoting(self, message, kind="REPLY", **snapshot):
        snapshot = {"sender": message["sender"]["displayName"], "text": message["text"]} | snapshot
        quoted = {"name": message["name"], "lastUpdateTime": message["createTime"]}
        return {
            "quotedMessageMetadata": quoted | {"quoteType": kind, "quotedMessageSnapshot": snapshot}
        }

    def file(self, data, name, media_type):
        self.files[ref := f"ClxzcGFjZXMv+{next(self._numbers)}=="] = data
        described = {"contentName": name, "contentType": media_type, "source": "UPLOADED_CONTENT"}
        return described | {"attachmentDataRef": {"resourceName": ref}}

    def bearer(self, kind=None, **changes):
        """A new token of an "add-on", or of an app whose audience is its "project" or "url"."""
        kind = kind or ("add-on" if self.add_on else "project")
        claims = {"iat": int(time.time()), "jti": str(next(self._numbers))}
        if kind == "project":
            return issuer.bearer("chat", **claims | {"iss": CHAT, "aud": PROJECT} | changes)
        claims |= {"iss": "https://accounts.google.com", "aud": WEBHOOK_URL, "sub": "1139"}
        claims |= {"email": ADD_ON if kind == "add-on" else CHAT, "email_verified": True}
        return issuer.bearer("google", **claims | changes)

    def request(self, event, *, secret=None, bearer=None):
        """A webhook's body and headers. `secret` names another key to sign with."""
        bearer = bearer or self.bearer(signer=secret)
        if self.add_on:
            payload = dict(event)
            common, kind = payload.pop("common"), _PAYLOADS.get(payload.pop("type"))
            chat = {key: payload.pop(key) for key in ("user", "eventTime")}
            event = {"commonEventObject": common, "chat": chat | ({kind: payload} if kind else {})}
            event["authorizationEventObject"] = {"systemIdToken": bearer.partition(" ")[2]}
        headers = {"Authorization": bearer, "Content-Type": "application/json"}
        return json.dumps(event).encode(), headers

    def _placed(self, space, thread):
        own = f"m{next(self._numbers)}Xq"
        root = thread.rpartition("/")[2] if thread else own
        message = {"name": f"{space}/messages/{root}.{own}", "createTime": _now()}
        message["thread"] = {"name": f"{space}/threads/{root}"}
        return message | ({"threadReply": True} if thread else {})

    # The API

    def _add_routes(self, router):
        router.add_post("/token", self._token)
        router.add_get("/oauth2/v3/certs", functools.partial(self._keys, "google"))
        router.add_get(f"/service_accounts/v1/jwk/{CHAT}", functools.partial(self._keys, "chat"))
        messages = "/v1/spaces/{space}/messages"
        for verb, path, answer in [
            ("POST", messages, self._create),
            ("GET", messages, self._list),
            ("PATCH", messages + "/{message}", self._patch),
            ("PUT", messages + "/{message}", self._patch),
            ("DELETE", messages + "/{message}", self._delete),
            ("GET", "/v1/spaces", self._spaces),
            ("GET", "/v1/spaces:findDirectMessage", self._find),
            ("GET", "/v1/media/{ref:.+}", self._media),
            ("POST", "/upload/v1/spaces/{space}/attachments:upload", self._upload),
        ]:
            router.add_route(verb, path, functools.partial(self._call, answer))

    async def _keys(self, kid, _request):
        self.key_fetches += 1
        return web.json_response({"keys": [issuer.jwk(kid, alg="RS256")]})

    async def _token(self, request):
        form, key = await request.post(), issuer.private_key("account").public_key()
        # Google's own library names Google's endpoint, wherever it posts to.
        audience = [f"{self.url}/token", "https://oauth2.googleapis.com/token"]
        try:
            claims = issuer.claims_of(form["assertion"], key, aud=audience, iss=[ACCOUNT])
        except JoseError:
            return web.json_response({"error": "invalid_grant"}, status=400)
        bearer_grant = form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        if not bearer_grant or claims["exp"] - claims["iat"] > 3600:
            return web.json_response({"error": "invalid_grant"}, status=400)
        token = f"ya29.violet{next(self._numbers)}"
        self.tokens[token] = {each.removeprefix(_SCOPES) for each in claims["scope"].split()}
        return web.json_response({"access_token": token, "expires_in": 3599})

    async def _call(self, answer, request):
        body = await request.read()
        fields = json.loads(body) if body and answer != self._upload else {}
        space, method = f"spaces/{request.match_info.get('space')}", answer.__name__[1:]
        chat = self.spaces.get(space, [None])[0]

        async def checked():
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            _require(token in self.tokens, 401, "Request had invalid authentication credentials")
            scope = self._scope(method, chat)
            _require(scope in self.tokens[token] & self.approved, 403, "Insufficient scopes")
            _require(chat or "space" not in request.match_info, 403, f"Not a member of {space}")
            _require(len(body) <= 32_000, 400, "The message is too long")
            found = answer(request, space, chat, fields)
            return web.json_response(found) if isinstance(found, dict) else found

        called = fields | dict(request.query)
        text = fields.get("text", "")
        return await self._respond(request, method, called, checked, chat=chat, text=text)

    def _scope(self, method, _chat):
        return "chat.app.messages.readonly" if method == "list" else "chat.bot"

    def _create(self, request, space, chat, fields):
        if (key := request.query.get("requestId")) and key in self._requests:
            return self._requests[key]
        self._check(fields)
        # Without the option, a thread is passed over.
        thread = "messageReplyOption" in request.query and fields.get("thread", {}).get("name")
        _require(not thread or thread.startswith(f"{space}/threads/"), 400, "Bad thread name")
        message = self._requests[key] = fields | self._placed(space, thread) | {"sender": BOT}
        self.sent[chat].append(message)
        return message

    def _patch(self, request, space, chat, fields):
        message, mask = self._ours(request, space, chat), request.query.get("updateMask", "")
        names = [name.replace("cards_v2", "cardsV2") for name in mask.split(",")]
        _require(set(names) <= {"text", "cardsV2"}, 400, "Unsupported path in the field mask")
        self._check({key: value for key, value in fields.items() if key != "name"})
        for name in names:
            message.pop(name, None)
            message |= {name: fields[name]} if name in fields else {}
        return message

    def _delete(self, request, space, chat, _fields):
        self.sent[chat].remove(self._ours(request, space, chat))
        return {}

    def _ours(self, request, space, chat):
        name = f"{space}/messages/{request.match_info['message']}"
        found = [each for each in self.sent[chat] if each["name"] == name]
        _require(found, 404, "Message not found")
        return found[0]

    def _list(self, request, space, chat, _fields):
        found = [m for m in (*self.said, *self.sent[chat]) if m["name"].startswith(f"{space}/")]
        if given := request.query.get("filter"):
            _require(within := _THREAD_FILTER.fullmatch(given), 400, "Invalid filter")
            found = [m for m in found if m["thread"]["name"] == within[2]]
            found = [m for m in found if m["createTime"] < within[1]]
        order = request.query.get("orderBy", "create_time ASC")
        _require(order in ("create_time ASC", "create_time DESC"), 400, "Invalid order")
        found.sort(key=lambda each: each["createTime"], reverse=order.endswith("DESC"))
        return {"messages": found[: int(request.query.get("pageSize", 25))]} if found else {}

    def _spaces(self, request, *_):
        named = "filter" in request.query
        found = [s for _, s in self.spaces.values() if not named or s["spaceType"] == "SPACE"]
        return {"spaces": found[: int(request.query.get("pageSize", 100))]} if found else {}

    def _find(self, request, *_):
        found = [space for chat, space in self.spaces.values() if chat == request.query["name"]]
        _require(found, 404, "The specified direct message doesn't exist")
        return found[0]

    def _media(self, request, *_):
        _require(request.query.get("alt") == "media", 400, "Use alt=media")
        _require(request.match_info["ref"] in self.files, 404, "No such attachment")
        return web.Response(body=self.files[request.match_info["ref"]])

    def _upload(self, *_):
        return _failure(403, "This method doesn't support app authentication")

    def _check(self, message):
        _require(message.keys() <= _WRITABLE, 400, "Unknown name in the JSON payload")
        _require(message.get("text") or message.get("cardsV2"), 400, "Message cannot be empty")
        for card in message.get("cardsV2", ()):
            _require(all(each["widgets"] for each in card["card"]["sections"]), 400, "No widgets")
        _require(len(widgets(message)) <= 100, 400, "Too many widgets")
        for widget in widgets(message):
            url = widget.get("image", {}).get("imageUrl", "https://")
            _require(url.startswith("https://") and can_fetch(url), 400, "Invalid image URL")
            _require(len(widget.get("selectionInput", {}).get("items", ())) <= 100, 400, "Items")
        for button in buttons(message):
            function = button["onClick"].get("action", {}).get("function", WEBHOOK_URL)
            _require(not self.add_on or function == WEBHOOK_URL, 400, "Not the add-on's URL")


def widgets(message):
    sections = [each for card in message.get("cardsV2", ()) for each in card["card"]["sections"]]
    found = []
    for widget in (each for section in sections for each in section["widgets"]):
        found.append(widget)
        for slide in widget.get("carousel", {}).get("carouselCards", ()):
            found += slide["widgets"] + slide["footerWidgets"]
    return found


def buttons(message):
    return [b for each in widgets(message) for b in each.get("buttonList", {}).get("buttons", ())]


def parameters_of(button):
    listed = button["onClick"].get("action", {}).get("parameters", ())
    return {each["key"]: each["value"] for each in listed}


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _failure(status, message, reason=None):
    error = {"code": status, "message": message, "status": _STATUS.get(status, "UNAVAILABLE")}
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}
    return web.json_response({"error": error | {"details": [info] * bool(reason)}}, status=status)


def _require(condition, status, message):
    if not condition:
        raise Refusal(_failure(status, message))
