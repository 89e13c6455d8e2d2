"""Whichever part of a mail holds its sender's words, they arrive."""

import base64
import textwrap
from email import message_from_bytes
from email.message import EmailMessage
from email.policy import default

import pytest

from bridge.channels import formatting
from bridge.channels.base import Outgoing
from bridge.channels.email import cards
from bridge.channels.email.bodies import PACKED, TOO_LARGE
from bridge.channels.email.sending import Author
from bridge.channels.email.signatures import unsigned
from bridge.values.cards import Button, Card
from bridge.values.limits import MAX_TEXT_CHARS
from bridge.values.messages import Part, Reply, Target
from tests.channels.test_email_reading import TO_OURS, WROTE, read, read_mime

ASKED = "Two questions:\n\n1. Which **size**?\n2. Which [colour](https://a.test/c)?"
OUTLOOK = f"{'_' * 32}\nFrom: Desk <desk@example.test>\nSent: Sunday\nTo: Sam\nSubject: Re: x\n"
COPY = "Two questions:\n\n  1.  Which size?\n  2.  Which colour<https://safe.test/?u=c>?"


def sent(markdown=ASKED, part=None):
    part = part or formatting.render(markdown, formatting.EMAIL, 10_000)[0]
    target = Target("sam@example.com")
    outgoing = Outgoing(key="a" * 24, target=target, part=part, message_id="m", thread_id="t")
    letter = Author("desk@example.test", "Desk", None).write(outgoing)
    return message_from_bytes(letter.data, policy=default)


def answer(body, *headers, to=None):
    return read(f"In-Reply-To: {(to or sent())['Message-ID']}", *headers, body=body)


def quoted(text):
    return textwrap.indent(text, "> ", lambda _: True)


def multipart(subtype, *parts):
    body = "".join(f"--b\n{part}\n" for part in parts) + "--b--\n"
    return read(f"Content-Type: multipart/{subtype}; boundary=b", body=body)


class TestCopies:
    @pytest.mark.parametrize(
        "copy",
        [
            f"{OUTLOOK}\n{COPY}",
            f"Get Outlook for iOS<https://aka.ms/o>\n{OUTLOOK}\n{COPY}",
            f"{OUTLOOK}\nCAUTION: This email originated from outside the firm.\n\n{COPY}",
            f"-----Original Message-----\nFrom: Desk\nSent: Sunday\n\n{COPY}",
            f"Lähettäjä: Desk <desk@example.test>\nLähetetty: sunnuntai\n\n{COPY}",
            f"Date: Sunday\nFrom: desk@example.test\nTo: Sam\n\n{COPY}",
            f"{WROTE}\n{COPY}",
            f"{WROTE}\n\n> Two questions:\n>\n>  1. Which *size*?\n>  2. Which colour\n> <\n"
            "> https://a.test/c>?\n>\n",
            f"> {WROTE}\n> \n> \ufeffTwo questions:\n> 1. Which size?\n> 2. Which colour?",
        ],
    )
    def test_a_copy_that_is_as_we_sent_it_is_cut(self, copy):
        assert answer(f"Large\n\n{copy}").text == "Large"

    def test_each_form_of_ours_is_known_again(self):
        reply = Reply(
            "See",
            cards=[
                Card(
                    "Hat",
                    image_url="https://a.test/h.png",
                    fields={"a": "b"},
                    buttons=[Button("Shop", url="https://a.test")],
                )
            ],
        )
        for ours in (sent(), sent(part=Part("See Hat", {"html": cards.as_html(reply)}))):
            plain, html = (ours.get_body((kind,)).get_content() for kind in ("plain", "html"))
            assert answer(f"ok\n\n{WROTE}\n{quoted(plain)}".replace("\r", ""), to=ours).text == "ok"
            page = f"<p>ok</p><hr><div>From: Desk<br>Sent: Sunday</div>{html}"
            assert answer(page, "Content-Type: text/html", to=ours).text == "ok"

    @pytest.mark.parametrize(
        "typed", ["Large", "2", "✓", "x", "https://a.test/mine", "\n\nLarge\n"]
    )
    @pytest.mark.parametrize("style", [lambda copy: f"{OUTLOOK}\n{copy}", quoted])
    def test_what_is_typed_into_the_copy_stays_with_its_question(self, typed, style):
        body = "My answers are below\n\n" + style(COPY.replace("size?", f"size? {typed}"))
        assert answer(body).text == body

    def test_what_is_typed_around_the_copy_stays(self):
        assert answer(f"{WROTE}\n{quoted(COPY)}\n\nLarge").text == "Large"
        assert answer(f"Name: Sam\n{OUTLOOK}\n{COPY}\n\nRed").text == "Name: Sam\n\nRed"
        assert answer(f"See\n\n{OUTLOOK}\nSize: L\n\n{COPY}").text.endswith("Size: L")
        assert answer(f"See\n\n{OUTLOOK}Size: L\n\n{COPY}").text.endswith("Size: L")
        assert answer(f"See\n{quoted(COPY)}\n> Red").text == "See\n\n> Red"

    def test_words_of_the_senders_that_equal_ours_stay(self):
        assert answer(f"Yes\n\n{WROTE}\n> Yes", to=sent("Yes")).text == "Yes"

    def test_an_unmarked_copy_that_cannot_be_checked_stays(self):
        assert read(TO_OURS, body=(body := f"Below\n{OUTLOOK}\nWhen? At 1")).text == body

    def test_someone_elses_mail_between_stays(self):
        headers = f"References: {sent()['Message-ID']} <kim@a>", "In-Reply-To: <kim@a>"
        body = "As Kim says\n\n" + quoted(f"Take red\n\n{WROTE}\n{quoted(COPY)}")
        assert read(*headers, body=body).text == "As Kim says\n\n> Take red"

    def test_a_signature_stays_and_hides_neither_an_answer_nor_a_command(self):
        signature = "-- \nSam, who bakes\n020 7946 0000"
        message = answer(f"Yes\n\n{WROTE}\n{quoted(COPY)}\n\n{signature}")
        assert message.text == f"Yes\n\n{signature}"
        assert unsigned(message.text, message.sender, "") == "Yes"
        assert "half" in unsigned(f"{message.text}\nPS only half", message.sender, "")
        assert answer(f"/stop\n\n{signature}").text == "/stop"


LEGAL = (
    "This email and any attachments are confidential and intended solely for the addressee. If you "
    "have received it in error, please notify the sender. Any unauthorised use is prohibited."
)
FOOTERS = [
    LEGAL,
    textwrap.fill(LEGAL, 72),
    f"{'_' * 30}\nDISCLAIMER\n{LEGAL}\n\nPlease consider the environment before printing.",
    "Acme Ltd is registered in England and Wales. Company no. 01234567.",
    "Acme Ltd\n1 High Street, London EC1A 1BB\n+44 20 7946 0000 | www.acme.test",
    "-- \nThis message has been scanned for viruses.",
    "Diese E-Mail enthält vertrauliche Informationen. Bitte informieren Sie den Absender.",
]


@pytest.mark.parametrize("style", [f"{OUTLOOK}\n{{}}".format, lambda c: f"{WROTE}\n{quoted(c)}"])
class TestFooters:
    def choice(self, style, under, footer=""):
        message = answer("Yes\n\n" + style(f"{COPY}\n\n{under}"))
        return unsigned(message.text, message.sender, "", footer)

    @pytest.mark.parametrize("footer", FOOTERS)
    def test_one_that_a_server_added_hides_no_choice(self, style, footer):
        assert self.choice(style, footer) == "Yes"

    @pytest.mark.parametrize("typed", ["but only half", "Half", "Refund half of it."])
    @pytest.mark.parametrize("place", ["{0}\n\n{1}", "{0}\n{1}", "{1}\n\n{0}", "{1}\n{0}"])
    def test_words_that_are_typed_beside_one_still_count(self, style, typed, place):
        for footer in (LEGAL, FOOTERS[3], FOOTERS[4]):
            assert typed in self.choice(style, place.format(typed, footer))

    def test_any_other_is_known_from_the_setting(self, style):
        footer = "Spring sale!\nTwo hats for the price of one."
        assert self.choice(style, footer) != "Yes"
        assert self.choice(style, footer, footer.replace("\n", " ")) == "Yes"
        assert "half" in self.choice(style, f"{footer} Only half", footer)


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-8-i", "iso8859-8", "שלום"),
        ("GB2312", "gbk", "王喆"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("Shift_JIS", "cp932", "①髙"),
        ("iso-8859-1", "cp1252", "“5 €”"),
        ("windows-874", "cp874", "ไทย"),
        ("x-mac-roman", "mac-roman", "crème"),
        ("utf-7", "utf-7", "crème"),
        ("iso-2022-kr", "iso2022-kr", "한국"),
        ("utf-16", "utf-16", "crème"),
    ],
)
def test_a_label_means_the_same_in_a_text_a_subject_a_name_and_a_file(label, codec, text):
    data = text.encode(codec)
    packed = base64.b64encode(data).decode()
    word, escaped = f"=?{label}?B?{packed}?=", "".join(f"%{byte:02X}" for byte in data)
    body = (
        f"--b\nContent-Type: text/plain; charset={label}\nContent-Transfer-Encoding: Base64 \n\n"
        f'{packed}\n--b\nContent-Type: image/png; name="{word}"\n\nx\n'
        f"--b\nContent-Disposition: attachment; filename*={label}''{escaped}\n\nx\n--b--"
    )
    kind = "Content-Type: multipart/mixed; boundary=b"
    message = read(f"Subject: {word}", kind, body=body, sender=f"{word} <sam@example.com>")
    assert (message.text, message.sender.name) == (f"Subject: {text}\n\n{text}", text)
    assert [(each.name, each.data) for each in message.attachments] == [(text, b"x")] * 2


class TestParts:
    def test_a_character_may_be_split_between_encoded_words(self):
        subject = "Subject: a =?utf-8?q?cr=C3?=\r\n =?UTF-8?Q?=A8me?= b"
        assert read(subject, body="").text == "Subject: a crème b"

    @pytest.mark.parametrize(
        ("written", "boundary"),
        [("; boundary=----=_Part_41", "----=_Part_41"), ('\r\n boundary="a (ü)"', "a (ü)")],
    )
    def test_a_boundary_is_found_however_it_is_written_and_needs_no_end(self, written, boundary):
        body = f"preamble\n--{boundary}\n\none\n--{boundary}x\n--{boundary} \n\ntwo"
        message = read(f"Content-Type: multipart/mixed{written}", body=body)
        assert message.text == f"one\n--{boundary}x\n\ntwo"

    @pytest.mark.parametrize(
        ("plain", "text"),
        [
            ("", "Cancel it"),
            ("Cancel", "Cancel it"),
            ("See HTML", "Cancel it\n\nSee HTML"),
            ("*Cancel* it", "*Cancel* it"),
        ],
    )
    def test_the_plain_form_counts_only_if_it_has_every_word(self, plain, text):
        html = "Content-Type: text/html\n\n<b>Cancel</b> it"
        assert multipart("alternative", f"\n{plain}", html).text == text

    def test_texts_around_a_picture_are_all_read(self):
        parts = "\none", "Content-Type: image/png\n\npng", "Content-Type: text/html\n\n<p>two"
        message = multipart("mixed", *parts)
        assert (message.text, len(message.attachments)) == ("one\n\ntwo", 1)

    def test_html_keeps_its_numbers_cells_strokes_and_emoji(self):
        html = (
            "<meta charset=windows-1251><title>t<body><![x]><ol start=3><li><p>да</p><li><s>no</s>"
            "</ol><table><tr><td>a<td><td>1</table><img alt='&#128077;'><img alt=Logo>"
        )
        text = read("Content-Type: text/html", body=html.encode("cp1251")).text
        assert text == "3. да\n\n4. ~~no~~\n\na | | 1\n\n👍[image: Logo]"

    def test_an_attached_mail_is_a_forward_with_its_files(self):
        mail, inner = EmailMessage(), EmailMessage()
        inner["From"], inner["Subject"] = "Bø <bo@example.org>", "Order"
        inner.set_content("Cancel it")
        inner.add_attachment(b"%PDF", "application", "pdf", filename="a.pdf")
        mail["Subject"] = "Fwd: Order"
        mail.set_content("Please see")
        mail.add_attachment(inner)
        mail.add_attachment(bytes(inner), "application", "octet-stream", filename="Order.EML")
        message = read_mime(mail)
        carried = "\n\n[Forwarded]\n> From: Bø <bo@example.org>\n> Subject: Order\n>\n> Cancel it"
        assert message.text == f"Subject: Fwd: Order\n\nPlease see{carried * 2}"
        assert message.forwarded
        assert [each.data for each in message.attachments] == [b"%PDF"] * 2

    @pytest.mark.parametrize(
        "inner", ["\n" + "long\n" * 30_000, "Content-Type: message/rfc822\n\n" * 100], ids=len
    )
    def test_attached_mails_that_are_too_much_stay_files_and_cost_no_words(self, inner):
        message = multipart("mixed", "\nmine", *[f"Content-Type: message/rfc822\n\n{inner}"] * 4)
        assert message.text.startswith("mine\n\n[Forwarded]")
        assert len(message.text) < MAX_TEXT_CHARS
        assert [each.name for each in message.attachments] == ["file.eml"] * 4

    def test_an_answer_to_an_invitation_is_read_with_its_comment(self):
        calendar = (
            "Content-Type: text/calendar\n\nBEGIN:VCALENDAR\nMETHOD:REPLY\nBEGIN:VEVENT\n"
            'ATTENDEE;CN="Lee: Sam";PARTSTAT=DECLINED:mailto:sam@example.com\nSUMMARY:Fitting\n'
            "COMMENT:Away\\, try Fri\n day\\n\nDTSTART;TZID=Europe/Oslo:20270105T093000\n"
            "BEGIN:VALARM\nDESCRIPTION:Ring\nEND:VALARM\nEND:VEVENT\nEND:VCALENDAR"
        )
        assert multipart("alternative", "\n", calendar).text == (
            "[Calendar answer: declined]\nEvent: Fitting\nStarts: 2027-01-05 09:30 Europe/Oslo\n"
            "Comment: Away, try Friday"
        )

    def test_html_that_would_take_long_to_read_is_marked_and_kept(self):
        message = read("Content-Type: text/html", body="<b>" * 100_001)
        assert (message.text, message.attachments[0].name) == (TOO_LARGE, "file.html")

    def test_what_outlook_has_packed_is_marked_and_kept(self):
        message = multipart("mixed", "\nhi", "Content-Type: application/ms-tnef\n\nx")
        assert (message.text, message.attachments[0].data) == (f"hi\n\n{PACKED}", b"x")
