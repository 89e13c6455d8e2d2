import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bridge

DOCS = Path(__file__).parents[2] / "docs"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
def test_the_opening_example_is_a_whole_program(tmp_path):
    command = [sys.executable, "-W", "error", "-c", examples("history.md")[0]]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "user Hello\n"


@pytest.mark.parametrize("page", ["history.md", "erasing.md"])
async def test_the_examples_run_in_order(storage, page):
    fragments = [each for each in examples(page) if "asyncio.run" not in each]
    assert fragments
    names = {"bridge": bridge, "storage": storage}
    for fragment in fragments:
        code = compile(fragment, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, names)):
            await running
