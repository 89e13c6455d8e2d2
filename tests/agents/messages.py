"""Messages through a test's gateway, whose records are wanted however their turns end."""

import asyncio
import secrets

from bridge.values.messages import Attachment, Edit, Inbound, Sender


async def send(chat, text, *, user="user", files=(), named=None):
    """Its record's id, as soon as it is accepted."""
    route = await chat.gateway.routing.get(chat.route)
    message = _inbound(route, text, user, files, named)
    return (await chat.gateway.intake.submit(route, message)).record_id


async def edited(chat, named, text):
    """The record that the edit makes."""
    route = await chat.gateway.routing.get(chat.route)
    edit = Edit(original=named, message=_inbound(route, text))
    await chat.gateway.intake.receive(route, [edit], redelivers=False)
    got = await chat.call("GET", "transcript", params={"thread_id": chat.thread_id()})
    newest = max(int(each["message_id"]) for each in got.json["items"])
    return await chat.gateway.records.wait(newest, 60)


def _inbound(route, text, user="user", files=(), named=None):
    return Inbound(
        id=named or secrets.token_hex(16),
        target=route.channel.target(user),
        sender=Sender(user),
        text=text,
        attachments=tuple(
            Attachment(name=f.name, media_type=f.media_type, data=f.data) for f in files
        ),
    )


async def ended(chat, text, **options):
    return await chat.gateway.records.wait(await send(chat, text, **options), 60)


async def until_it_waits(chat, record_id):
    async with asyncio.timeout(60):
        while not (await chat.gateway.records.get(record_id)).retry_at:
            await asyncio.sleep(0.01)
