from decimal import Decimal

import pytest
from pydantic import TypeAdapter, ValidationError

from bridge import BridgeError, Button, Card, File, Reply
from bridge.threads.envelopes import Envelope
from bridge.values.messages import Sender, Target

MUG = Card(
    "Mug",
    text="**Blue**",
    image_url="https://shop.example/mug.png",
    fields={"Price": Decimal("9.50")},
    buttons=[Button("Buy", value="sku:1"), Button("More", url="https://shop.example/mug")],
)


def test_the_json_is_the_same_when_stored_shown_and_taken():
    reply = Reply("Look", cards=[MUG], suggestions=["No thanks"])
    elements, cards = reply.elements(), TypeAdapter(list[Card])
    assert elements["cards"][0]["fields"] == {"Price": "9.50"}
    assert elements["suggestions"] == [
        {"label": "No thanks", "value": "No thanks", "url": None, "token": None}
    ]
    assert Reply.with_elements("Look", elements) == reply
    assert cards.dump_python([MUG], mode="json") == elements["cards"]
    assert cards.validate_python(elements["cards"]) == [MUG]
    assert Reply("Look").elements() == {}
    with pytest.raises(ValidationError, match="colour"):
        cards.validate_python([{"title": "Mug", "colour": "blue"}])


def test_values_are_taken_as_people_type_them():
    assert Button(" Not\r\nnow ").label == "Not now"
    assert Button("a", url=" HTTPS://a.example/b c|d ").url == "https://a.example/b%20c%7Cd"
    assert Button("a", url="tel:+1 415 555").url == "tel:+1415555"
    assert Card("a", fields=[("n", 1)]).fields == {"n": "1"}
    assert Reply(files=[File(data=b"1")]).files == (File(data=b"1"),)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Button(" "), "label has 1 to"),
        (lambda: Button("a", value=1), "value is text"),
        (lambda: Button("a", value="b", url="https://a.example"), "not both"),
        (lambda: Button("a", url="javascript:alert(1)"), "starts with https://"),
        (lambda: Button("a", url="a.example/b"), "starts with https://"),
        (lambda: Button("a", url="https://a.example/\nb"), "starts with https://"),
        (lambda: Card("a", image_url="data:image/png;base64,AA"), "image_url starts"),
        (lambda: Card("a", fields={"n": None}), "fields map"),
        (lambda: Card("a", fields=[("n", 1), ("n", 2)]), "once"),
        (lambda: Card("a", buttons=Button("b")), "buttons are a list"),
        (lambda: Reply(MUG), "text is text"),
        (lambda: Reply("a", [MUG]), "by name"),
        (lambda: Reply("a", cards=MUG), "cards are a list"),
        (lambda: Reply("a", suggestions="yes"), "suggestions are a list"),
        (lambda: Reply("a", files=[b"1"]), "files are a list"),
        (lambda: Reply(cards=[MUG] * 51), "at most 50 cards"),
        (lambda: Reply(cards=[Card("a", "b" * 100_000)]), "100,000 characters"),
        (lambda: Reply(suggestions=[Button("a", "b" * 2**22)] * 2), "4 MB"),
    ],
)
def test_a_bad_value_is_refused_as_it_is_made(make, cause):
    with pytest.raises(BridgeError, match=cause):
        make()


def test_only_a_press_stores_a_kind_and_a_value():
    plain = Envelope(Target("a"), Sender("a"))
    press = Envelope(Target("a"), Sender("a"), kind="press", value="sku:1")
    assert plain.encode() == b'{"to":"a","from":"a"}'
    assert Envelope.decode(press.encode()) == press
