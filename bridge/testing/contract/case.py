"""What a channel's author tells the contract suite, and one trial of a promise against that.

A case plays one participant. What it builds is opaque to the contract, which only hands it back
to `deliver`. Each protocol below is one more thing that a provider may do: a case that has its
method gets its checks.
"""

import asyncio
import inspect
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from bridge.agents.turn import Turn
from bridge.testing.harness import Harness, gateway
from bridge.values.messages import File, Reply

PUBLIC_URL = "https://bridge.example"
"""Never dialled: a case fetches a link under it by its path, with `chat.call`."""

_WAIT_S = 30
_LOOK_AGAIN_S = 0.02


class Case(ABC):
    """One participant, on a fake or a test instance of the provider."""

    address: str
    """The participant's address, as an operator might type it."""
    traces: Sequence[str]
    """The participant's ids, which no file may hold after a delete. Short ones match by chance."""
    idempotent = False
    """Whether the provider drops a send that it has already taken."""
    chat: Harness
    """The gateway, set before `ready`."""

    @abstractmethod
    def config(self) -> Mapping[str, Any]:
        """The route's `channel` table."""

    async def ready(self) -> None:  # noqa: B027
        """Return once a new message would reach the gateway."""

    @abstractmethod
    def message(self, text: str) -> Any:
        """A new message, as the provider would report one that was typed like this."""

    @abstractmethod
    async def deliver(self, *events: Any) -> None:
        """Bring events to the gateway in order, in one request if the provider can. One that has
        been delivered before is a redelivery."""

    @abstractmethod
    def texts(self) -> Sequence[str]:
        """Our messages as the participant now reads them, oldest first."""

    @abstractmethod
    def rate_limit(self, seconds: int) -> float:
        """Turn the next send down for now. Returns the wait that the provider asks for: `seconds`,
        or 0 if it has no way to say."""

    @abstractmethod
    def refuse(self) -> None:
        """Turn the next send down for good."""

    @abstractmethod
    def lose_answer(self) -> None:
        """Take the next send, and break the connection before answering."""


class WebhookCase(Case):
    """A case whose events are each posted to the route's webhook."""

    @abstractmethod
    def request(self, event: Any, *, forged: bool) -> tuple[bytes, Mapping[str, str]]:
        """A webhook's body and headers, signed with another secret if `forged`."""

    async def deliver(self, *events: Any) -> None:
        for event in events:
            if (status := await self._post(event, forged=False)) // 100 != 2:
                raise AssertionError(f"a signed webhook was answered {status}")

    async def forge(self, text: str) -> None:
        if (status := await self._post(self.message(text), forged=True)) != 401:
            raise AssertionError(f"a forged webhook was answered {status}, not 401")

    async def _post(self, event: Any, *, forged: bool) -> int:
        body, headers = self.request(event, forged=forged)
        path = f"/hooks/{self.chat.route}"
        return (await self.chat.call("POST", path, key="", data=body, headers=dict(headers))).status


@runtime_checkable
class Forges(Protocol):
    async def forge(self, text: str) -> None:
        """Bring a message that fails the provider's proof of origin."""


@runtime_checkable
class Echoes(Protocol):
    def echo(self, text: str) -> Any:
        """One of our own messages, coming back."""


@runtime_checkable
class Presses(Protocol):
    def press(self, label: str) -> Any:
        """A press of this button under our latest message."""


@runtime_checkable
class SeesCards(Protocol):
    def shown(self) -> Sequence[str]:
        """Every text, label and URL in our messages, wherever the provider draws it."""

    def presses(self) -> Sequence[tuple[str, Any]]:
        """The label of each reply button in our messages, oldest first, with a new press of it."""


@runtime_checkable
class PressesCards(SeesCards, Protocol):
    def foreign_press(self, label: str) -> Any:
        """A press of a button that the gateway did not send."""


@runtime_checkable
class Uploads(Protocol):
    def upload(self, file: File) -> Any:
        """A new message that has this file."""


@runtime_checkable
class Downloads(Protocol):
    async def downloads(self) -> Sequence[bytes]:
        """The files that the participant has been sent."""


@runtime_checkable
class SeesDrafts(Protocol):
    def drafts(self) -> Sequence[str]:
        """What the participant sees of a reply that is still being written."""


@runtime_checkable
class Edits(Protocol):
    def edit(self, message: Any, text: str) -> Any:
        """The participant's change to a message that has been delivered."""


@runtime_checkable
class Retracts(Protocol):
    def retract(self, message: Any) -> Any:
        """The participant's deletion of a message that has been delivered."""


@runtime_checkable
class ReportsDelivery(Protocol):
    def delivered(self) -> Any:
        """The provider's word that our latest message arrived, or was read."""


@runtime_checkable
class ReportsFailure(Protocol):
    def failed(self) -> Any:
        """The provider's word that our latest message, which it had accepted, did not arrive."""


class Trial:
    def __init__(self, case: Case, folder: Path) -> None:
        self.case, self._folder = case, folder
        self.agent: Callable[[Turn], Awaitable[str | Reply]] = _echo
        self.turns: list[Turn] = []

    @property
    def heard(self) -> list[str]:
        return [turn.text for turn in self.turns]

    @property
    def remembered(self) -> list[object]:
        """The history that the latest turn was given."""
        return [message.content for message in self.turns[-1].history]

    async def say(self, text: str) -> Any:
        await self.case.deliver(message := self.case.message(text))
        return message

    async def shows(self, *texts: str) -> None:
        await eventually("the participant's chat", lambda: list(self.case.texts()), list(texts))

    async def exchange(self, text: str) -> Any:
        """Say something, and wait for its echo after all that the chat shows now."""
        before = list(self.case.texts())
        message = await self.say(text)
        await self.shows(*before, text)
        return message

    async def records(self) -> list[dict[str, Any]]:
        return list((await self._thread_door("GET", "transcript"))["items"])

    async def deliveries(self) -> list[str | None]:
        """How far the reply of each record has got. "sent" covers the provider's "accepted"."""
        records = await self.records()
        states = [record["delivery"] and record["delivery"]["status"] for record in records]
        return ["sent" if state == "accepted" else state for state in states]

    async def settles(self, *states: str) -> None:
        await eventually("the replies' delivery", self.deliveries, list(states))

    async def delete(self) -> None:
        await self._thread_door("DELETE", "thread")

    def stored(self, texts: Iterable[str]) -> list[str]:
        """Those of `texts` that some file of the data folder holds."""
        files = [path.read_bytes() for path in self._folder.rglob("*") if path.is_file()]
        return [text for text in texts if any(text.encode() in data for data in files)]

    async def _thread_door(self, method: str, path: str) -> Any:
        await eventually("whether a turn has run", lambda: bool(self.turns), True)
        thread = {"thread_id": self.turns[0].thread_id}
        answer = await self.case.chat.call(method, path, params=thread)
        expect(f"the status of {method} {path}", answer.status, 200)
        return answer.json


Check = Callable[[Trial, Any], Awaitable[None]]


CHECKS: list[tuple[type, Check]] = []


def given(ability: type) -> Callable[[Check], Check]:
    """Registers a check, for the cases that have this ability."""

    def register(check: Check) -> Check:
        CHECKS.append((ability, check))
        return check

    return register


async def _echo(turn: Turn) -> str:
    return turn.text


async def run(check: Check, case: Case) -> None:
    """Run one check on a new gateway. Give each a new case, with a provider that is untouched."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(case, Path(folder))

        async def agent(turn: Turn) -> str | Reply:
            trial.turns.append(turn)
            return await trial.agent(turn)

        route = {"channel": dict(case.config())}
        async with gateway(agent, route=route, data_dir=folder, public_url=PUBLIC_URL) as case.chat:
            await case.ready()
            await check(trial, case)


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted!r:.500}, found {found!r:.500}")


async def eventually(what: str, look: Callable[[], object], wanted: object) -> None:
    deadline = time.monotonic() + _WAIT_S
    while True:
        found = await seen if inspect.isawaitable(seen := look()) else seen
        if found == wanted or time.monotonic() > deadline:
            return expect(what, found, wanted)
        await asyncio.sleep(_LOOK_AGAIN_S)
