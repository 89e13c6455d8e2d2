"""Real mail servers on loopback: Dovecot for IMAP, and aiosmtpd, which can be told to fail.

with DovecotServer() as dovecot:
    async with MailService(dovecot) as mail:
        route = {"agent": "echo", "channel": mail.config()}
        await mail.say("sam@example.com", "hi")
        assert await mail.wait_for_texts("sam@example.com", 1) == ["hi"]
"""

import asyncio
import grp
import imaplib
import os
import pwd
import re
import secrets
import signal
import ssl
import subprocess
from collections import defaultdict
from contextlib import suppress
from email import message_from_bytes
from email.message import EmailMessage
from email.policy import SMTPUTF8, default
from email.utils import formatdate, parseaddr

import psutil
from aiosmtpd.smtp import SMTP, AuthResult

from tests.support.scripting import eventually
from tests.support.servers import Server, find_program, free_port, listening, wait_until

PASSWORD = "violet-pässword"
AUTHSERV_ID = "mx.example.test"
MAX_SENT_BYTES = 2**20

_DOVECOT = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap
listen = 127.0.0.1
ssl = yes
ssl_cert = <{folder}/cert.pem
ssl_key = <{folder}/key.pem
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
auth_failure_delay = 0
verbose_proctitle = yes
mail_fsync = never
mail_location = maildir:{folder}/mail/%n
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail/%n
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


class DovecotServer(Server):
    """Any name logs in with PASSWORD, to a mailbox of its own. One can serve many tests."""

    stop_signal = signal.SIGTERM

    def __init__(self, settings=""):
        super().__init__()
        self.tls_port = free_port()
        self.settings = settings

    def start(self):
        folder = self.folder
        # Dovecot will not touch mail as root.
        user = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")
        folder.chmod(0o755)
        (folder / "mail").mkdir(exist_ok=True)
        os.chown(folder / "mail", user.pw_uid, user.pw_gid)
        self._make_certificate()
        names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
        ports = {"port": self.port, "tls_port": self.tls_port}
        config = _DOVECOT.format(folder=folder, password=PASSWORD, **names, **ports)
        (folder / "dovecot.conf").write_text(config + self.settings, encoding="utf-8")
        command = [find_program("dovecot"), "-F", "-c", folder / "dovecot.conf"]
        self.process = subprocess.Popen(command)
        wait_until(lambda: listening(self.port), self.process)

    def idling(self, user):
        """The processes of a user's sessions that wait for mail. Their titles say so."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if user in (title := " ".join(child.cmdline())) and "IDLE" in title:
                    found.append(child)
        return found

    def _make_certificate(self):
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        command = [find_program("openssl"), *request.split(), *names.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        self.certificate = (self.folder / "cert.pem").read_text()


class _SmtpWithTokens(SMTP):
    # RFC 4954's, for the answer to a prompt. A command still has 512.
    line_length_limit = 12288


class MailService:
    """A new mailbox for the bot. `sent[recipient]` has each mail that the SMTP server took."""

    def __init__(self, dovecot, tokens=None):
        self._dovecot = dovecot
        self.tokens = tokens
        self.address = f"desk-{secrets.token_hex(4)}@example.test"
        self.sent = defaultdict(list)
        self._scripts = []
        self._holds = []
        self._sessions = []

    async def __aenter__(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._dovecot.folder / "cert.pem", self._dovecot.folder / "key.pem")
        listen = asyncio.get_running_loop().create_server
        upgrading = {"tls_context": tls, "require_starttls": True, "auth_required": True}
        self._servers = [
            await listen(lambda: self._session(**upgrading), "127.0.0.1", 0),
            await listen(lambda: self._session(auth_require_tls=False), "127.0.0.1", 0, ssl=tls),
            await listen(self._session, "127.0.0.1", 0),
        ]
        ports = (server.sockets[0].getsockname()[1] for server in self._servers)
        self.smtp_port, self.smtp_tls_port, self.smtp_plain_port = ports
        return self

    async def __aexit__(self, *_):
        for hold in self._holds:
            hold.set()
        for server in self._servers:
            server.close()
        for session in self._sessions:
            if session.transport:
                session.transport.abort()
        await asyncio.sleep(0.01)

    def config(self):
        """A route's channel table."""
        return {
            "kind": "email",
            "address": self.address,
            "name": "Desk",
            "password": PASSWORD,
            "imap_host": "127.0.0.1",
            "imap_port": self._dovecot.port,
            "smtp_host": "127.0.0.1",
            "smtp_port": self.smtp_port,
            "ca_certificates": self._dovecot.certificate,
            "authserv_id": AUTHSERV_ID,
            "messages_per_minute": 60_000,
        }

    # Mail for the bot

    def message(self, sender, text, *, reply_to=None, verified=True, **headers):
        """A mail as the provider would file it. `reply_to` is the mail that it answers. Headers
        are named with underscores, and None leaves one out."""
        domain = parseaddr(sender)[1].rpartition("@")[2]
        verdict = f"{AUTHSERV_ID}; dmarc={'pass' if verified else 'fail'} header.from={domain}"
        usual = {"Authentication_Results": verdict, "From": sender, "To": self.address}
        usual |= {"Date": formatdate(), "Message_ID": f"<{secrets.token_hex(8)}@example.com>"}
        if reply_to is not None:
            parent = reply_to["Message-ID"]
            usual |= {"In_Reply_To": parent, "Subject": reply_to["Subject"]}
            usual["References"] = f"{reply_to.get('References', '')} {parent}".strip()
        message = EmailMessage(SMTPUTF8.clone(max_line_length=900))
        for name, value in (usual | headers).items():
            if value is not None:
                message[name.replace("_", "-")] = str(value)
        message.set_content(text)
        return message

    async def push(self, *messages, mailbox="INBOX", arrived_at=None):
        """File mails, given as messages or bytes."""
        for message in messages:
            await self.imap("append", mailbox, None, arrived_at, bytes(message))

    async def say(self, sender, text, **options):
        message = self.message(sender, text, **options)
        await self.push(message)
        return message

    async def imap(self, command, *arguments, selected=None):
        """One command on the bot's mailbox, from another mail program."""

        def run():
            with imaplib.IMAP4("127.0.0.1", self._dovecot.port) as client:
                client.authenticate("PLAIN", lambda _: f"\0{self.address}\0{PASSWORD}".encode())
                if selected:
                    client.select(selected)
                status, data = getattr(client, command)(*arguments)
                assert status == "OK", data
                return data

        return await asyncio.to_thread(run)

    # What was sent

    def texts(self, recipient):
        bodies = (mail.get_body(("plain",)).get_content() for mail in self.sent[recipient])
        return [body.replace("\r\n", "\n").removesuffix("\n") for body in bodies]

    async def wait_until(self, condition, timeout_s=30):
        await eventually(condition, timeout_s)

    async def wait_until_listening(self):
        """From here on, a mail is new to the bot."""
        await eventually(lambda: self._dovecot.idling(self.address))

    async def drop_listener(self):
        for session in await eventually(lambda: self._dovecot.idling(self.address)):
            session.kill()

    async def wait_for_texts(self, recipient, count, timeout_s=30):
        await eventually(lambda: len(self.sent[recipient]) >= count, timeout_s)
        return self.texts(recipient)

    # Scripts. Each takes `chat` (a recipient), `text` (a substring) and `times` (1).

    def refuse(self, code, description="4.7.0 Try later", *, at="DATA", **when):
        """`at` is "DATA" or "RCPT". SMTP's rate limit is any 4xx."""

        async def action(server, accept):
            return f"{code} {description}"

        self._script(action, at=at, **when)

    def hang(self, *, accepted=True, **when):
        """Give no answer until the returned event is set. `accepted` records the mail first."""
        release = asyncio.Event()
        self._holds.append(release)

        async def action(server, accept):
            answer = accept() if accepted else None
            await release.wait()
            return answer or accept()

        self._script(action, **when)
        return release

    def drop(self, *, accepted=True, **when):
        """Close the connection with no answer. `accepted` records the mail first."""

        async def action(server, accept):
            if accepted:
                accept()
            server.transport.abort()
            await asyncio.Future()

        self._script(action, **when)

    def _script(self, action, *, at="DATA", chat=None, text="", times=1):
        self._scripts.append({"at": at, "chat": chat, "text": text, "times": times, "do": action})

    # The SMTP server

    def _session(self, **options):
        def log_in(server, session, envelope, mechanism, given):
            right = (given.login, given.password) == (self.address.encode(), PASSWORD.encode())
            return AuthResult(success=right, handled=False)

        usual = {"hostname": AUTHSERV_ID, "enable_SMTPUTF8": True, "authenticator": log_in}
        kind = _SmtpWithTokens if self.tokens else SMTP
        usual["auth_exclude_mechanism"] = [] if self.tokens else ["XOAUTH2"]
        self._sessions.append(kind(self, data_size_limit=MAX_SENT_BYTES, **usual, **options))
        return self._sessions[-1]

    async def auth_XOAUTH2(self, server, arguments):  # noqa: N802
        given = await server.challenge_auth("")
        proof = re.fullmatch("user=(.*)\1auth=Bearer (.*)\1\1", given.decode())
        if proof and proof[1] == self.address == self.tokens.live.get(proof[2]):
            return AuthResult(success=True)
        # As Gmail does.
        await server.challenge_auth('{"status":"401","schemes":"bearer"}')
        return AuthResult(success=False, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        def accept():
            envelope.rcpt_tos.append(address)
            return "250 OK"

        return await self._answer("RCPT", server, address, b"", accept)

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        def accept():
            mail = message_from_bytes(envelope.content, policy=default)
            mail.raw = envelope.content
            for recipient in envelope.rcpt_tos:
                self.sent[recipient].append(mail)
            return "250 OK"

        return await self._answer("DATA", server, envelope.rcpt_tos[0], envelope.content, accept)

    async def _answer(self, stage, server, recipient, data, accept):
        for script in self._scripts:
            here = script["at"] == stage and script["chat"] in (None, recipient)
            if here and script["times"] > 0 and script["text"].encode() in data:
                script["times"] -= 1
                return await script["do"](server, accept)
        return accept()
