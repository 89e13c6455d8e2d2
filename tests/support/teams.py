"""Teams' Bot Connector, Entra's token endpoint and OneDrive on loopback, and Teams' activities.

Microsoft's own models read all that is sent to it, and a field that they do not know is refused.
A chat is a person's Entra id, for their direct chat, or the id of a group's conversation.
"""

import base64
import html
import itertools
import json
import re
import time
from collections import defaultdict
from functools import cache
from xml.etree import ElementTree

from aiohttp import web
from microsoft_agents.activity import Activity, ConversationParameters
from pydantic import BaseModel, ValidationError

from tests.support import issuer
from tests.support.scripting import Refusal, ScriptedServer, can_fetch, units

APP = "0a1b2c3d-0000-4000-8000-00000000b07a"
TENANT = "0a1b2c3d-0000-4000-8000-0000000000c0"
SECRET = "aB18Q~violet.secret"
BOT = f"28:{APP}"
SAM = "7e57ab1e-0000-4000-8000-5a3000000007"
CHANNEL = "19:d4Fe38c655c47a08@thread.tacv2"
TEAM = "19:0aB9general77c1@thread.tacv2"
ADAPTIVE = "application/vnd.microsoft.card.adaptive"
CONSENT = "application/vnd.microsoft.teams.card.file.consent"

_TAGS = {"strong", "em", "strike", "pre", "code", "blockquote", "a", "br"}
_PICTURE = re.compile(r"data:image/(?:png|jpeg|gif);base64,(.*)")


class FakeTeams(ScriptedServer):
    """`sent[chat]` has each message as it now stands, and `streams` those that are open."""

    send_method = "send"
    scopes = ("https://api.botframework.com/.default",)

    def __init__(self):
        super().__init__()
        self.sent, self.reactions = defaultdict(list), defaultdict(list)
        self.streams, self.files, self.drive = {}, {}, {}
        self.failing_uploads = 0
        self.tokens, self.endorsements, self.streaming = [], ["msteams", "webchat"], True
        self.strangers = set()
        """People who have not installed the app."""
        self.blockers, self.stopped, self.tenants = set(), set(), {}
        """Those who blocked the app, streams that were stopped, and other tenants by person."""
        self._numbers = itertools.count(1_767_000_000_000)

    @property
    def service_url(self):
        return f"{self.url}/amer/{TENANT}/"

    def config(self):
        ids = {"kind": "teams", "app_id": APP, "tenant_id": TENANT, "client_secret": SECRET}
        urls = {"login_url": self.url, "keys_url": f"{self.url}/openid"}
        return ids | urls | {"service_url": f"{self.url}/teams/any"}

    def texts(self, chat):
        return [text for each in self.sent[chat] if (text := shown(each))]

    def refuse(self, code="ConversationBlockedByUser", *, status=403, **when):
        self.answer_with(lambda: _failure(status, code), **when)

    def rate_limit(self, retry_after, **when):
        headers = {"Retry-After": str(retry_after)}
        self.answer_with(lambda: _failure(429, "Throttled", headers), **when)

    # Activities

    def activity(self, chat, kind, *, user=None, **fields):
        number, user = next(self._numbers), user or (SAM if chat.startswith("19:") else chat)
        place = {"id": f"a:1{chat}", "conversationType": "personal"}
        if chat.startswith("19:"):
            shape = "channel" if "tacv2" in chat else "groupChat"
            place = {"id": chat, "conversationType": shape, "isGroup": True}
        team = {"team": {"id": TEAM}} if "tacv2" in chat else {}
        return {
            "type": kind,
            "id": str(number),
            "timestamp": f"2027-01-04T12:00:00.{number % 10**7:07}Z",
            "channelId": "msteams",
            "serviceUrl": self.service_url,
            "from": {"id": f"29:1{user[::-1]}", "name": "Sam Lee", "aadObjectId": user},
            "recipient": {"id": BOT, "name": "Desk"},
            "conversation": place | {"tenantId": TENANT},
            "channelData": {"tenant": {"id": TENANT}} | team,
            "entities": [{"type": "clientInfo", "locale": "en-GB", "platform": "Web"}],
            "locale": "en-GB",
        } | fields

    def message(self, chat, text="", *, markup=None, attachments=(), entities=(), **fields):
        """In a group it mentions the bot, which otherwise would not get it."""
        activity = self.activity(chat, "message", textFormat="plain", **fields)
        if markup is None:
            markup = "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines())
        if chat.startswith("19:"):
            text, markup = f"<at>Desk</at> {text}", f"<p>{mention('Desk')}&nbsp;</p>{markup}"
            entities = [named("Desk", BOT), *entities]
        attachments = [*attachments, {"contentType": "text/html", "content": markup}]
        activity["entities"] += entities
        return activity | {"text": text, "attachments": attachments}

    def echo(self, chat, text):
        return self.message(chat, text) | {"from": {"id": BOT, "name": "Desk"}}

    def edit(self, message, text):
        now = self.message(_chat(message["conversation"]["id"]), text)
        now["channelData"]["eventType"] = "editMessage"
        return now | {"type": "messageUpdate", "id": message["id"]}

    def deletion(self, message):
        gone = self.activity(_chat(message["conversation"]["id"]), "messageDelete")
        gone["channelData"]["eventType"] = "softDeleteMessage"
        return gone | {"id": message["id"]}

    def reaction(self, chat, message_id, name, *, removed=False):
        change = {"reactionsRemoved" if removed else "reactionsAdded": [{"type": name}]}
        return self.activity(chat, "messageReaction", id=message_id, replyToId=message_id, **change)

    def submit(self, chat, data, **fields):
        return self.activity(chat, "message", id=f"f:{next(self._numbers)}", value=data, **fields)

    def press(self, chat, value, *, label="Yes", **fields):
        return self.submit(chat, {"press": value, "label": label}, **fields)

    def file(self, data, name="notes.txt"):
        self.files[key := str(next(self._numbers))] = data
        return {
            "contentType": "application/vnd.microsoft.teams.file.download.info",
            "name": name,
            "content": {"downloadUrl": f"{self.url}/drive/{key}?tempauth=violet-grant"},
        }

    def picture(self, data):
        self.files[key := str(next(self._numbers))] = data
        url = f"{self.service_url}v3/attachments/{key}/views/original"
        return {"contentType": "image/*", "contentUrl": url}

    def consent(self, chat, action="accept"):
        """The person's answer to the consent card that is our latest message."""
        card = self.sent[chat][-1]
        [offer] = card["attachments"]
        value = {"action": action, "context": offer["content"][f"{action}Context"]}
        url = f"{self.url}/drive/{offer['name']}"
        place = {"name": offer["name"], "uniqueId": "1", "fileType": "txt"}
        if action == "accept":
            value["uploadInfo"] = place | {"uploadUrl": url, "contentUrl": url}
        fields = {"name": "fileConsent/invoke", "value": value, "replyToId": card["id"]}
        return self.activity(chat, "invoke", **fields)

    def request(self, activity, *, secret=None, **claims):
        """A webhook's body and headers. A `secret` has it signed with another key."""
        claims = {"iss": "https://api.botframework.com", "aud": APP} | claims
        # As Microsoft does, it uses a token for as long as that lasts.
        hour = int(time.time()) // 3600 * 3600
        claims = {"serviceurl": self.service_url, "exp": hour + 7200} | claims
        headers = {"authorization": _bearer("teams", signer=secret, **claims)}
        return json.dumps(activity).encode(), headers | {"content-type": "application/json"}

    # The servers

    def _add_routes(self, router):
        router.add_get("/openid", self._serve_openid)
        router.add_get("/keys", self._serve_keys)
        router.add_post("/{tenant}/oauth2/v2.0/token", self._serve_token)
        router.add_route("*", "/drive/{name}", self._serve_drive)
        base = "/{region}/{tenant}/v3"
        router.add_get(base + "/attachments/{name}/views/original", self._serve_picture)
        router.add_post(base + "/conversations", self._serve)
        router.add_post(activities := base + "/conversations/{place}/activities", self._serve)
        router.add_put(activities + "/{id}", self._serve)
        router.add_delete(activities + "/{id}", self._serve)
        router.add_put(activities + "/{id}/reactions/{reaction}", self._serve)

    async def _serve_openid(self, request):
        return web.json_response({"jwks_uri": f"{self.url}/keys"})

    async def _serve_keys(self, request):
        return web.json_response({"keys": [issuer.jwk("teams", endorsements=self.endorsements)]})

    async def _serve_token(self, request):
        form = await request.post()
        for holds, code in (
            (request.match_info["tenant"] == TENANT, 90002),
            (form.get("client_id") == APP, 700016),
            (form.get("client_secret") == SECRET, 7000215),
            (form.get("grant_type") == "client_credentials", 70003),
            (form.get("scope") in self.scopes, 70011),
        ):
            if not holds:
                error = {"error": "invalid_client", "error_codes": [code]}
                return web.json_response(error, status=401)
        return web.json_response({"access_token": self._token(form["scope"]), "expires_in": 3599})

    def _token(self, _scope):
        self.tokens.append(f"token-{next(self._numbers)}")
        return self.tokens[-1]

    def _has_token(self, request):
        return request.headers.get("Authorization", "").removeprefix("Bearer ") in self.tokens

    async def _serve_picture(self, request):
        if not self._has_token(request):
            raise web.HTTPUnauthorized
        return web.Response(body=self.files[request.match_info["name"]])

    async def _serve_drive(self, request):
        name, data = request.match_info["name"], await request.read()
        if "Authorization" in request.headers:
            raise web.HTTPUnauthorized
        if request.method == "GET":
            return web.Response(body=self.files[name], status=200 if request.query else 401)
        if request.headers.get("Content-Range") != f"bytes 0-{len(data) - 1}/{len(data)}":
            raise web.HTTPBadRequest
        if self.failing_uploads:
            self.failing_uploads -= 1
            raise web.HTTPServiceUnavailable
        self.drive[name] = data
        return web.json_response({"id": "1"}, status=201)

    async def _serve(self, request):
        path, fields = request.match_info, json.loads(await request.text() or "{}")
        chat = _chat(path.get("place", ""))
        method = {"POST": "send", "PUT": "edit", "DELETE": "delete"}[request.method]
        if "reaction" in path or "place" not in path:
            method = "react" if "reaction" in path else "open"
        elif info := next((e for e in fields.get("entities", ()) if "streamType" in e), None):
            method, path = "stream", info
        elif fields.get("type") == "typing":
            method = "typing"

        async def answer():
            _require(self._has_token(request), 401, "BotNotRegistered")
            if method != "open":
                known = re.fullmatch(r"a:1.+|19:.+", request.match_info["place"])
                _require(known, 404, "ConversationNotFound")
            if method in ("send", "edit", "stream", "typing"):
                _check(fields)
                if chat in self.blockers:
                    inner = json.dumps({"subCode": "MessageWritesBlocked"}, indent=2)
                    return web.json_response({"errorCode": 209, "message": inner}, status=403)
            if {path.get("id"), path.get("streamId")} & self.stopped:
                said = "Content stream was canceled by user."
                return _failure(403, "ContentStreamNotAllowed", message=said)
            return getattr(self, f"_{method}")(chat, fields, path)

        text = fields.get("text") or json.dumps(fields.get("attachments", ""))
        return await self._respond(request, method, fields, answer, chat=chat, text=text)

    def _open(self, chat, fields, path):
        [member] = _read(ConversationParameters, fields).members
        _require(fields["channelData"]["tenant"]["id"] == self.tenants.get(member.id, TENANT))
        _require(member.id not in self.strangers, 403, "ForbiddenOperationException")
        return web.json_response({"id": f"a:1{member.id}"}, status=201)

    def _typing(self, chat, fields, path):
        return web.Response(status=202)

    def _send(self, chat, fields, path):
        kinds = [each["contentType"] for each in fields.get("attachments", ())]
        _require(CONSENT not in kinds or not chat.startswith("19:"))
        self.sent[chat].append(fields | {"id": str(next(self._numbers))})
        if _is_split(fields):
            return web.Response(status=202)
        return web.json_response({"id": self.sent[chat][-1]["id"]}, status=201)

    def _edit(self, chat, fields, path):
        _require(not _is_split(fields) and path["id"] not in self.streams, 400, "BadSyntax")
        self.sent[chat][self._place(chat, path["id"])] = fields | {"id": path["id"]}
        return web.json_response({"id": path["id"]})

    def _delete(self, chat, fields, path):
        del self.sent[chat][self._place(chat, path["id"])]
        return web.Response()

    def _react(self, chat, fields, path):
        self.reactions[chat].append(path["reaction"])
        return web.Response()

    def _stream(self, chat, fields, info):
        final = info["streamType"] == "final"
        _require(self.streaming and not chat.startswith("19:"), 403, "ContentStreamNotAllowed")
        _require(fields["type"] == ("message" if final else "typing") and fields.get("text"))
        _require(final != ("streamSequence" in info) and (final or "attachments" not in fields))
        if not (stream := info.get("streamId")):
            _require(info["streamSequence"] == 1)
            answer = self._send(chat, fields, info)
            self.streams[self.sent[chat][-1]["id"]] = 1
            return answer
        _require(stream in self.streams, 403, "ContentStreamNotAllowed")
        message = self.sent[chat][self._place(chat, stream)]
        _require(fields["text"].startswith(message["text"]), 403, "ContentStreamNotAllowed")
        _require(final or info["streamSequence"] > self.streams[stream])
        message |= fields
        del self.streams[stream]
        self.streams |= {} if final else {stream: info["streamSequence"]}
        return web.json_response({}, status=202)

    def _place(self, chat, message_id):
        ids = [each["id"] for each in self.sent[chat]]
        _require(message_id in ids, 404, "ActivityNotFoundInConversation")
        return ids.index(message_id)


def mention(name):
    return f'<span itemtype="http://schema.skype.com/Mention" itemscope="" itemid="0">{name}</span>'


def named(name, account):
    return {"type": "mention", "text": f"<at>{name}</at>", "mentioned": {"id": account}}


def shown(message):
    """A message's words, as they are read."""
    if "text" in message:
        return html.unescape(re.sub("<[^>]*>", "", message["text"].replace("<br/>", "\n")))
    cards = [each["content"] for each in message["attachments"] if each["contentType"] == ADAPTIVE]
    blocks = (block for card in cards for block in card["body"] if "inlines" in block)
    return "\n".join("".join(run["text"] for run in block["inlines"]) for block in blocks)


def picture_in(attachment):
    found = _PICTURE.fullmatch(attachment.get("contentUrl") or "")
    return found and base64.b64decode(found[1])


_bearer = cache(issuer.bearer)


def _chat(conversation):
    return conversation.removeprefix("a:1")


def _is_split(fields):
    several = len(fields.get("attachments", ())) > 1 and "attachmentLayout" not in fields
    return several or ("text" in fields and "attachments" in fields)


def _check(fields):
    _read(Activity, fields)
    attachments = fields.get("attachments", ())
    _require(fields["type"] == "typing" or fields.get("text") or attachments, 400, "BadSyntax")
    _require(len(attachments) <= 10)
    counted = fields | {"attachments": [each for each in attachments if not picture_in(each)]}
    _require(
        2 * units(json.dumps(counted, ensure_ascii=False)) <= 100_000, 413, "MessageSizeTooBig"
    )
    if "text" in fields:
        _require(fields["textFormat"] == "xml")
        try:
            root = ElementTree.fromstring(f"<a>{fields['text'].replace('&nbsp;', ' ')}</a>")
        except ElementTree.ParseError:
            _require(False, 400, "BadSyntax")
        _require({each.tag for each in root.iter()} <= _TAGS, 400, "BadSyntax")
    for each in attachments:
        _require(len(picture_in(each) or b"") <= 2**20, 413, "MessageSizeTooBig")
        if each["contentType"] == ADAPTIVE:
            _check_card(each["content"])


def _check_card(card):
    # It takes a second to import.
    from microsoft_teams.cards import core

    def known(element):
        model = getattr(core, _MODELS.get(element["type"], element["type"]))
        inner = {key: element[key] for key in ("body", "inlines", "actions") if key in element}
        _require(not _read(model, {k: v for k, v in element.items() if k not in inner}).model_extra)
        _require(len(inner.get("actions", ())) <= 6)
        if element["type"] == "Image":
            _require(element["url"].startswith("https:") and can_fetch(element["url"]))
        for each in itertools.chain(*inner.values()):
            known(each)

    _require(float(card["version"]) <= 1.5)
    known(card)


_MODELS = {f"Action.{each}": f"{each}Action" for each in ("Submit", "OpenUrl")}
_MODELS |= {f"Input.{each}": f"{each}Input" for each in ("Text", "Date", "Time", "ChoiceSet")}


def _read(model: type[BaseModel], fields):
    try:
        read = model.model_validate(fields)
    except ValidationError:
        _require(False)
    if model.model_config.get("extra") != "allow":
        _require(fields.keys() <= _aliases(model))
    return read


@cache
def _aliases(model):
    return {field.alias or name for name, field in model.model_fields.items()}


def _failure(status, code, headers=None, message=f"It failed for {SAM}."):
    error = {"error": {"code": code, "message": message}}
    return web.json_response(error, status=status, headers=headers)


def _require(holds, status=400, code="BadArgument"):
    if not holds:
        raise Refusal(_failure(status, code))
