"""Tables whose `kind` names an entry point. Only the kinds in use are imported."""

import sys
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from pydantic import BaseModel

from bridge.values.validation import fold


def parse_kind(group: str, table: object) -> Any:
    if isinstance(table, BaseModel):
        return table
    if not isinstance(table, dict):
        raise ValueError("must be a table")
    known = _installed(group, *sys.path)
    kind = fold(table.get("kind"))
    if not isinstance(kind, str) or kind not in known.names:
        raise ValueError(f"kind must be one of {', '.join(sorted(known.names))}")
    try:
        model = known[kind].load()
    except ImportError as error:
        raise ValueError(f"the kind {kind} needs the package {error.name}") from error
    return model.model_validate({**table, "kind": kind})


@cache
def _installed(group: str, *search_path: str) -> EntryPoints:
    """A scan reads a file of every package, which is too slow to repeat for each route."""
    return entry_points(group=group)
