"""What the team's chat is told, in Markdown.

Whatever a participant or an agent may have written stands in a code span or block, where no chat
finds a mention, a link behind a label, or a style.
"""

import re
from collections.abc import Sequence

from bridge.runtime.teams import Team

NOT_AN_APPROVER = "{who}, only this team's approvers can answer."
CLOSED = "{who}, question {question} is already closed, so your answer was not used."
UNKNOWN = "{who}, there is no such open question."
WHICH = "{who}, say which question you mean, as in {example}."
NO_CHOICE = "{who}, that is not an answer that question {question} takes."
TOO_LONG = "{who}, that answer is too long."

OUTCOMES = {
    "expired": "Nobody answered, and the question has expired.",
    "cancelled": "Withdrawn before anyone answered.",
}
_MOST_QUOTED = 200


def quoted(text: str) -> str:
    """On one line, with nothing that hides or reorders what is around it."""
    shown = "".join(c for c in " ".join(text.split()) if c.isprintable()).replace("`", "'")
    return f"`{shown[:_MOST_QUOTED].strip() or '?'}{'…' * (len(shown) > _MOST_QUOTED)}`"


def block(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}" if text.strip() else ""


def numbered(choices: Sequence[str]) -> str:
    return block("\n".join(f"{n}. {' '.join(each.split())}" for n, each in enumerate(choices, 1)))


def who(name: str | None, sender_id: str) -> str:
    return f"{quoted(name)} ({quoted(sender_id)})" if name else quoted(sender_id)


def heading(question_id: str) -> str:
    return f"**Question {question_id}**"


def command(team: Team, question_id: str, answer: str) -> str:
    # A Telegram group shows a bot only commands. Other apps keep what has a slash for themselves.
    slash = "/" * (team.route.config.channel.kind == "telegram")
    return f"`{slash}answer {question_id} {answer}`"


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
