"""The parts of a managed turn: what is read, what is sent, and what is kept of the reply."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bridge.history import writes
from bridge.history.codec import invalid, parse_batch
from bridge.history.handle import Handle, revision_of
from bridge.history.projection import Projected, Projector
from bridge.history.storage import Storage
from bridge.history.tree import Tree
from bridge.history.views import View, view_of_path
from bridge.store import Tx
from bridge.values.errors import ConfigError, TooLargeError
from bridge.values.frozen import replace
from bridge.values.history import (
    ContentPart,
    CountTokens,
    Message,
    MessageInput,
    Projection,
    Receipt,
    Recent,
    Summary,
    ThreadError,
    TurnResult,
    check_cap,
)

Reply = str | MessageInput | Sequence[MessageInput] | None
ModelCall = Callable[[list[Message]], Awaitable[Reply] | Reply]
Parts = str | Sequence[ContentPart | Mapping[str, Any]]
Input = Parts | MessageInput


class Pinned(NamedTuple):
    view: View
    head: str | None
    revision: str


def pin(tx: Tx, handle: Handle, projection: Projection, count: CountTokens) -> Pinned:
    history = handle.find(tx)
    head = handle.head(tx, history)
    if history is None:
        return Pinned(View(0, 0, []), None, revision_of(None))
    tree = Tree(tx, history.id)
    view = view_of_path(tree, history, head, projection, count)
    return Pinned(view, tree.last_id(head), revision_of(history))


@dataclass(frozen=True, slots=True)
class Request:
    """What a turn sends besides the history, and the settings that fit the history to it."""

    instructions: Sequence[Message]
    inputs: Sequence[Message]
    projection: Projection
    max_tokens: int | None
    count: CountTokens

    def __post_init__(self) -> None:
        if not isinstance(self.projection, Recent | Summary | None):
            raise ConfigError("history is one projection, Recent(…) or Summary(…), or None for all")
        if self.max_tokens is not None:
            check_cap("max_input_tokens", self.max_tokens)

    async def around(self, storage: Storage | None, view: View) -> Projected:
        projection = self.projection
        if isinstance(projection, Summary) and self.max_tokens:
            projection = replace(projection, tokens=min(projection.tokens, self.max_tokens))
        reserved = sum(map(self.count, [*self.instructions, *self.inputs]))
        projector = Projector(storage, [view], count=self.count, reserved=reserved)
        history, warning = await projector.project(projection)
        if self.max_tokens and (size := reserved + sum(map(self.count, history))) > self.max_tokens:
            raise TooLargeError(
                f"the request has about {size} tokens and may have {self.max_tokens}: "
                "pass history=Recent(…) or Summary(…), or tighten it"
            )
        return Projected([*self.instructions, *history, *self.inputs], warning)


def as_batch(given: object) -> Sequence[object]:
    """One message or several, as several."""
    if isinstance(given, Message | Mapping):
        return [given]
    if isinstance(given, list | tuple):
        return given
    raise invalid("messages come in a list")


def checked(batch: Sequence[object]) -> tuple[Message, ...]:
    return tuple(Message(m.id, m.role, m.content, m.metadata) for m in parse_batch(batch))


def user_message(given: Input) -> Message:
    stated: object = given
    if isinstance(given, Mapping):
        stated = {"role": "user", **given}
    elif not isinstance(given, Message):
        stated = {"role": "user", "content": given}
    [message] = checked([stated])
    if message.role != "user":
        raise invalid("a turn's input is a user message")
    return message


async def reply_of(model_call: ModelCall, sent: Projected) -> Reply:
    reply = model_call(list(sent.messages))
    return await reply if inspect.isawaitable(reply) else reply


def accepted(reply: Reply) -> tuple[Message, ...]:
    """A model's reply as messages. Empty ones are dropped: providers refuse to take them back."""
    if reply is None or isinstance(reply, str):
        reply = [{"role": "assistant", "content": reply or ""}]
    exchange = checked(as_batch(reply))
    if any(message.role not in ("assistant", "tool") for message in exchange):
        raise invalid("a model call returns only the assistant and tool messages that it adds")
    return tuple(
        each
        for each in exchange
        if (each.content.strip() if isinstance(each.content, str) else each.content)
    )


def result_of(exchange: tuple[Message, ...], sent: Projected) -> TurnResult:
    return TurnResult(
        text=next((each.text for each in reversed(exchange) if each.role == "assistant"), ""),
        messages=exchange,
        thread_commit=None,
        warnings=(sent.warning,) if sent.warning else (),
    )


def check_before_dispatch(tx: Tx, handle: Handle, revision: str, write: writes.Write) -> None:
    """The thread is as the turn read it, and the input is one that could be committed."""
    if revision_of(handle.find(tx)) != revision:
        raise ThreadError(
            "the thread changed after this turn read it; nothing was sent", "identity_conflict"
        )
    if isinstance(writes.begin(tx, write), Receipt):
        raise ThreadError(f"the input {write.ids[0]!r} is already published", "identity_conflict")
