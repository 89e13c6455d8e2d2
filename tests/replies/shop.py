"""An agent that shows two mugs, and says what was pressed."""

import asyncio

from bridge import Button, Card, File, Reply

LONG = "violet-" + "x" * 20_000
MUGS = Reply(
    "We have these:",
    cards=[
        Card("Blue mug", "Holds tea", fields={"Price": 9}, buttons=[Button("Buy", "sku:blue")]),
        Card(
            "Red mug",
            image_url="https://shop.example/red.png",
            buttons=[Button("Buy", LONG), Button("More", url="https://shop.example/red")],
        ),
    ],
    suggestions=["/stop"],
)


class Shop:
    def __init__(self):
        self.turns, self.gate = [], asyncio.Event()

    async def reply(self, turn):
        self.turns.append(turn)
        match turn.text:
            case "mugs":
                return MUGS
            case "bill":
                return Reply(files=[File(data=b"9 EUR", name="bill.txt", media_type="text/plain")])
            case "slow":
                await self.gate.wait()
            case "ask":
                return await turn.ask("Which?", ["Buy", "Wait"])
            case "quiet":
                return None
        return f"{turn.kind} {turn.text} {(turn.value or '-')[:8]}"


def tokens(record):
    buttons = [*(b for card in record.cards for b in card.buttons), *record.suggestions]
    return [button.token for button in buttons if button.token]
