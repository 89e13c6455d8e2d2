"""For the values that every message makes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    """A dataclass that only the type checker keeps from changing. One that is frozen at run time
    takes three times as long to make."""
    return dataclass(slots=True, unsafe_hash=True, kw_only=kw_only)
