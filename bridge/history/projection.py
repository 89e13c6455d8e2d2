"""From views to the messages that a model is sent."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from bridge.history import assets, summaries
from bridge.history.exchanges import (
    estimate_tokens,
    opens_exchange,
    recent_start,
    split_leading,
    tail_caps,
)
from bridge.history.storage import Storage
from bridge.history.summaries import End, Stored
from bridge.history.views import View
from bridge.values.errors import ConfigError
from bridge.values.history import (
    CountTokens,
    Message,
    Projection,
    ProjectionWarning,
    Recent,
    Summarise,
    Summary,
    SummaryError,
)

OfferFiles = Callable[[Sequence[int], Sequence[Message]], Awaitable[Sequence[Message]]]
"""Stands in for reading the files of messages that come from these histories."""

SUMMARY_ID = "summary"
_NEAR_BUDGET = 0.8
_REFRESH_MESSAGES, _REFRESH_SHARE = 4, 0.25


class Projected(NamedTuple):
    messages: Sequence[Message]
    warning: ProjectionWarning | None = None


@dataclass(frozen=True, slots=True)
class Projector:
    """Projects the last of `views`, with the others ahead of it. `reserved` is the tokens that the
    rest of the request takes from a summary's budget. A caller's own transcript has no storage."""

    storage: Storage | None
    views: Sequence[View]
    summarise: Summarise | None = None
    count: CountTokens = estimate_tokens
    reserved: int = 0
    offer_files: OfferFiles | None = None

    async def project(self, projection: Projection) -> Projected:
        leading, body = self._joined()
        warning = None
        if isinstance(projection, Summary):
            body, warning = await self._summarised(projection, leading, body)
        elif isinstance(projection, Recent):
            start, warning = recent_start(body, projection, self.count)
            body, warning = body[start:], warning or self.views[-1].warning
        return Projected(await self._with_files([*leading, *body]), warning)

    def _joined(self) -> tuple[list[Message], Sequence[Message]]:
        leading: list[Message] = []
        body: list[Message] = []
        for view in self.views:
            own_leading, own_body = split_leading(view.messages)
            leading += own_leading
            # What came before a cut cannot be sent without leaving a gap.
            body = [*body, *own_body] if view.whole else list(own_body)
        return leading, body

    def _ends(self, count: int) -> list[End]:
        """Those of the last `count` messages of the joined body."""
        bodies = [split_leading(view.messages)[1] for view in self.views]
        return [(number, each.id) for number, body in enumerate(bodies) for each in body][-count:]

    async def _with_files(self, messages: Sequence[Message]) -> Sequence[Message]:
        keys = [key for message in messages for key in assets.stored_keys(message.content)]
        if not keys or self.storage is None:
            return messages
        if self.offer_files:
            return await self.offer_files([view.history_id for view in self.views], messages)
        found: dict[str, bytes] = {}
        for view in self.views:
            found |= await assets.load(self.storage, view.history_id, keys)
        return [each._replace(content=assets.filled(each.content, found)) for each in messages]

    def _tokens(self, messages: Sequence[Message]) -> int:
        return sum(map(self.count, messages))

    async def _summarised(
        self, settings: Summary, leading: Sequence[Message], body: Sequence[Message]
    ) -> Projected:
        summarise = settings.summarise or self.summarise
        if summarise is None and settings.on_miss == "summarise":
            raise ConfigError("the summary projection needs a summariser")
        fixed = self.reserved + self._tokens(leading)
        if fixed + self._tokens(body) <= settings.tokens:
            return Projected(body)
        start, warning = recent_start(body, tail_caps(settings), self.count)
        older, tail = body[:start], body[start:]
        if not older:
            return Projected(tail, warning)
        ends = self._ends(len(body))
        stored = await self._longest(settings, ends[start:])
        usable = False
        # One that ends before the views begin leaves more than the budget to be sent exactly.
        if stored and stored.end in ends:
            covered = ends.index(stored.end) + 1
            reused = [_as_message(stored.text), *body[covered:]]
            used, growth = fixed + self._tokens(reused), start - covered
            usable = used <= settings.tokens or not growth
            outgrown = growth >= max(_REFRESH_MESSAGES, stored.covers * _REFRESH_SHARE)
            if usable and not (summarise and outgrown and used >= settings.tokens * _NEAR_BUDGET):
                return Projected(reused, warning)
        if summarise and (usable or settings.on_miss == "summarise"):
            prepare = partial(self._prepare, settings, summarise, older, ends)
            text = await self._shared(settings, ends[start - 1], prepare)
            return Projected([_as_message(text), *tail], warning)
        if settings.on_miss == "tail":
            return Projected(tail, warning)
        raise SummaryError("the history does not fit its budget, and no stored summary makes it")

    async def _longest(self, settings: Summary, tail: Sequence[End]) -> Stored | None:
        if self.storage is None:
            return None
        store = self.storage.store
        stored = await store.query(summaries.longest, self.views, settings, tail)
        if stored and stored.unconfirmed_ref:
            await store.transact(summaries.confirm, self.views, stored)
        return stored

    async def _shared(
        self, settings: Summary, end: End, prepare: Callable[[], Awaitable[str]]
    ) -> str:
        preparing = self.storage.summaries_in_preparation if self.storage else {}
        # By revision, so that no turn gets a summary that was begun before a redaction.
        sources = tuple((view.history_id, view.revision) for view in self.views)
        key = (sources, end, settings.strategy, settings.model)
        # The first caller does the work. If it is cancelled, the next one takes over.
        while shared := preparing.get(key):
            await asyncio.wait([shared])
            if not shared.cancelled():
                if isinstance(outcome := shared.result(), Exception):
                    raise outcome
                return outcome
        shared = preparing[key] = asyncio.get_running_loop().create_future()
        try:
            text = await prepare()
            shared.set_result(text)
            return text
        except Exception as error:
            shared.set_result(error)
            raise
        finally:
            shared.cancel()
            del preparing[key]

    async def _prepare(
        self,
        settings: Summary,
        summarise: Summarise,
        older: Sequence[Message],
        ends: Sequence[End],
    ) -> str:
        end = ends[len(older) - 1]
        stored = await self._longest(settings, ends[len(older) :])
        text, covers, after = stored[:3] if stored else ("", 0, None)
        if after == end:
            return text
        store = self.storage.store if self.storage else None
        if store:
            # They may reach further back than the views do.
            older = await store.query(summaries.messages_between, self.views, after, end)
        for portion in self._portions(older, settings.tokens):
            so_far = [_as_message(text)] if text else []
            text = await _call(summarise, [*so_far, *await self._with_files(portion)])
        if store:
            made = Stored(text, covers + len(older), end)
            await store.transact(summaries.save, self.views, settings, made)
        return text

    def _portions(self, messages: Sequence[Message], budget: int) -> Iterator[Sequence[Message]]:
        """Runs of whole exchanges that each fit the budget, so that the summariser's model can
        take them however long the history has grown."""
        start = boundary = used = 0
        for index, message in enumerate(messages):
            if index and opens_exchange(messages, index):
                boundary = index
            used += self.count(message)
            if used > budget and boundary > start:
                yield messages[start:boundary]
                start, used = boundary, self._tokens(messages[boundary : index + 1])
        yield messages[start:]


def _as_message(summary: str) -> Message:
    return Message(SUMMARY_ID, "assistant", summary, {"summary": True})


async def _call(summarise: Summarise, messages: Sequence[Message]) -> str:
    try:
        text = await summarise(messages)
    except Exception as error:
        raise SummaryError(f"the summariser raised {type(error).__name__}") from error
    if not isinstance(text, str) or not text.strip():
        raise SummaryError("the summariser returned no text")
    return text
