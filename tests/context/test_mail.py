import pytest

from tests.channels.test_email_reading import TO_OURS, read

OUTLOOK = "From: Bo <bo@example.org>\nSent: Monday\nTo: Sam\n\nCancel it"


@pytest.mark.parametrize(
    ("subject", "body", "own"),
    [
        ("Fwd: x", "See\n\n---------- Forwarded message ---------\nCancel it", "See\n\n"),
        ("Order", "See\n\n-------- Weitergeleitete Nachricht --------\nCancel it", "See\n\n"),
        ("Fwd: x", "See\n\n> Begin forwarded message:\n> \n> Cancel it", "See\n\n"),
        ("FW: x", f"See\n\n{'_' * 32}\n{OUTLOOK}", "See\n\n"),
        ("fwd: x", "Cancel it", ""),
    ],
)
def test_what_a_mail_forwards_is_set_apart_from_its_senders_words(subject, body, own):
    message = read(f"Subject: {subject}", body=body)
    above, _, carried = message.text.partition("[Forwarded]\n")
    assert (above, message.forwarded) == (f"Subject: {subject}\n\n{own}", True)
    assert carried.endswith("> Cancel it")
    assert all(line.startswith(">") for line in carried.splitlines())


def test_a_reply_to_our_answer_to_a_forward_is_no_forward():
    body = "yes\n\n> ---------- Forwarded message ---------\n> Cancel it"
    message = read("Subject: Re: Fwd: x", TO_OURS, body=body)
    assert (message.text, message.forwarded) == ("yes", False)


def test_a_mail_says_its_language():
    assert read("Content-Language: pt-br, en").sender.language == "pt-BR"


def test_a_reaction_in_the_standards_form_is_read():
    headers = ("Content-Disposition: reaction", "Content-Type: text/plain; charset=utf-8")
    assert read(TO_OURS, *headers, body="👍\n").added == ("👍",)
