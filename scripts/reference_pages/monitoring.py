"""The page of metrics, faults and log events."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

from bridge.admin.health import Kind

from .markdown import code, codes, described, table

WORDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def metrics() -> Iterator[str]:
    yield "[Monitoring](../monitoring.md) shows how to collect these."
    yield "## Metrics"
    yield "`process` is a random name that a process takes when it starts."
    yield table(("Metric", "Type", "Labels", "Meaning"), _metrics())
    yield "## Faults"
    yield (
        "A fault is something that is wrong now. Each has a `kind`, a `detail`, a `mend` that "
        "says what to do, and usually a `route`."
    )
    rows = ((code(kind), described(WORDS["faults"].get(kind))) for kind in get_args(Kind))
    yield table(("Kind", "When"), rows)
    yield "## Log events"
    yield "Those that call for a look."
    yield table(("Event", "Meaning"), ((code(k), v) for k, v in WORDS["events"].items()))


def _metrics() -> Iterator[tuple[str, ...]]:
    declared = resolve_name("bridge.routes.monitoring")
    for kind, ending, shared, group in (
        ("gauge", "", [], declared.GAUGES),
        ("counter", "_total", ["process"], declared.COUNTERS),
        ("histogram", "", ["process"], declared.HISTOGRAMS),
    ):
        for name, (text, *labels) in group.items():
            yield (
                code(f"threadbridge_{name}{ending}"),
                kind,
                codes(shared + labels),
                described(text),
            )
