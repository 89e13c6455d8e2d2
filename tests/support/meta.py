"""What the fakes of Meta's products share: an app's secrets, its signature and its errors."""

import hmac
import json

from aiohttp import web

from tests.support.scripting import Refusal, ScriptedServer, units

APP_ID = "670843887433847"
TOKEN = "EAA-token-violet"
SECRET = "app-secret-violet"
VERIFY_TOKEN = "verify-violet"


class FakeGraph(ScriptedServer):
    send_method = "messages"

    def request(self, *payloads, secret=SECRET):
        """One webhook's body and headers, for all the payloads. Another `secret` signs badly."""
        body = payloads[0]
        if isinstance(body, dict):
            merged = body | {"entry": [entry for each in payloads for entry in each["entry"]]}
            body = json.dumps(merged).replace("/", "\\/").encode()
        signature = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
        return body, {"x-hub-signature-256": signature, "content-type": "application/json"}

    def _check_proof(self, query):
        proof = hmac.digest(SECRET.encode(), TOKEN.encode(), "sha256").hex()
        if query.get("appsecret_proof", proof) != proof:
            raise Refusal(failure(100, 400, message="Invalid appsecret_proof provided"))


def failure(code, status, headers=None, message="(#) Cannot send violet to +14155550107", **more):
    error = {"message": message, "type": "OAuthException", "code": code, "fbtrace_id": "A1"}
    return web.json_response({"error": error | more}, status=status, headers=headers)


def require(condition, code=100, status=400, **more):
    if not condition:
        raise Refusal(failure(code, status, **more))


def fits(text, limit):
    return text.strip() and units(text) <= limit
