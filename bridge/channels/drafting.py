"""Drafts for providers where a draft is a real message, edited as the reply grows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from bridge.channels import formatting
from bridge.channels.base import ChannelError, Outgoing, Refused
from bridge.values.messages import Part, Target


class EditedDrafts(ABC):
    """Gives a channel `send`, drafts, `post` and `rewrite`. A handle is the message's id."""

    dialect: formatting.Dialect
    text_limit: int
    no_buttons: ClassVar[dict[str, object]] = {}
    """What an edit has to say, where it would otherwise leave a message's buttons."""

    async def send(self, outgoing: Outgoing) -> str | None:
        target, draft = outgoing.target, outgoing.draft
        if draft and outgoing.part.file is None:
            # Someone may have deleted the draft, or it may be too old to edit.
            with suppress(Refused):
                await self._edit(target, outgoing.part, draft)
                return self._named(target, draft)
        message = await self._post(target, outgoing.part, outgoing.key)
        if draft:
            with suppress(ChannelError):
                await self.drop_draft(target, draft)
        return self._named(target, message)

    async def post(self, outgoing: Outgoing) -> str:
        return await self._post(outgoing.target, outgoing.part, outgoing.key)

    async def rewrite(self, target: Target, part: Part, message: str) -> None:
        await self._edit(
            target, Part(part.text, {**self.no_buttons, **(part.extra or {})}), message
        )

    async def show_draft(self, target: Target, text: str, draft: str | None) -> str | None:
        # The reply's first part will take the draft's place, so the draft shows no more than it.
        enough = 2 * self.text_limit
        if draft and (len(text) > enough or not self._may_edit(target)):
            return draft
        parts = self._drafted(text[:enough])
        if parts and draft:
            await self._edit(target, parts[0], draft)
        elif parts:
            return await self._post(target, parts[0], None)
        return draft

    @abstractmethod
    async def drop_draft(self, target: Target, draft: str) -> None: ...

    @abstractmethod
    async def _post(self, target: Target, part: Part, key: str | None) -> str:
        """Post a new message, and return its id. A draft has no idempotency key."""

    @abstractmethod
    async def _edit(self, target: Target, part: Part, message: str) -> None: ...

    def _drafted(self, text: str) -> Sequence[Part]:
        """The first of these is shown."""
        return formatting.render(text, self.dialect, self.text_limit)

    def _named(self, target: Target, message: str) -> str | None:
        """What `send` returns for the message with this id."""
        return None

    def _may_edit(self, target: Target) -> bool:
        """False skips one edit of a draft, to leave the provider's allowance for replies."""
        return True
