"""Runs every benchmark in turn: `python -m benchmarks`. The chart goes to docs/images."""

import subprocess
import sys

BENCHMARKS = [
    ["interfaces", "--chart", "docs/images/interfaces.svg"],
    ["scale"],
    ["doors"],
    ["channels"],
    ["streaming"],
    ["team"],
    ["replies"],
    ["forms"],
    ["schedules"],
    ["webchat"],
    ["agents"],
    ["remote"],
    ["history"],
    ["erasure"],
    ["space"],
    ["formatter"],
    ["mail"],
]

missed = []
for name, *arguments in BENCHMARKS:
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
        missed.append(name)
sys.exit(f"missed a target or failed: {', '.join(missed)}" if missed else 0)
