import sys

from . import FOLDER, PAGES, render
from .markdown import undescribed

FOLDER.mkdir(exist_ok=True)
gaps: list[str] = []
for name in PAGES:
    page = render(name)
    (FOLDER / f"{name}.md").write_text(page, encoding="utf-8", newline="\n")
    gaps += [f"{name}.md: {line}" for line in undescribed(page)]
sys.exit("\n".join(gaps) or None)
