"""The agents that deployments under load run."""

import asyncio

from pydantic import BaseModel

from bridge import File, Reply


async def reply(turn):
    return turn.text if all(message.content for message in turn.history) else ""


async def weigh(turn):
    """The bytes of this message's files, or when asked for "all", of the history's."""
    if turn.text != "all":
        return str(sum(len(file.data) for file in turn.files))
    parts = [
        part for each in turn.history if type(each.content) is not str for part in each.content
    ]
    return str(sum([len(await part.read()) for part in parts if part.type == "media"]))


async def approve(turn):
    return await turn.ask("Refund 40?", ["yes", "no"], to="operator")


class Booking(BaseModel):
    guests: int


async def desk(turn):
    """Gives what the message names, for a door to act on."""
    if turn.text == "form":
        await turn.ask("For how many?", form=Booking)
    elif turn.text == "wait":
        await asyncio.sleep(600)
    elif turn.text == "offer":
        return Reply("Here it is.", files=[File(data=bytes(10_000))], suggestions=["Thanks"])
    return "Done."
