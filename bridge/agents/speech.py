"""A model's words on their way to the participant, without its reasoning."""

from collections.abc import Callable

_OPEN, _CLOSE = "<think>", "</think>"


def without_reasoning(text: str) -> str:
    """Some servers leave a model's reasoning in its text, some with no opening tag."""
    start = 0
    while (end := text.find(_CLOSE, start)) >= 0:
        start = end + len(_CLOSE)
        # In code, the tag is being talked about.
        if text.lstrip().startswith(_OPEN) or text.count("`", 0, end) % 2 == 0:
            return text[start:].lstrip()
    return "" if text.lstrip().startswith(_OPEN) else text


class Habits:
    """What an agent has seen of its model."""

    reasons_untagged = False
    """Whether its last response opened with reasoning that no tag announced."""


class Speech:
    """Streams one run's responses, with a blank line between them."""

    __slots__ = ("_gap", "_habits", "_held", "_pieces", "_show", "_spoke")

    def __init__(
        self, show: Callable[[str], None] | None = None, habits: Habits | None = None
    ) -> None:
        self._show, self._habits, self._spoke = show, habits or Habits(), False
        self.begin()

    def begin(self) -> None:
        """A response starts."""
        self._gap = "\n\n" if self._spoke else ""
        self._pieces: list[str] = []
        self._held = True

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        if self._show is None:
            return
        if self._held:
            # Joined only near its start or at a tag, so that long reasoning costs no more.
            near_start = len(self._pieces) <= len(_OPEN) + 8
            if not (near_start or _CLOSE in "".join(self._pieces[-len(_CLOSE) - 8 :])):
                return
            piece = without_reasoning(text := "".join(self._pieces))
            unsure = _OPEN.startswith(text.lstrip()) or self._habits.reasons_untagged
            if not piece.strip() or (unsure and piece is text):
                return
            self._held, self._spoke, piece = False, True, self._gap + piece
        self._show(piece)

    def end(self) -> str:
        """The response's text."""
        said = without_reasoning(text := "".join(self._pieces))
        if said:
            self._habits.reasons_untagged = said is not text and _OPEN not in text
        return said
