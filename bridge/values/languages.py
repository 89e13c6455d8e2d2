"""Language tags, in BCP 47's own spelling."""

import re
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

_TAG = re.compile(r"[a-z]{2,3}(?:-[a-z0-9]{1,8}){0,7}")
# Undetermined, several, none, and uncoded.
_NO_LANGUAGE = {"und", "mul", "zxx", "mis"}


@lru_cache(maxsize=256)
def language_tag(given: str | None) -> str | None:
    """Mends case and underscores, as in pt_br. What names no language gives None."""
    if not given or not _TAG.fullmatch(tag := given.strip().lower().replace("_", "-")):
        return None
    language, *rest = tag.split("-")
    if language in _NO_LANGUAGE:
        return None
    for place, subtag in enumerate(rest):
        if len(subtag) == 1:
            break  # Extensions stay in lower case.
        if subtag.isalpha() and len(subtag) in (2, 4):
            rest[place] = subtag.upper() if len(subtag) == 2 else subtag.title()
    return "-".join([language, *rest])


def _checked(given: str) -> str:
    if tag := language_tag(given):
        return tag
    raise ValueError("must be a language tag, such as pt-BR")


Language = Annotated[str, AfterValidator(_checked)]
