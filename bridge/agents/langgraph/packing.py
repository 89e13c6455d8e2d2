"""A graph's values, small enough to store at every node: the history is left out, and each other
message is kept once."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Overwrite, Send

_MARK = "bridge:packed"
Blob = tuple[str, bytes]


class Packing:
    def __init__(
        self, serde: SerializerProtocol, given: Sequence[BaseMessage], clipped: Mapping[str, str]
    ) -> None:
        """What was packed comes back with these `given` messages, and with these texts for the
        results of calls, so that a run can go on under a lighter prompt."""
        self._serde, self._given, self._clipped = serde, list(given), clipped
        self._blobs: list[Blob] = []
        self._numbers: dict[Blob, int] = {}
        self._taken = 0

    def dumps(self, value: Any) -> Blob:
        return self._serde.dumps_typed(_mapped(value, self._packed))

    def loads(self, blob: Sequence[Any]) -> Any:
        return _mapped(self._serde.loads_typed((blob[0], blob[1])), self._unpacked)

    def take_messages(self) -> list[Blob]:
        """Those that have not been stored yet."""
        new, self._taken = self._blobs[self._taken :], len(self._blobs)
        return new

    def add_messages(self, stored: Sequence[Sequence[Any]]) -> None:
        for kind, data in stored:
            self._number((kind, data))
        self._taken = len(self._blobs)

    def _number(self, blob: Blob) -> int:
        if blob not in self._numbers:
            self._numbers[blob] = len(self._blobs)
            self._blobs.append(blob)
        return self._numbers[blob]

    def _packed(self, value: Any) -> Any:
        if isinstance(value, BaseMessage):
            return {_MARK: self._number(self._serde.dumps_typed(value))}
        if type(value) is list and value[: len(self._given)] == self._given:
            return {_MARK: _mapped(value[len(self._given) :], self._packed)}
        return value

    def _unpacked(self, value: Any) -> Any:
        if type(value) is not dict or _MARK not in value:
            return value
        if isinstance(inner := value[_MARK], list):
            return [*self._given, *_mapped(inner, self._unpacked)]
        message = self._serde.loads_typed(self._blobs[inner])
        if isinstance(message, ToolMessage):
            message.content = self._clipped.get(message.tool_call_id, message.content)
        return message


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if (changed := change(value)) is not value:
        return changed
    if type(value) in (list, tuple):
        return type(value)(_mapped(each, change) for each in value)
    if type(value) is dict:
        return {key: _mapped(each, change) for key, each in value.items()}
    if isinstance(value, Overwrite):
        return Overwrite(_mapped(value.value, change))
    if isinstance(value, Send):
        value = copy(value)
        value.arg = _mapped(value.arg, change)
    return value
