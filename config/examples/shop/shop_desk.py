"""A support desk that needs no model: a button's value and a typed request read the same."""

import re
from typing import Literal

import back_office
from pydantic import BaseModel, Field

import bridge
from bridge import Button, Card, Reply

MENU = Reply("How can I help?", suggestions=["Show teas", "Track an order", "Talk to a person"])


class Return(BaseModel):
    reason: Literal["Damaged", "Wrong tea", "Changed my mind"]
    tins: int = Field(title="How many tins?", ge=1, le=20)
    remarks: str | None = Field(None, max_length=500)


async def reply(turn: bridge.Turn) -> str | Reply:
    request = turn.value or turn.text
    words = set(re.findall(r"\w+", request.lower()))
    if {"person", "human"} & words:
        turn.handoff()
        return "I will fetch a colleague."
    for word, action in {"refund": refund, "return": take_back, "order": track}.items():
        if word in words:
            return await about_an_order(turn, request, action)
    if teas := [name for name in back_office.TEAS if {name, "tea", "teas"} & words]:
        return Reply("Here is what we have:", cards=[tea_card(name) for name in teas])
    return MENU


def tea_card(name: str) -> Card:
    tea = back_office.TEAS[name]
    buy = Button("Buy", url=f"https://shop.example/{name}")
    return Card(
        tea["name"], text=tea["about"], fields={"Price": f"{tea['euros']} EUR"}, buttons=[buy]
    )


async def about_an_order(turn: bridge.Turn, request: str, action) -> str | Reply:
    number = number_in(request) or number_in(await turn.ask("What is the order's number?"))
    # An answer or a crash runs the turn again from the top. Neither line below is then repeated.
    await turn.say("One moment, I am looking it up.")
    order = await turn.once("find order", back_office.find_order, number)
    return await action(turn, number, order) if order else "I cannot find that order."


def number_in(text: str) -> str:
    return next(iter(re.findall(r"\d+", text)), "")


async def track(turn: bridge.Turn, number: str, order: dict) -> Reply:
    buttons = [Button(label, value=f"{label} {number}") for label in ("Refund", "Return")]
    fields = {"Status": order["status"], "Total": f"{order['euros']} EUR"}
    return Reply(cards=[Card(f"Order {number}", fields=fields, buttons=buttons)])


async def refund(turn: bridge.Turn, number: str, order: dict) -> str:
    amount = f"{order['euros']} EUR"
    if await turn.ask(f"Refund {amount} for order {number}?", ["yes", "no"], to="operator") == "no":
        return "I am sorry, we cannot refund this order."
    # Keyed by the order and not by the turn, since the button can be pressed again.
    receipt = await turn.once("pay", back_office.enter, f"refund {number}", amount)
    return f"Order {number} is refunded: {amount}, receipt {receipt}."


async def take_back(turn: bridge.Turn, number: str, order: dict) -> str:
    if order["status"] != "delivered":
        return "That order has not reached you yet."
    form = await turn.ask(f"What would you like to return from order {number}?", form=Return)
    entry = f"return from {number}: {form.model_dump_json()}"
    # An order may have several returns, so this key is the step's own.
    label = await turn.once("book return", lambda: back_office.enter(turn.idempotency_key, entry))
    return f"Please write **return {label}** on the parcel."
