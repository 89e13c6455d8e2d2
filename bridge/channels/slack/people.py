"""Members' names and languages, which Slack's events leave out."""

import asyncio
import re
import time
from collections.abc import Iterable
from itertools import islice
from weakref import WeakValueDictionary

import structlog
from cachetools import TTLCache

from bridge.channels.base import ChannelError
from bridge.channels.slack.web import WebApi
from bridge.values.languages import language_tag
from bridge.values.messages import Sender

log = structlog.get_logger()

_REMEMBERED, _REMEMBERED_S = 10_000, 3600
_ASK_S, _REST_S = 2, 60
_MOST_IN_A_TEXT = 30
# As the reader writes a mention. A word in capitals has no digit, and is shorter than an id.
_MENTION = re.compile(r"(?<!\w)@([UW](?=[A-Z]*\d)[A-Z0-9]+|[UW][A-Z]{8,10})\b", re.ASCII)


class People:
    def __init__(self, api: WebApi) -> None:
        self._api = api
        self._known = TTLCache[str, Sender](_REMEMBERED, _REMEMBERED_S)
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._rests_until = 0.0

    def sender(self, user: str, name: str | None = None) -> Sender:
        """With what is known of them now. It calls nothing."""
        known = self._known.get(user)
        return known if known and known.name else Sender(user, name)

    def knows(self, user: str) -> bool:
        """Or would not ask just now."""
        return user in self._known or time.monotonic() < self._rests_until

    def named(self, text: str) -> str:
        """With the name of each member who is mentioned, and is known."""
        return _MENTION.sub(lambda found: f"@{self.sender(found[1]).name or found[1]}", text)

    async def learn(self, users: Iterable[str], *texts: str) -> None:
        """Ask for those of these members, and of those whom the texts mention, who are unknown."""
        mentioned = (found[1] for text in texts for found in _MENTION.finditer(text))
        wanted = {*filter(None, users), *islice(mentioned, _MOST_IN_A_TEXT)}
        if unknown := [user for user in wanted if not self.knows(user)]:
            await asyncio.gather(*map(self._ask, unknown))

    async def _ask(self, user: str) -> None:
        async with self._asking.setdefault(user, asyncio.Lock()):
            if self.knows(user):
                return
            try:
                async with asyncio.timeout(_ASK_S):
                    answer = await self._api.ask("users.info", user=user, include_locale="true")
            except (ChannelError, TimeoutError) as error:
                if not re.search(r"user_not_(found|visible)", str(error)):
                    # A missing scope or an outage must not slow every turn.
                    self._rests_until = time.monotonic() + _REST_S
                    log.warning("slack.names_unavailable", error=str(error) or "no answer")
                    return
                answer = {}
            member = answer.get("user", {})
            profile = member.get("profile", {})
            name = profile.get("display_name") or profile.get("real_name") or member.get("name")
            self._known[user] = Sender(user, name, language_tag(member.get("locale")))
