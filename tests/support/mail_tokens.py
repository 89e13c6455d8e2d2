"""Microsoft's and Google's token endpoints on loopback, and a Dovecot that checks with them."""

import secrets

from aiohttp import web

from tests.support import issuer
from tests.support.mail import DovecotServer

CLIENT_ID, CLIENT_SECRET, REFRESH_TOKEN = "app-1", "violet~secret", "1//violet-refresh"
_AS_USER = {f"https://outlook.office.com/{each}" for each in ("IMAP.AccessAsUser.All", "SMTP.Send")}


def dovecot_with_tokens(port):
    server = DovecotServer(
        "auth_mechanisms = plain xoauth2\n"
        "passdb {\n driver = oauth2\n mechanisms = xoauth2\n args = oauth2.conf\n}\n"
    )
    settings = server.folder / "oauth2.conf"
    settings.write_text(f"tokeninfo_url = http://127.0.0.1:{port}/info?access_token=\n")
    server.settings = server.settings.replace("oauth2.conf", str(settings))
    return server


class TokenService:
    """`live` has each token that is good, with its mailbox."""

    def __init__(self, port, public_key):
        self.url, self._port, self._public_key = f"http://127.0.0.1:{port}", port, public_key
        self.live, self.mailbox = {}, None
        self.issued, self.lasts_s, self.status = 0, 3600, 200
        self._refresh_token = REFRESH_TOKEN

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.post("/{provider}", self._issue), web.get("/info", self._describe)])
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def revoke(self):
        self.live.clear()
        self.status = 400

    async def _issue(self, request):
        form, provider = await request.post(), request.match_info["provider"]
        if self.status != 200 or not self._grants(provider, form):
            refusal = {"error": "invalid_grant", "error_description": f"Not {dict(form)}"}
            return web.json_response(refusal, status=max(self.status, 400))
        self.issued += 1
        self.live[token := f"violet-{secrets.token_hex(900)}"] = self.mailbox
        answer = {"access_token": token, "expires_in": self.lasts_s, "token_type": "Bearer"}
        if provider == "microsoft" and "refresh_token" in form:
            self._refresh_token = answer["refresh_token"] = secrets.token_hex()
        return web.json_response(answer)

    def _grants(self, provider, form):
        secret, scope = form.get("client_secret"), form.get("scope", "")
        match provider, form["grant_type"]:
            case "google", "urn:ietf:params:oauth:grant-type:jwt-bearer":
                audience = f"{self.url}/google"
                claims = issuer.claims_of(form["assertion"], self._public_key, aud=[audience])
                return (claims["sub"], claims["scope"]) == (
                    self.mailbox,
                    "https://mail.google.com/",
                )
            case "google", "refresh_token":
                right = secret == CLIENT_SECRET
            case "microsoft", "refresh_token":
                right = secret in (None, CLIENT_SECRET) and set(scope.split()) >= _AS_USER
            case "microsoft", "client_credentials":
                right = (secret, scope) == (CLIENT_SECRET, "https://outlook.office365.com/.default")
            case _:
                right = False
        fresh = form.get("refresh_token", self._refresh_token) == self._refresh_token
        return right and fresh and form["client_id"] == CLIENT_ID

    async def _describe(self, request):
        mailbox = self.live.get(request.query["access_token"])
        return web.json_response(
            {"email": mailbox} if mailbox else {}, status=200 if mailbox else 401
        )
