"""The checks of cards and buttons. Each holds whether a channel draws them or writes them out."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from bridge.agents.turn import Turn
from bridge.testing.contract import case as can
from bridge.testing.contract.case import Case, Trial, eventually, expect, given
from bridge.values.cards import Button, Card
from bridge.values.messages import Reply

_MARKER = "violet-otter-43"
_VALUE = f'{_MARKER} «ü» "{"v" * 5000}'


def _card(name: str, *buttons: Button, image: bool = True) -> Card:
    return Card(
        f"Title{name}",
        f"Text{name}",
        image_url=f"https://shop.example/{name}.png" if image else None,
        fields={f"Field{name}": f"Amount{name}"},
        buttons=buttons,
    )


def _link(name: str) -> Button:
    return Button(f"Open{name}", url=f"https://shop.example/open{name}")


_SHAPES = [
    Reply("Lead", suggestions=["Yes", "No"]),
    Reply(suggestions=[_link("A")]),
    Reply(cards=[_card("B")]),
    Reply("Lead", cards=[_card("C", Button("BuyC"), _link("C"))], suggestions=["Later"]),
    Reply(cards=[_card("D", Button("Call", url="tel:+14155550123"), Button("BuyD"), image=False)]),
    Reply("Lead", cards=[_card(name, Button(f"Buy{name}")) for name in "EFG"]),
    Reply(cards=[_card(name, _link(name)) for name in "HI"], suggestions=["Neither"]),
]
_PAST_LIMITS = [
    Reply(cards=[_card(f"{n}x", Button(f"Buy{n}x")) for n in range(12)]),
    Reply("Lead", suggestions=[f"Pick{n}x" for n in range(110)]),
    Reply("Lead", suggestions=["Short", " ".join(f"Long{n}x" for n in range(30))]),
    Reply(" ".join(f"Word{n}x" for n in range(700)), suggestions=["After"]),
    Reply(
        cards=[
            Card(
                " ".join(f"Heading{n}x" for n in range(40)),
                " ".join(f"Body{n}x" for n in range(700)),
                fields={f"Key{n}x": str(n) for n in range(30)},
                buttons=[Button("Last")],
            )
        ]
    ),
]


@given(Case)
async def every_element_is_shown_and_can_be_chosen(trial: Trial, case: Case) -> None:
    await _show_and_choose(trial, _SHAPES)


@given(Case)
async def nothing_is_cut_past_a_providers_limits(trial: Trial, case: Case) -> None:
    await _show_and_choose(trial, _PAST_LIMITS)


@given(Case)
async def a_long_value_comes_back_once_and_goes_with_its_thread(trial: Trial, case: Case) -> None:
    await _show(trial, Reply("Lead", suggestions=["Skip", Button("Take", _VALUE)]))
    expect("whether the provider has the value", _MARKER in "".join(case.texts()), False)
    press = _choice(case, "Take")
    await case.deliver(press, press, case.message("thanks"))
    await eventually("the turns", lambda: trial.heard, ["show me", "Take", "thanks"])
    expect("the press", (trial.turns[1].kind, trial.turns[1].value), ("press", _VALUE))
    await trial.settles("sent", "sent", "sent")
    await trial.delete()
    expect("what is stored after the delete", trial.stored([_MARKER]), [])


@given(Case)
async def a_number_is_no_press_once_another_reply_has_followed(trial: Trial, case: Case) -> None:
    await _show(trial, Reply("Lead", suggestions=["Yes", "No"]))
    await trial.say("wait")
    await trial.settles("sent", "sent")
    await trial.say("2")
    await eventually("the turns", lambda: trial.heard, ["show me", "wait", "2"])
    expect("its kind", trial.turns[-1].kind, "message")


@given(can.SeesDrafts)
async def a_draft_gives_way_to_a_reply_with_cards(trial: Trial, case: can.SeesDrafts) -> None:
    seen = asyncio.Event()
    reply = Reply(cards=[_card("A", Button("BuyA"))])

    async def streams(turn: Turn) -> Reply:
        turn.stream("Draft")
        await seen.wait()
        return reply

    trial.agent = streams
    await trial.say("show me")
    await eventually("the drafts", lambda: list(case.drafts()), ["Draft"])
    seen.set()
    await trial.settles("sent")
    _expect_shown(trial.case, reply)
    expect("copies of the draft", "".join(trial.case.texts()).count("Draft"), 1)


@given(can.PressesCards)
async def a_refused_card_is_sent_as_text(trial: Trial, case: can.PressesCards) -> None:
    trial.case.refuse()
    await _show_and_choose(trial, [Reply("Lead", suggestions=["Yes", "No"])])
    expect("the buttons", list(case.presses()), [])


@given(can.PressesCards)
async def a_number_is_no_press_of_a_drawn_button(trial: Trial, case: can.PressesCards) -> None:
    await _show(trial, Reply("Lead", suggestions=["Yes", "No"]))
    expect("the buttons", [label for label, _ in case.presses()], ["Yes", "No"])
    await trial.say("2")
    await eventually("the turns", lambda: trial.heard, ["show me", "2"])


@given(can.PressesCards)
async def a_button_of_someone_elses_is_its_label(trial: Trial, case: can.PressesCards) -> None:
    await trial.case.deliver(case.foreign_press("Track it"))
    await trial.shows("Track it")
    expect("the turn", (trial.turns[0].kind, trial.turns[0].value), ("message", None))


async def _show(trial: Trial, reply: Reply) -> None:
    async def agent(turn: Turn) -> str | Reply:
        return reply if turn.text == "show me" else "Noted"

    trial.agent, before = agent, len(trial.turns)
    await trial.say("show me")
    await trial.settles(*["sent"] * (before + 1))


async def _show_and_choose(trial: Trial, replies: Sequence[Reply]) -> None:
    for reply in replies:
        await _show(trial, reply)
        _expect_shown(trial.case, reply)
        for button in [each for each in reply.buttons if not each.url][-1:]:
            before = len(trial.turns)
            await trial.case.deliver(_choice(trial.case, button.label))
            await trial.settles(*["sent"] * (before + 1))
            turn = trial.turns[-1]
            expect("the turn", (turn.kind, turn.text), ("press", button.label))


def _expect_shown(case: Case, reply: Reply) -> None:
    shown = "\n".join(case.shown() if isinstance(case, can.SeesCards) else case.texts())
    texts = [reply.text, *(text for each in reply.buttons for text in (each.label, each.url))]
    for card in reply.cards:
        texts += [card.title, card.text, card.image_url, *card.fields, *card.fields.values()]
    words = [word.removeprefix("tel:") for text in texts for word in (text or "").split()]
    expect("what is missing", [word for word in words if word not in shown], [])


def _choice(case: Case, label: str) -> Any:
    """What the participant does to choose it: a press, or else the number that it has."""
    numbers = re.findall(rf"(?m)^(\d+)\. {re.escape(label)}$", "\n".join(case.texts()))
    presses = case.presses() if isinstance(case, can.SeesCards) else ()
    if found := [press for its_label, press in presses if its_label == label]:
        return found[-1]
    expect(f"whether {label!r} is a button or has a number", bool(numbers), True)
    return case.message(numbers[-1])
