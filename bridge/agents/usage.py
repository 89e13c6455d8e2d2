"""The tokens that a run has used."""

import re
from contextvars import ContextVar

from bridge.values.errors import AgentError

_MODEL_NAME = re.compile(r"[\w.:/@-]{0,100}", re.ASCII)
_MOST_TOKENS = 10**9


class Usage(dict[str, tuple[int, int]]):
    """Input and output tokens, by model."""

    def add(self, input_tokens: int, output_tokens: int, model: str | None) -> None:
        if not all(
            type(n) is int and 0 <= n <= _MOST_TOKENS for n in (input_tokens, output_tokens)
        ):
            raise AgentError("usage is whole numbers of tokens, from 0 to a billion")
        # It becomes a metric's label.
        name = (model or "") if _MODEL_NAME.fullmatch(model or "") else "other"
        before = self.get(name, (0, 0))
        self[name] = before[0] + input_tokens, before[1] + output_tokens

    @property
    def total(self) -> tuple[int, int]:
        return sum(n for n, _ in self.values()), sum(n for _, n in self.values())


RUNNING: ContextVar[Usage] = ContextVar("usage")
"""That of the run under way. A summary is written for a run before its turn exists."""


def report_usage(input_tokens: int, output_tokens: int, model: str | None) -> None:
    RUNNING.get(Usage()).add(input_tokens, output_tokens, model)
