"""The webhooks that Twilio gave up on. Its alerts have each one's URL and whole form.

Its log of messages would not do: that lacks buttons' payloads and the marks of forwards, and also
lists what another deployment has answered.
"""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from yarl import URL

from bridge.channels.twilio.rest import Rest

_PAGE = 1000


class Alerts:
    def __init__(self, rest: Rest, webhook_url: str) -> None:
        self._rest, self._webhook = rest, _bare(webhook_url)
        host = rest.accounts.host or ""
        monitor = f"monitor{host.removeprefix('api')}" if host.endswith(".twilio.com") else host
        self._url = rest.accounts.with_host(monitor).parent.parent / "v1" / "Alerts"
        self._taken: set[str] = set()

    async def missed(self, since: float) -> AsyncIterator[tuple[bytes, float]]:
        """Each form with its time, oldest first. One that the caller has taken is left out."""
        ours = [each async for each in self._listed(since) if self._is_ours(each)]
        self._taken &= {each["sid"] for each in ours}
        # They are listed newest first, which also orders those of one second.
        ours.sort(key=lambda each: each["date_generated"], reverse=True)
        for alert in reversed(ours):
            if alert["sid"] not in self._taken:
                form = (await self._rest.get(self._url / alert["sid"])).get("request_variables")
                at = datetime.fromisoformat(alert["date_generated"]).timestamp()
                yield (form or "").encode(), at
                self._taken.add(alert["sid"])

    async def _listed(self, since: float) -> AsyncIterator[dict[str, Any]]:
        start = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%dT%H:%M:%SZ}"
        url = self._url.with_query(StartDate=start, PageSize=_PAGE)
        while True:
            page = await self._rest.get(url)
            for alert in page.get("alerts", ()):
                yield alert
            if not (following := page.get("meta", {}).get("next_page_url")):
                return
            # Only its query, so that the token goes to no other host.
            url = self._url.with_query(URL(following).query)

    def _is_ours(self, alert: dict[str, Any]) -> bool:
        return _bare(alert.get("request_url") or "") == self._webhook


def _bare(url: str) -> str:
    return url.partition("#")[0].partition("?")[0]
