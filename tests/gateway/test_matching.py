import pytest

from bridge.agents.questions import Question
from bridge.agents.wording import Wording
from bridge.channels.email.signatures import unsigned
from bridge.threads.matching import match_answer
from bridge.values.messages import Sender

YES_OR_NO = Question("?", ("Yes", "No"))
SAM = Sender("sam.smith@example.org", "Sam Smith")


@pytest.mark.parametrize(
    "typed",
    [
        *(" yES! ", "yes.", "*Yes*", '"yes"', "Yes 👍🏽", "✅ yes", "yes :)", "yes :thumbsup:"),
        *("y e s", "\ufeffyes\u200b\r\n", "ＹＥＳ", "1", "1.", "(1)", "#1", "1️⃣", "1. Yes", "1 yes"),
    ],
)
def test_case_punctuation_emoji_and_spacing_do_not_hide_a_choice(typed):
    assert match_answer(YES_OR_NO, typed) == "Yes"


@pytest.mark.parametrize(
    "typed",
    [
        *("yes but only half", "not yes", "yes?", "yes?!", "¿yes", "yes？", "yes ❓", "yes 🤔"),
        *("yes 👎", "❌ yes", "yes :-1:", "~yes~", "yes/no", "yes\nno", "eyes", "👍", "", "..."),
        *("Yes please. Thanks, Sam", "Ja bitte", "hello??", "-1", "+1", "$1", "1%", "1?", "3"),
        *("1. No", ".1", "1 2", "yes" + "!" * 100_000),
    ],
    ids=lambda typed: typed[:30],
)
def test_a_yes_is_never_guessed(typed):
    assert match_answer(YES_OR_NO, typed) is None


@pytest.mark.parametrize(
    ("choices", "typed", "answer"),
    [
        (("Yes", "No"), "no ❌", "No"),
        (("Yes", "No"), "\N{FULLWIDTH DIGIT TWO}", "No"),
        (("5", "1"), "1", "1"),
        (("15", "20"), "1.5", None),
        (("€5", "€9"), "$5", None),
        (("C", "Go"), "C#", None),
        (("C", "C++"), "c++!", "C++"),
        (("ab", "AB"), "Ab", None),
        (("Straße",), "STRASSE", "Straße"),
        (("Sí", "No"), "si", "Sí"),
        (("👍", "👎"), "👎🏿", "👎"),
        (("🟢 Go", "🔴 Go"), "go", None),
        (("❌ Cancel", "Why?"), "cancel", "❌ Cancel"),
        (("❌ Cancel", "Why?"), "why?", "Why?"),
        (("Ice cream", "Tea"), "ice-cream", "Ice cream"),
        ((), "anything?", "anything?"),
        ((), " ", None),
    ],
)
def test_marks_that_tell_choices_apart_count(choices, typed, answer):
    assert match_answer(Question("?", choices), typed) == answer


def test_an_approval_is_answered_by_its_label_its_choice_or_its_number():
    question = Question("?", ("yes", "no"), labels=("Ja", "Nein"))
    typed = ("ja!", "YES", "2", "nein 👎", "Ja bitte")
    assert [match_answer(question, each) for each in typed] == ["Ja", "Ja", "Nein", "Nein", None]


@pytest.mark.parametrize(
    "under",
    [
        "Sam",
        "\nThanks,\nSammy",
        "Thanks, Sam",
        "--\nSam Smith",
        "\r\nKind regards,\r\n\r\nSam Smith\r\nHead of Sales\r\nT: +44 20 7946 0000 | www.a.org",
        "\nMit freundlichen Grüßen\nSam Smith\nMuster GmbH",
        "\nVon meinem iPhone gesendet",
        "\nSam\n\nThis mail is confidential, and meant for you alone.",
    ],
)
def test_a_signature_is_no_part_of_an_answer(under):
    earlier = "Refund please\n\nSam\nThis mail is confidential, and meant for you alone."
    assert unsigned(f"Yes\n{under}", SAM, earlier) == "Yes"


@pytest.mark.parametrize(
    "under",
    [
        "but only half",
        "\nOnly Half",
        "\nThanks, but only half",
        "\nThanks,\nOnly half",
        "\nThanks,\nSam\nPS Only Half",
        "\nThanks,\nSam\nOnly 20 EUR",
        "\nThanks,\nSam\nONLY HALF",
        "\nThanks,\nSam\n\nOh, and send it to my new account.",
        "\nbut only half\nThanks,\nSam",
        "\nBest not",
    ],
)
def test_what_may_qualify_an_answer_is_not_taken_for_a_signature(under):
    text = f"Yes\n{under}"
    assert unsigned(text, SAM, "Refund\nbut only half") == text


def test_an_approval_reads_as_a_list():
    arguments = {"order_id": 4417, "amount": 40.5, "notify": True, "items": [{"sku": "A-1"}, "tea"]}
    assert Wording().call("refund_order", arguments).splitlines() == [
        *("Allow this: refund order?", "", "- order id: 4417", "- amount: 40.5", "- notify: Yes"),
        *("- items:", "  - #1", "    - sku: A-1", "  - tea"),
    ]


def test_a_routes_wording_of_an_approval_hides_no_argument():
    wording = Wording(approvals={"refund": "Refund {amount} for {order}?"})
    said = wording.call("refund", {"order": "{amount}", "amount": 40, "iban": "DE02"})
    assert said == "Refund 40 for `{amount}`?\n\n- iban: DE02"


def test_an_argument_cannot_forge_a_line_or_markup():
    said = Wording().readable({"to\n- amount": "[a](b)`\n- amount: 1\u202e"})
    assert said == "- `to ↵ - amount`: `[a](b)\\u0060 ↵ - amount: 1\\u202e`"
