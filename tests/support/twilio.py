"""Twilio's Messaging API on loopback, refusing what it refuses, and builders for its webhooks.

async with FakeTwilio() as twilio:  # or FakeTwilio(whatsapp=True)
    route = {"agent": "echo", "channel": twilio.config()}
    body, headers = twilio.request(twilio.message("+14155550107", "hi"))
    await http.post("/hooks/support", data=body, headers=headers)
    assert await twilio.wait_for_texts("+14155550107", 1) == ["hi"]

A chat is a number in E.164 or a WhatsApp user id, with no `whatsapp:` in front. A request holds
one message, and Twilio has no echoes, edits or deletes.
"""

import base64
import itertools
import json
import re
from collections import defaultdict
from datetime import UTC, datetime
from urllib.parse import urlencode

from aiohttp import web
from twilio.request_validator import RequestValidator

from tests.support.scripting import Refusal, ScriptedServer, units

ACCOUNT_SID = "AC" + "a" * 32
TOKEN = "auth-token-violet"
NUMBER = "+14155550100"
HOOK = "https://bridge.example/hooks/support"
TEMPLATE_SID = "HX" + "1" * 32
ORDER_SID = "HX" + "3" * 32
TWO_BUTTONS_SID = "HX" + "2" * 32

_BASIC = "Basic " + base64.b64encode(f"{ACCOUNT_SID}:{TOKEN}".encode()).decode()
_ACCOUNT = f"/2010-04-01/Accounts/{ACCOUNT_SID}"
_VARIABLES = {TEMPLATE_SID: {"1"}, TWO_BUTTONS_SID: set("12345"), ORDER_SID: set("12")}


class FakeTwilio(ScriptedServer):
    """`sent[chat]` has the form of each accepted message, with its `sid`."""

    send_method = "Messages"

    def __init__(self, *, whatsapp=False):
        super().__init__()
        self.prefix = "whatsapp:" if whatsapp else ""
        self.sent = defaultdict(list)
        self.opted_out = set()
        self.media = {}
        self.not_found_times = 0
        self.alerts = []
        self.alerts_read = False
        self.downloads = []
        self.number = {
            "phone_number": NUMBER,
            "sms_url": f"{HOOK}#rc=3&rp=all",
            "sms_method": "POST",
        }
        self._numbers = itertools.count(1)

    def config(self):
        """A route's channel table. It names the signed URL, so it needs no public one."""
        account = {"account_sid": ACCOUNT_SID, "token": TOKEN, "number": self.prefix + NUMBER}
        urls = dict.fromkeys(("api_url", "messaging_url", "content_url"), self.url)
        return {"kind": "twilio", "webhook_url": HOOK} | account | urls

    def texts(self, chat):
        return [text for fields in self.sent[chat] if (text := _text(fields))]

    def refuse(self, code=21211, *, status=400, **when):
        self.answer_with(lambda: _failure(code, status), **when)

    def rate_limit(self, retry_after=None, **when):
        headers = {"Retry-After": str(retry_after)} if retry_after else {}
        self.answer_with(lambda: _failure(20429, 429, headers), **when)

    # Payloads

    def message(self, chat, text="", *, files=(), **fields):
        sid = self._sid("MM" if files else "SM")
        form = dict.fromkeys(("MessageSid", "SmsSid", "SmsMessageSid"), sid)
        form |= {"From": self.prefix + chat, "To": self.prefix + NUMBER, "Body": text}
        form |= {"AccountSid": ACCOUNT_SID, "SmsStatus": "received", "ApiVersion": "2010-04-01"}
        form |= {"NumMedia": str(len(files)), "NumSegments": "1"}
        if self.prefix:
            user = f"US.9{chat[1:]}" if chat.startswith("+") else chat
            form |= {"ProfileName": "Sam", "ExternalUserId": self.prefix + user}
        else:
            place = {"City": "", "State": "CA", "Zip": "", "Country": "US"}
            form |= {end + name: place[name] for end in ("From", "To") for name in place}
        for n, (url, media_type) in enumerate(files):
            form |= {f"MediaUrl{n}": url, f"MediaContentType{n}": media_type}
        return form | fields

    def buttons(self, chat):
        """The last question's payloads, by label."""
        variables = json.loads(self.sent[chat][-1]["ContentVariables"])
        return {variables[str(n)]: variables[str(n + 1)] for n in range(2, len(variables), 2)}

    def press(self, chat, payload, label="Yes"):
        return self.message(chat, label, ButtonText=label, ButtonPayload=payload)

    def status(self, chat, sid, status, code=None):
        form = {"MessageSid": sid, "MessageStatus": status, "SmsStatus": status}
        form |= {"From": self.prefix + NUMBER, "To": self.prefix + chat, "AccountSid": ACCOUNT_SID}
        return form | ({"ErrorCode": str(code)} if code else {})

    def file(self, data, media_type="image/jpeg", *, redirect=None):
        """Hold a file, for a message's `files`. `redirect` is the origin that then serves it."""
        sid = self._sid("ME")
        self.media[sid] = data, redirect
        return f"{self.url}{_ACCOUNT}/Messages/MM0/Media/{sid}", media_type

    def request(self, form, *, secret=TOKEN, url=HOOK, algorithm=None):
        """A webhook's body and headers, signed by Twilio's SDK. Another `secret` signs it badly."""
        signature = RequestValidator(secret).compute_signature(url, form, algorithm)
        headers = {"content-type": "application/x-www-form-urlencoded"}
        if algorithm:
            headers["x-twilio-webhooks-signature-settings"] = f"key=k1,algorithm={algorithm}"
        return urlencode(form).encode(), headers | {"x-twilio-signature": signature}

    def give_up(self, form, url=f"{HOOK}#rc=3&rp=all"):
        """Leave the alert of a webhook that failed."""
        alert = {"sid": self._sid("NO"), "error_code": "11200", "request_url": url}
        alert["date_generated"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        self.alerts.insert(0, (alert, urlencode(form)))

    def _sid(self, kind):
        return f"{kind}{next(self._numbers):032x}"

    # The server

    def _add_routes(self, router):
        router.add_get(_ACCOUNT + "/Messages/{message}/Media/{sid}", self._serve_file)
        router.add_get("/v1/Alerts{sid:.*}", self._serve_alerts)
        router.add_get("/stored/{sid}", self._serve_stored)
        router.add_post(_ACCOUNT + "/{method:Messages}.json", self._serve)
        router.add_post("/v2/Indicators/{method:Typing}.json", self._serve)
        router.add_get(_ACCOUNT + "/{method:IncomingPhoneNumbers}.json", self._serve)
        router.add_get(f"/2010-04-01/{{method:Accounts}}/{ACCOUNT_SID}.json", self._serve)
        router.add_get("/v1/Content/{sid}/{method:ApprovalRequests}", self._serve)

    async def _serve_alerts(self, request):
        """Newest first, two to a page. Only an alert's own resource has its form."""
        if request.headers.get("Authorization") != _BASIC:
            return _failure(20003, 401)
        if sid := request.match_info["sid"].strip("/"):
            [(alert, form)] = [each for each in self.alerts if each[0]["sid"] == sid]
            return web.json_response(alert | {"request_variables": form})
        self.alerts_read = True
        listed = [a for a, _ in self.alerts if a["date_generated"] >= request.query["StartDate"]]
        end = int(request.query.get("PageToken", 0)) + 2
        following = str(request.url.update_query(PageToken=end)) if end < len(listed) else None
        page = {"alerts": listed[end - 2 : end], "meta": {"key": "alerts"}}
        page["meta"]["next_page_url"] = following
        return web.json_response(page)

    async def _serve_file(self, request):
        if request.headers.get("Authorization") != _BASIC:
            raise web.HTTPUnauthorized
        if self.not_found_times:
            self.not_found_times -= 1
            raise web.HTTPNotFound
        data, redirect = self.media[request.match_info["sid"]]
        if redirect:
            raise web.HTTPTemporaryRedirect(f"{redirect}/stored/{request.match_info['sid']}")
        return web.Response(body=data)

    async def _serve_stored(self, request):
        self.downloads.append(request.headers)
        return web.Response(body=self.media[request.match_info["sid"]][0])

    async def _serve(self, request):
        method, fields = request.match_info["method"], dict(await request.post())

        async def answer():
            _require(request.headers.get("Authorization") == _BASIC, 20003, 401)
            if method == "Messages":
                return web.json_response(self._send(fields), status=201)
            return web.json_response(self._answer(method, request, fields))

        chat = fields.get("To", "").removeprefix("whatsapp:")
        return await self._respond(request, method, fields, answer, chat=chat, text=_text(fields))

    def _answer(self, method, request, fields):
        if method == "Typing":
            named = re.fullmatch(r"[SM]M[0-9a-f]{32}", fields["messageId"])
            _require(named and fields["channel"] == "whatsapp", 20001)
            return {"success": True}
        if method == "IncomingPhoneNumbers":
            owned = request.query["PhoneNumber"] == self.number["phone_number"]
            return {"incoming_phone_numbers": [self.number] * owned, "next_page_uri": None}
        if method == "ApprovalRequests":
            approved = request.match_info["sid"] == TEMPLATE_SID
            return {"whatsapp": {"status": "approved" if approved else "unsubmitted"}}
        return {"sid": ACCOUNT_SID, "status": "active"}

    def _send(self, fields):
        _require(fields.get("From") == self.prefix + NUMBER, 21606)
        _require(fields["To"].startswith("whatsapp:") == bool(self.prefix), 21910)
        chat = fields["To"].removeprefix("whatsapp:")
        user = self.prefix and re.fullmatch(r"[A-Z]{2}\.\w+", chat)
        _require(user or re.fullmatch(r"\+\d{7,15}", chat), 21211)
        _require(chat not in self.opted_out, 21610)
        _require(re.match("https?://", fields.get("StatusCallback", HOOK)), 21609)
        if "ContentSid" in fields:
            variables = json.loads(fields.get("ContentVariables", "{}"))
            _require(set(variables) == _VARIABLES.get(fields["ContentSid"]), 21656)
            _require(all(variables.values()), 21656)
            _require(not re.search(r"[\n\t]| {5}", "|".join(variables.values())), 21656)
        elif "MediaUrl" in fields:
            _require(re.match("https?://", fields["MediaUrl"]), 21620)
        else:
            _require(fields.get("Body", "").strip(), 21602)
        _require(units(_text(fields)) <= 1600, 21617)
        sid = self._sid("MM" if "MediaUrl" in fields else "SM")
        self.sent[chat].append(fields | {"sid": sid})
        return {"sid": sid, "status": "queued", "to": fields["To"], "body": fields.get("Body")}


def _text(fields):
    return fields.get("Body") or json.loads(fields.get("ContentVariables", "{}")).get("1", "")


def _failure(code, status, headers=None):
    body = {"code": code, "message": "Cannot send violet to +14155550107", "status": status}
    return web.json_response(body, status=status, headers=headers)


def _require(condition, code, status=400):
    if not condition:
        raise Refusal(_failure(code, status))
