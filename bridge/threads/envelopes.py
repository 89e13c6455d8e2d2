"""What is stored of a message beside its text."""

from typing import Any, Self

from msgspec import Struct, json

from bridge.store import Tx, contents
from bridge.threads.records import RecordRow
from bridge.values.messages import Attachment, Sender, Target, TurnKind
from bridge.values.templates import NamedTemplate


class Envelope(Struct):
    """All that is known of a message but its text. It fixes where the reply goes.

    It is stored as a JSON object without its empty fields, so a new field is one more key. The
    keys are written out, because renaming an attribute must not change what is stored.
    """

    target: Target
    sender: Sender
    group: bool = False
    attachments: tuple[Attachment, ...] = ()
    kind: TurnKind = "message"
    value: str | None = None
    mentioned: bool = False
    forwarded: bool = False
    handle: str = ""
    template: NamedTemplate | None = None

    def encode(self) -> bytes:
        target, sender = self.target, self.sender
        stored: dict[str, object] = {"to": target.address, "from": sender.id}
        if target.details:
            stored["details"] = target.details
        if sender.name is not None:
            stored["name"] = sender.name
        if sender.language:
            stored["language"] = sender.language
        if sender.claims:
            stored["claims"] = dict(sender.claims)
        if self.group:
            stored["group"] = True
        if self.attachments:
            stored["files"] = [
                {
                    "ref": a.ref,
                    "name": a.name,
                    "type": a.media_type,
                    "size": a.size,
                    "voice": a.voice,
                }
                for a in self.attachments
            ]
        if self.kind != "message":
            stored["kind"], stored["value"] = self.kind, self.value
        if self.mentioned:
            stored["mentioned"] = True
        if self.forwarded:
            stored["forwarded"] = True
        if self.handle:
            stored["id"] = self.handle
        if self.template:
            stored["template"] = self.template.as_json()
        return json.encode(stored)

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        # Pydantic's reader would cache values, and so keep erased addresses in this process.
        named = json.decode(stored)
        if type(named) is list:
            named = _named_envelope(named)
        return cls(
            Target(named["to"], named.get("details") or {}),
            Sender(
                named["from"], named.get("name"), named.get("language"), named.get("claims") or {}
            ),
            named.get("group", False),
            tuple(map(_attachment, named["files"])) if "files" in named else (),
            named.get("kind", "message"),
            named.get("value"),
            mentioned="mentioned" in named,
            forwarded="forwarded" in named,
            handle=named.get("id", ""),
            template=NamedTemplate(**named["template"]) if "template" in named else None,
        )


def _attachment(f: dict[str, Any]) -> Attachment:
    return Attachment(
        ref=f["ref"], name=f["name"], media_type=f["type"], size=f["size"], voice=f["voice"]
    )


def _named_envelope(stored: list[Any]) -> dict[str, Any]:
    """Format 0001 stored arrays. No migration can rewrite them: contents are never resized."""
    *fields, files = stored
    named = dict(zip(("to", "details", "from", "name", "group"), fields, strict=True))
    keys = ("ref", "name", "type", "size", "voice")
    return named | {"files": [dict(zip(keys, file, strict=True)) for file in files]}


def read_envelope(tx: Tx, record: RecordRow) -> Envelope:
    return Envelope.decode(contents.get(tx, [record.envelope_ref])[record.envelope_ref])
