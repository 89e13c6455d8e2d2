"""An agent's declared state, and the JSON that it is stored as."""

from collections.abc import Collection, Iterator, MutableMapping
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from bridge.values.errors import AgentError, BridgeError
from bridge.values.limits import MAX_BODY_BYTES


class UndeclaredStateError(BridgeError, KeyError):
    code = "undeclared_state"
    __str__ = Exception.__str__


class State(MutableMapping[str, Any]):
    """The agent's declared keys. Values are JSON, and are committed with the turn."""

    def __init__(self, declared: Collection[str], values: dict[str, Any]) -> None:
        self.declared, self._values = declared, values

    def __getitem__(self, key: str) -> Any:
        return self._values[self._check(key)]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[self._check(key)] = value

    def __delitem__(self, key: str) -> None:
        del self._values[self._check(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, key: object) -> bool:
        return self._check(str(key)) in self._values

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(self._check(key), default)

    def encoded(self) -> dict[str, bytes]:
        """To find changes by comparing, so that a list or dict changed in place counts too."""
        values = {key: json_of(self[key], f"the state key {key}") for key in self}
        for key, value in values.items():
            if len(value) > MAX_BODY_BYTES:
                raise AgentError(f"the state key {key} is larger than {MAX_BODY_BYTES // 2**20} MB")
        return values

    def _check(self, key: str) -> str:
        if key not in self.declared:
            # The key is not quoted: an agent may have made it from the participant's text.
            declared = ", ".join(self.declared) or "none"
            raise UndeclaredStateError(f"a state key is not declared; the agent has: {declared}")
        return key


def json_of(value: object, name: str) -> bytes:
    """Refuses what could be written but never read back, such as a number of 5,000 digits."""
    try:
        # With room to spare, since a step or a door's answer holds it a few levels down.
        from_json(b"[[[[[[[[%b]]]]]]]]" % (encoded := to_json(value)), cache_strings=False)
    except (PydanticSerializationError, ValueError):
        raise AgentError(f"{name} is not JSON, or is nested too deeply") from None
    return encoded


def stored_json(encoded: bytes) -> Any:
    """Version 0.1.0 stored what `json_of` refuses. Such a value is read as its text."""
    try:
        return from_json(encoded)
    except ValueError:
        return encoded.decode()
