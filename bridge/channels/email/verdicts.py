"""What our provider found about a mail's sender: its Authentication-Results (RFC 8601)."""

import re
from collections.abc import Iterator

from bridge.channels.email import addresses
from bridge.channels.email.headers import Headers

MICROSOFT = "mx.microsoft.com"
"""Its verdicts mostly have no server's name in front."""

_PIECE = re.compile(r'\\.|[()";]|[^\\()";]+')
_RESULT = re.compile(r"\s*(dmarc|dkim|spf)(?:/\d+)?\s*=\s*(\w+)")
_VOUCHES_FOR = {
    "dmarc": ("header.from",),
    "dkim": ("header.d", "header.i"),
    "spf": ("smtp.mailfrom",),
}

Verdict = tuple[str, str, str]
"""A method, its result and the domain that it is about."""


def is_authentic(headers: Headers, sender: str, authserv_id: str) -> bool:
    """Whether our own provider found that the mail comes from the sender's domain."""
    return _vouch_for(verdicts(headers, authserv_id), sender)


def is_from_colleague(headers: Headers, sender: str, own: str, authserv_id: str) -> bool:
    """Exchange checks no domain on mail within a tenant, and marks it as internal instead."""
    marks = [each.lower() for each in headers.all("x-ms-exchange-organization-authas")]
    return (
        authserv_id == MICROSOFT
        and marks == ["internal"]
        and sender.rpartition("@")[2] == own.rpartition("@")[2]
        and not _has_failed(verdicts(headers, authserv_id))
    )


def group_vouches(headers: Headers, group: str, sender: str, authserv_id: str) -> bool:
    """A Google group signs what it passes on as its own, and notes the verdict that it was given.
    Anyone can write such a note, so it counts only on mail that is shown to be the group's."""
    local, _, domain = group.rpartition("@")
    bounces = rf"<{re.escape(local)}\+bnc\w+@{re.escape(domain)}>"
    notes = headers.all("x-original-authentication-results")
    return bool(
        re.fullmatch(bounces, headers.first("return-path").lower())
        and ("spf", "pass", domain) in verdicts(headers, authserv_id)
        and notes
        and all(_vouch_for(list(_results(_clauses(note.lower()))), sender) for note in notes)
    )


def verdicts(headers: Headers, authserv_id: str) -> list[Verdict]:
    """A sender can add verdicts too, but only below the provider's, so the first ones count."""
    for header in headers.all("authentication-results"):
        clauses = _clauses(header.lower())
        unnamed = authserv_id == MICROSOFT and _RESULT.match(clauses[0])
        if not unnamed and not _is_within(next(iter(clauses[0].split()), ""), authserv_id.lower()):
            break
        if found := list(_results(clauses)):
            return found
    return []


def _vouch_for(found: list[Verdict], sender: str) -> bool:
    domain = sender.rpartition("@")[2]
    # A domain with no DMARC record can still sign its mail, or list its servers.
    passed = any(result == "pass" and _is_within(domain, about) for _, result, about in found)
    return passed and not _has_failed(found)


def _has_failed(found: list[Verdict]) -> bool:
    return any((method, result) == ("dmarc", "fail") for method, result, _ in found)


def _results(clauses: list[str]) -> Iterator[Verdict]:
    for clause in clauses:
        if found := _RESULT.match(clause):
            facts = dict(word.partition("=")[::2] for word in reversed(clause.split()))
            about = next((facts[key] for key in _VOUCHES_FOR[found[1]] if key in facts), "")
            yield found[1], found[2], addresses.domain(about.rpartition("@")[2])


def _clauses(header: str) -> list[str]:
    """Comments and quoted strings repeat what the sender wrote, so they can hold no syntax."""
    clauses: list[list[str]] = [[]]
    depth, quoted = 0, False
    for piece in _PIECE.findall(header):
        if piece == '"' and not depth:
            quoted = not quoted
        elif quoted:
            clauses[-1].append(re.sub(r"[\s=]", "_", piece))
        elif piece in "()":
            depth = depth + 1 if piece == "(" else max(depth - 1, 0)
            clauses[-1].append(" ")
        elif piece == ";" and not depth:
            clauses.append([])
        elif not depth:
            clauses[-1].append(piece)
    return ["".join(clause) for clause in clauses]


def _is_within(name: str, domain: str) -> bool:
    return bool(domain) and (name == domain or name.endswith(f".{domain}"))
