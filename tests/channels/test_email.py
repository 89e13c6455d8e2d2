"""The channel against real servers. How single mails are read is in test_email_reading.py."""

import asyncio
import time

import pytest
from pydantic import ValidationError

import bridge.testing
from bridge.channels import base
from bridge.channels.base import (
    BadCredentials,
    ChannelContext,
    Deferred,
    Rate,
    Refused,
    Unavailable,
    UnknownOutcome,
)
from bridge.channels.email import EmailConfig
from bridge.channels.network import Network
from bridge.values.errors import InvalidRequestError
from bridge.values.messages import Choice, DeliveryReport, File, Inbound, Reply, Sender, Target
from tests.support.driving import deliver
from tests.support.listening import listening
from tests.support.mail import MAX_SENT_BYTES, DovecotServer, MailService
from tests.support.servers import free_port

SAM = "sam@example.com"


def opened(mail, allow_private=True, **changes):
    context = ChannelContext(route="support", network=Network(allow_private=allow_private))
    return EmailConfig(**mail.config() | changes).open(context)


@pytest.fixture
def channel(mail):
    return opened(mail)


@pytest.fixture
async def inbox(channel):
    async with listening(channel) as listened:
        yield listened


class TestConfig:
    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({"address": "violet"}, "one address"),
            ({"password": "violet\r\nQUIT"}, "one line"),
            ({"imap_host": "imaps://violet"}, "imap_host"),
            ({"ca_certificates": "violet.pem"}, "not a path"),
            ({"authserv_id": None}, "forge a From line"),
        ],
    )
    def test_a_bad_value_is_named_and_never_shown(self, mail, fields, cause):
        with pytest.raises(ValidationError, match=cause) as caught:
            opened(mail, **fields)
        assert "violet" not in str(caught.value)

    def test_it_listens_checks_and_paces(self, mail):
        channel = opened(mail, messages_per_minute=30)
        assert isinstance(channel, base.Listens)
        assert isinstance(channel, base.Checks)
        assert channel.pace(Target(SAM)).account == Rate(interval_s=2, burst=10)

    @pytest.mark.parametrize(
        ("typed", "address"),
        [
            (" Sam@Example.COM\n", SAM),
            ('"Lee, Sam" <sam@example.com>', SAM),
            ("Lee, Sam <sam@example.com>", SAM),
            ("mailto:sam%40example.com?subject=hi", SAM),
            ("sam+a/b@Bücher.example", "sam+a/b@xn--bcher-kva.example"),
            ('"sam lee"@example.com', '"sam lee"@example.com'),
            ("Sam@example.com/0123456789abcdef", f"{SAM}/0123456789abcdef"),
        ],
    )
    def test_every_spelling_of_an_address_gives_one_target(self, channel, typed, address):
        assert channel.target(typed).address == channel.target(address).address == address

    @pytest.mark.parametrize(
        "typed",
        [
            "",
            "sam",
            "sam@",
            f"{SAM}, kim@example.com",
            f"{SAM}\nBcc: k@example.com",
            "a" * 250 + SAM,
        ],
    )
    def test_what_is_not_one_mailbox_is_refused(self, channel, typed):
        with pytest.raises(InvalidRequestError, match="one mailbox"):
            channel.target(typed)


class TestConnections:
    async def test_tls_works_from_the_start_and_by_upgrade(self, mail, dovecot, channel):
        ports = {"imap_port": dovecot.tls_port, "smtp_port": mail.smtp_tls_port}
        assert await channel.check() == []
        assert await opened(mail, imap_security="tls", smtp_security="tls", **ports).check() == []

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"ca_certificates": None}, "certificate is not trusted"),
            ({"imap_host": "localhost", "smtp_host": "localhost"}, "certificate is not trusted"),
            ({"password": "violet"}, "password is wrong"),
            ({"allow_private": False}, "private address"),
            ({"imap_security": "tls", "smtp_security": "tls"}, "_security"),
        ],
    )
    async def test_a_check_names_what_is_wrong_on_both_sides(self, mail, changes, cause):
        problems = await opened(mail, **changes).check()
        assert [cause in problem for problem in problems] == [True, True]
        assert "violet" not in str(problems)

    async def test_a_check_finds_a_wrong_mailbox_or_authserv_id(self, mail, channel):
        await mail.say(SAM, "hi")
        assert await channel.check() == []
        assert "no such mailbox" in (await opened(mail, mailbox="Nope").check())[0]
        assert "authserv_id" in (await opened(mail, authserv_id="mx.other.test").check())[0]

    async def test_nothing_goes_in_the_clear_unless_asked(self, mail):
        with pytest.raises(Refused, match="no STARTTLS"):
            await deliver(opened(mail, smtp_port=mail.smtp_plain_port), Target(SAM), "hi")
        plain = {
            "smtp_port": mail.smtp_plain_port,
            "smtp_security": "none",
            "imap_security": "none",
        }
        assert await opened(mail, **plain).check() == []

    async def test_a_server_without_starttls_gets_no_password(self):
        with DovecotServer("ssl = no") as dovecot:
            async with MailService(dovecot) as mail:
                assert "no STARTTLS" in (await opened(mail).check())[0]

    async def test_a_server_without_idle_is_polled(self):
        with DovecotServer("imap_capability = IMAP4rev1") as dovecot:
            mail = MailService(dovecot)
            async with mail, listening(opened(mail, poll_seconds=0.05)) as inbox:
                await mail.say(SAM, "hi")
                assert (await inbox.next()).text == "hi"


class TestListening:
    async def test_new_mail_is_read_and_left_unread(self, mail, channel):
        await mail.say(SAM, "old")
        async with listening(channel) as inbox:
            await mail.wait_until_listening()
            await mail.say("Sam Lée <Sam@Example.com>", "crème 🦦", Subject="Lunch")
            message = await inbox.next()
        assert message.text == "Subject: Lunch\n\ncrème 🦦"
        assert message.sender == Sender(channel.target("SAM@example.com").address, "Sam Lée")
        assert channel.target(message.target.address).address == message.target.address
        assert await mail.imap("search", None, "UNSEEN", selected="INBOX") == [b"1 2"]
        assert "@" not in inbox.cursor

    async def test_a_restart_skips_nothing_and_repeats_nothing(self, mail, channel):
        async with listening(channel) as first:
            await mail.say(SAM, "one")
            await first.next()
        async with listening(channel, first.cursor) as idle:
            await mail.wait_until_listening()
        assert not idle.events
        await mail.push(
            mail.message(SAM, "two"), b"\xff\xfe not a mail", mail.message(SAM, "three")
        )
        async with listening(channel, first.cursor) as inbox:
            assert [message.text for message in await inbox.take(2)] == ["two", "three"]

    async def test_old_mail_that_is_moved_in_is_not_answered_again(self, mail, inbox):
        for text, days in (("from the archive", 30), ("from the spam folder", 2)):
            await mail.push(mail.message(SAM, text), arrived_at=time.time() - days * 86400)
        assert (await inbox.next()).text == "from the spam folder"

    async def test_an_idle_is_renewed(self, mail):
        async with listening(opened(mail, poll_seconds=0.01)) as inbox:
            for text in "abc":
                await mail.say(SAM, text)
            assert [message.text for message in await inbox.take(3)] == list("abc")

    async def test_a_dropped_connection_ends_the_listener(self, mail, inbox):
        await mail.drop_listener()
        with pytest.raises(Deferred, match="IMAP"):
            await inbox.next()

    async def test_a_renumbered_mailbox_gives_only_what_is_new(self, mail):
        channel, box = opened(mail, mailbox="Büro & Co"), '"B&APw-ro &- Co"'
        seen = mail.message(SAM, "seen")
        await mail.imap("create", box)
        async with listening(channel) as first:
            await mail.push(seen, mailbox=box)
            before = await first.next()
        await mail.imap("delete", box)
        await mail.imap("create", box)
        await mail.push(mail.message(SAM, "old"), mailbox=box, arrived_at=time.time() - 3600)
        copied = mail.message(SAM, "copied", Date="Mon, 1 Jan 2001 10:00:00 +0000")
        await mail.push(copied, seen, mail.message(SAM, "new"), mailbox=box)
        async with listening(channel, first.cursor) as inbox:
            again, new = await inbox.take(2)
        assert (again.id, new.text) == (before.id, "new")

    async def test_a_mail_over_the_limit_gets_a_notice(self, mail, inbox, monkeypatch):
        monkeypatch.setattr("bridge.channels.email.channel.MAX_MAIL_BYTES", 2000)
        await mail.push(mail.message(SAM, "long\n" * 1000), mail.message(SAM, "Hello?"))
        large, small = await inbox.take(2)
        assert "too large" in large.notice
        assert small.text == "Hello?"


class TestConversations:
    async def test_a_reply_goes_to_from_and_threads(self, mail, channel, inbox):
        long_id = f"<{'x' * 120}@example.com>"
        others = {"Reply_To": "b@example.net", "Cc": "c@example.net", "Return_Path": "<d@a.net>"}
        await mail.say("Sam@example.com", "hi", Subject="Crème", Message_ID=long_id, **others)
        [sent_id] = await deliver(opened(mail), (await inbox.next()).target, "Hello")
        assert list(mail.sent) == ["Sam@example.com"]
        [sent] = mail.sent["Sam@example.com"]
        assert (sent["Subject"], sent["Message-ID"]) == ("Re: Crème", sent_id)
        assert (sent["From"], sent["Auto-Submitted"]) == (f"Desk <{mail.address}>", "auto-replied")
        assert f"In-Reply-To: {long_id}\r\nReferences: {long_id}\r\n".encode() in sent.raw

    async def test_an_answer_to_ours_continues_the_thread(self, mail, channel, inbox):
        await mail.say(SAM, "hi", Subject="Lunch")
        first = await inbox.next()
        await deliver(channel, first.target, "When?")
        [ours] = mail.sent[SAM]
        quoting = f"At 1\n\nOn 3 Jan 2027, Desk <{mail.address}> wrote:\n> When?"
        await mail.say(SAM, quoting, reply_to=ours)
        await mail.say(SAM, "parent only", reply_to=ours, References=None)
        await mail.say("kim@example.com", "copied headers", reply_to=ours)
        await mail.say(SAM, "same subject", Subject="Re: Lunch")
        found = await inbox.take(4)
        assert found[0].text == "At 1"
        same = [first.target.address in (m.target.address, *m.aliases) for m in found]
        assert same == [True, True, False, False]

    async def test_an_answer_to_an_operator_s_mail_joins_its_thread(self, mail, channel, inbox):
        await deliver(channel, channel.target(SAM), "Your parcel is here")
        [ours] = mail.sent[SAM]
        assert (ours["Subject"], ours["Auto-Submitted"]) == (
            "A message from Desk",
            "auto-generated",
        )
        await mail.say(SAM, "Thanks", reply_to=ours)
        assert (await inbox.next()).target.address == SAM

    async def test_our_own_mail_is_not_answered(self, mail, channel, inbox):
        await deliver(channel, Target(mail.address), "note to self")
        verdict = (
            b"Authentication-Results: mx.example.test; spf=pass smtp.mailfrom=example.test\r\n"
        )
        await mail.push(verdict + mail.sent[mail.address][0].raw, mail.message(SAM, "hi"))
        assert (await inbox.next()).text == "hi"

    async def test_an_unmarked_robot_is_cut_off_for_an_hour(self, mail):
        channel, kinds, ours = opened(mail, replies_per_hour=2), [], None
        async with listening(channel) as inbox:
            for _ in range(3):
                await mail.say(SAM, "I am away", reply_to=ours)
                event = await inbox.next()
                kinds.append(type(event).__name__)
                await deliver(channel, event.target, "Hello")
                ours = mail.sent[SAM][-1]
            await mail.push(mail.message(SAM, "Back", reply_to=ours), arrived_at=time.time() + 3601)
            assert isinstance(await inbox.next(), Inbound)
        assert kinds == ["Inbound", "Inbound", "Unreadable"]

    async def test_a_bounce_reports_the_failure(self, mail, channel, inbox):
        [sent_id] = await deliver(channel, Target(SAM), "hi")
        for action in ("delayed", "failed"):
            report = (
                "Return-Path: <>\nFrom: MAILER-DAEMON@example.test\n"
                'Content-Type: multipart/report; report-type=delivery-status;\n boundary="b"\n\n'
                "--b\nContent-Type: message/delivery-status\n\nReporting-MTA: dns; example.test\n\n"
                f"Final-Recipient: rfc822; {SAM}\nAction: {action}\nStatus: 5.1.1\n\n"
                "--b\nContent-Type: message/rfc822\n\n"
            )
            await mail.push(report.encode() + mail.sent[SAM][0].raw + b"\n--b--\n")
        await mail.say(SAM, "next")
        bounce, following = await inbox.take(2)
        reason = "the mail bounced with status 5.1.1"
        assert bounce == DeliveryReport(provider_id=sent_id, status="failed", reason=reason)
        assert following.text == "next"


class TestSending:
    async def test_markup_choices_and_a_file_make_one_mail(self, mail, channel):
        file = File(data=bytes(range(256)), name="crème.png", media_type="image/png")
        await deliver(channel, Target(SAM), Reply("**Hi** <b>", (Choice("Yes", "y"),), (file,)))
        [sent] = mail.sent[SAM]
        assert mail.texts(SAM) == ["Hi <b>\n\n1. Yes"]
        assert "<strong>Hi</strong> &lt;b&gt;" in sent.get_body(("html",)).get_content()
        [attached] = sent.iter_attachments()
        assert (attached.get_filename(), attached.get_content()) == (file.name, file.data)

    @pytest.mark.parametrize("text", ["🦦" * 4500, "a" * 9000, "one\n.\nQUIT\n.two"], ids=len)
    async def test_text_arrives_as_written_in_short_lines(self, mail, channel, text):
        await deliver(channel, Target(SAM), text)
        assert mail.texts(SAM) == [text]
        assert max(map(len, mail.sent[SAM][0].raw.splitlines())) <= 998

    @pytest.mark.parametrize("line", ["a\r\nBcc: x@a.net", "=?utf-8?q?a=0D=0ABcc:_x@a.net?="])
    async def test_a_subject_or_file_name_adds_no_header(self, mail, channel, line):
        file = File(data=b"x", name=line, media_type=f"text/{line}")
        await deliver(channel, Target(SAM, {"subject": line}), Reply("hi", files=(file,)))
        assert b"\nBcc" not in mail.sent[SAM][0].raw

    async def test_an_address_outside_ascii_is_reached(self, mail, channel):
        await deliver(channel, channel.target("zoë@example.com"), "hi")
        assert "To: zoë@example.com".encode() in mail.sent["zoë@example.com"][0].raw

    async def test_a_file_that_is_too_large_costs_no_text(self, mail, channel):
        reply = Reply("See", files=(File(data=bytes(6 * MAX_SENT_BYTES)),))
        with pytest.raises(Refused, match=r"552.*too large"):
            await deliver(channel, Target(SAM), reply)
        assert mail.texts(SAM) == ["See"]

    @pytest.mark.parametrize("at", ["RCPT", "DATA"])
    @pytest.mark.parametrize(
        ("code", "failure"),
        [(421, Unavailable), (451, Deferred), (530, BadCredentials), (550, Refused)],
    )
    async def test_refusals_are_classed_and_quote_nothing(self, mail, channel, at, code, failure):
        status = f"{code // 100}.1.1"
        mail.refuse(code, f"{status} <{SAM}> violet", at=at)
        with pytest.raises(failure, match=f"{code} {status}") as caught:
            await deliver(channel, Target(SAM), "hi")
        assert SAM not in str(caught.value)

    async def test_a_drop_is_unknown_only_after_the_mail_has_left(self, mail, channel):
        mail.drop(at="RCPT")
        mail.drop()
        for failure in (Deferred, UnknownOutcome):
            with pytest.raises(failure):
                await deliver(channel, Target(SAM), "hi", key="a" * 20)
        await deliver(channel, Target(SAM), "hi", key="a" * 20)
        first, second = mail.sent[SAM]
        assert first["Message-ID"] == second["Message-ID"]

    async def test_a_send_can_be_cancelled(self, mail, channel):
        mail.hang()
        sending = asyncio.create_task(deliver(channel, Target(SAM), "hi"))
        await mail.wait_for_texts(SAM, 1)
        sending.cancel()
        with pytest.raises(asyncio.CancelledError):
            await sending

    async def test_a_server_that_is_down_defers(self, mail):
        with pytest.raises(Deferred):
            await deliver(opened(mail, smtp_port=free_port()), Target(SAM), "hi")


async def test_an_answer_by_mail_counts_under_its_signature_and_its_logo(mail):
    async def asks(turn):
        return f"said {await turn.ask('Refund?', ['Yes', 'No'])}"

    def signed(text, **options):
        message = mail.message("sam@example.org", f"{text}\n\nThanks,\nSam\nAcme Ltd", **options)
        message.add_attachment(b"logo", "image", "png", filename="image001.png")
        return message

    async with bridge.testing.gateway(asks, route={"channel": mail.config()}):
        await mail.wait_until_listening()
        await mail.push(request := signed("Refund, please"))
        await mail.wait_for_texts("sam@example.org", 1)
        await mail.push(signed("Yes!", reply_to=request))
        assert (await mail.wait_for_texts("sam@example.org", 2))[1].strip() == "said Yes"
