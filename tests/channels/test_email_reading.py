from dataclasses import replace
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from bridge.channels.email.reading import Mail, Reader
from bridge.values.messages import Inbound

READER = Reader(
    own="desk@example.test", authserv_id="mx.test", by_sender=False, replies_per_hour=20
)
VERDICT = "Authentication-Results: mx.test; dmarc=pass header.from=example.com"
TO_OURS = "In-Reply-To: <threadbridge.0123456789abcdef.0.1.aa@example.test>"
WROTE = "On Sun, 3 Jan 2027 at 10:00, Desk <desk@example.test> wrote:"


def read(*headers, body="hi", sender="sam@example.com", verdict=VERDICT, reader=READER):
    head = "\r\n".join(filter(None, [verdict, f"From: {sender}", *headers]))
    body = body if isinstance(body, bytes) else body.replace("\n", "\r\n").encode()
    return reader.read(Mail(head.encode(errors="surrogateescape") + b"\r\n\r\n" + body, 10**9))


def read_mime(message):
    head, _, body = bytes(message).partition(b"\n\n")
    return read(head.decode(), body=body)


class TestForgery:
    @pytest.mark.parametrize(
        "results",
        [
            "MX.test 1;\r\n\tdmarc=PASS (p=REJECT; (x)) header.from=Example.com",
            "mx.test; dkim=pass header.i=@example.com header.s=a; dmarc=none",
            'in1.mx.test; spf=pass (sam@example.com; ok) smtp.mailfrom="sam@example.com"',
            "mx.test; arc=none\r\n" + VERDICT,
        ],
    )
    def test_mail_that_the_provider_vouches_for_is_read(self, results):
        assert read(verdict=f"Authentication-Results: {results}").text == "hi"

    @pytest.mark.parametrize(
        "results",
        [
            "",
            "mx.test; none",
            "mx.test; dmarc=fail header.from=example.com\r\n" + VERDICT,
            "mx.test; dmarc=none\r\n" + VERDICT,
            "mx.test; dmarc=fail; spf=pass smtp.mailfrom=example.com",
            "notmx.test; dmarc=pass header.from=example.com",
            "mx.test; dmarc=pass header.from=example.net",
            "mx.test; dkim=pass header.d=ample.com; spf=pass smtp.helo=example.com",
            "mx.test; spf=none (a; dmarc=pass header.from=example.com ) smtp.mailfrom=a.net",
            'mx.test; spf=none smtp.mailfrom="; dmarc=pass header.from=example.com "@a.net',
            'mx.test; spf=pass smtp.mailfrom="a@example.com b"@a.net',
            "mx.test; spf=none x==?utf-8?q?=3B_dmarc=3Dpass_header.from=3Dexample.com?=",
        ],
    )
    def test_other_mail_is_ignored_and_the_log_has_no_address(self, results):
        with capture_logs() as logs:
            assert read(verdict=results and f"Authentication-Results: {results}") is None
        assert [entry["reason"] for entry in logs] == ["unverified sender"]
        assert "example" not in str(logs)

    @pytest.mark.parametrize(
        "sender",
        ["sam@example.com, kim@example.com", "a@example.com\r\nFrom: b@example.com", "Sam"],
    )
    def test_mail_without_exactly_one_sender_is_ignored(self, sender):
        assert read(sender=sender) is None

    def test_a_name_cannot_pose_as_an_address(self):
        for name in ('"boss@example.com"', "=?utf-8?q?=3Cboss=40example.com=3E?="):
            assert read(sender=f"{name} <sam@example.com>").sender.id == "sam@example.com"

    def test_verification_can_be_turned_off(self):
        assert read(verdict="", reader=replace(READER, authserv_id=None)).text == "hi"


class TestLoops:
    @pytest.mark.parametrize(
        "header",
        [
            "Auto-Submitted: auto-replied",
            "auto-submitted: (no) Auto-Generated; type=x",
            "X-Auto-Response-Suppress: DR, OOF",
            "X-Autoreply: yes",
            "Precedence: Bulk",
            "List-Id: <news.example.com>",
            "Return-Path: <>",
            "Content-Type: multipart/report; report-type=disposition-notification",
            "Message-ID: <threadbridge.0.0.0.aa@example.com>",
        ],
    )
    def test_automatic_mail_is_not_answered(self, header):
        assert read(header) is None

    @pytest.mark.parametrize("name", ["MAILER-DAEMON", "no-reply", "owner-news", "news-request"])
    def test_robots_are_not_answered(self, name):
        assert read(sender=f"{name}@example.com") is None

    @pytest.mark.parametrize(
        "header", ["Auto-Submitted: No (a person)", "X-Auto-Response-Suppress: DR, RN"]
    )
    def test_a_person_is(self, header):
        assert read(header).text == "hi"


class TestIdentity:
    def test_a_second_delivery_has_the_same_id_and_another_mail_does_not(self):
        named = "Message-ID: <1@example.com>"
        assert read(named).id == read(named, "Received: again").id
        others = [read(named, sender="kim@example.com"), read(named, body="other"), read(named)]
        others += [read("Received: by a"), read("Received: by b")]
        assert len({message.id for message in others}) == 5

    def test_a_chain_of_parents_leads_to_one_conversation(self):
        first = read("Message-ID: <1@a>")
        second = read("Message-ID: <2@a>", "In-Reply-To: <1@a>")
        third = read("Message-ID: <3@a>", "In-Reply-To: <2@a>")
        assert second.target.address == first.target.address
        assert third.target.address in second.aliases

    def test_a_route_can_keep_one_thread_for_each_sender(self):
        message = read(TO_OURS, "Message-ID: <1@a>", reader=replace(READER, by_sender=True))
        assert (message.target.address, message.aliases) == ("sam@example.com", ())

    def test_the_longest_mailbox_makes_an_address_within_the_limit(self):
        assert len(read(sender="s" * 240 + "@example.com").target.address) <= 256

    def test_references_keep_the_root_and_the_latest(self):
        chain = " ".join(f"<{number}@a>" for number in range(500))
        kept = read(f"References: {chain}", "Message-ID: <new@a>").target.details["references"]
        assert (kept.split()[0], kept.split()[-1], len(kept.split())) == ("<0@a>", "<new@a>", 21)


class TestQuotes:
    @pytest.mark.parametrize(
        "history",
        [
            f"{WROTE}\n\n> When?\n>\n>> Lunch\n",
            "On Sun, Jan 3, 2027 at 10:00 AM Desk <\ndesk@example.test> wrote:\n> When?",
            "Am 03.01.27 um 10:00 schrieb Desk:\n> When?",
            f"Sent from my iPhone\n\n> {WROTE}\n> When?",
        ],
    )
    def test_a_marked_quote_at_the_end_is_dropped_if_our_mail_has_no_print(self, history):
        assert read(TO_OURS, "Subject: Re: Lunch", body=f"At 1\n\n{history}").text == "At 1"

    @pytest.mark.parametrize(
        "body",
        [
            "> When?\nAt 1\n> Where?\nHere",
            "From: Paris\nTo: Rome\nOn: Monday",
            "> only a quote",
        ],
    )
    def test_what_the_person_wrote_stays(self, body):
        assert read(TO_OURS, body=body).text == body

    def test_a_quote_that_is_news_to_the_agent_stays(self):
        body = "Is this right?\n\nOn 3 Jan 2027, kim@example.com wrote:\n> It is 40 EUR"
        assert read("In-Reply-To: <1@a>", body=body).text == body
        forward = read(TO_OURS, "Subject: Fwd: Price", body=body).text
        assert "Is this right?\n\n[Forwarded]\n> On 3 Jan" in forward
        assert forward.endswith("It is 40 EUR")

    def test_a_command_is_not_hidden_by_the_subject(self):
        assert read("Subject: Hello", body="/stop\n").text == "/stop"
        assert read("Subject: Call me", body="").text == "Subject: Call me"


class TestBodies:
    @pytest.mark.parametrize(
        ("kind", "body", "text"),
        [
            ("text/plain; charset=ISO-8859-1", b"cr\xe8me", "crème"),
            ("text/plain; charset=nonsense", "crème".encode(), "crème"),
            ("text/plain", b"a\xffb", "a\ufffdb"),
            ("text/plain; format=flowed", b"one \r\ntwo\r\nthree", "one two\nthree"),
            ("text/html", b"cut off <a href='", "cut off"),
            ("multipart/mixed", b"no boundary", "no boundary"),
        ],
    )
    def test_text_is_read_as_mail_programs_show_it(self, kind, body, text):
        assert read(f"Content-Type: {kind}", body=body).text == text

    def test_html_alone_becomes_text(self):
        html = (
            "<head><style>p {}</style></head><div>a &lt; b,\n <a href='https://a.test/x'>see</a>"
            f"</div><ul><li>one<li>two</ul><div>{WROTE.replace('<', '&lt;')}</div>"
            "<blockquote><p>When?</p></blockquote>"
        )
        message = read(TO_OURS, "Content-Type: text/html", body=html)
        assert message.text == "a < b, see <https://a.test/x>\n\n- one\n- two"

    def test_attachments_come_with_the_plain_text(self):
        mail, inner = EmailMessage(), EmailMessage()
        inner.set_content("forwarded")
        mail.set_content("plain")
        mail.add_alternative("<p>plain</p>", "html")
        mail.get_payload(1).add_related(b"png", "image", "png")
        mail.add_attachment(b"%PDF", "application", "pdf", filename="../crème.pdf")
        mail.add_attachment("a,b", "csv", filename="a.csv")
        mail.add_attachment(inner)
        mail.add_attachment(b"sig", "application", "pkcs7-signature")
        message = read_mime(mail)
        assert message.text == "plain\n\n[Forwarded]\n> forwarded"
        names = [each.name for each in message.attachments]
        assert names == ["file.png", "crème.pdf", "a.csv"]
        assert message.attachments[1].data == b"%PDF"

    def test_what_cannot_be_read_gets_a_notice(self):
        assert "encrypted" in read("Content-Type: multipart/encrypted; boundary=b").notice
        many = read("Content-Type: multipart/mixed; boundary=b", body="--b\n\nx\n" * 100_000)
        assert "could not read" in many.notice

    @given(
        name=st.sampled_from(["Subject", "Content-Type", "Content-Disposition", "References"]),
        pieces=st.lists(
            st.sampled_from(
                [*'<>@;"(=* ', "\udcff", "=?utf-7?q?+2AA-?=", "=?x?b?", "text/html", "filename=a"]
            )
        ),
        body=st.binary(),
    )
    def test_any_mail_gives_valid_unicode(self, name, pieces, body):
        event = read(
            f"{name}: {''.join(pieces)}", body=b"x" + body, sender="\udcff <a@example.com>"
        )
        strings = [event.id, event.sender.name, *event.target.details.values()]
        if isinstance(event, Inbound):
            strings += [event.text, *(f"{a.name}{a.media_type}" for a in event.attachments)]
        assert "".join(strings).encode()
