"""Long texts that a provider's app sends as several messages, with nothing to tie them."""

from cachetools import LRUCache

MAY_BE_CUT_CHARS = 2000
"""The apps cut at a line or a word, anywhere past half of their limit of about 4,000."""

_WITHIN_S = 2


class Calls:
    """In a group, only the first piece names the bot. The next is for us too."""

    def __init__(self) -> None:
        self._cut_at = LRUCache[tuple[str, str], float](1000)

    def reach(self, address: str, sender: str, at: float, *, named: bool, cut: bool) -> bool:
        """Whether a group's message is for us. `at` is the provider's time for it."""
        key = address, sender
        called = named or (key in self._cut_at and 0 <= at - self._cut_at[key] <= _WITHIN_S)
        if called and cut:
            self._cut_at[key] = at
        return called
