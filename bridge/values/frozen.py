"""For the values that every message makes.

Ours alone are msgspec's `Struct`s, which cost a fifth of a dataclass to make. Those that users get
stay dataclasses.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

from msgspec import Struct, structs

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    """A dataclass that only the type checker keeps from changing. One that is frozen at run time
    takes three times as long to make."""
    return dataclass(slots=True, unsafe_hash=True, kw_only=kw_only)


if TYPE_CHECKING:
    from dataclasses import replace as replace
else:

    def replace(value: T, /, **changes: Any) -> T:
        """A copy of either kind with these fields changed, as Python 3.13's `copy.replace`."""
        return (structs if isinstance(value, Struct) else dataclasses).replace(value, **changes)
