"""What the doors say about people."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from bridge.senders.views import OptOut, Pairing
from bridge.threads.views import Record


class Address(BaseModel):
    route: str
    address: str


class Person(BaseModel):
    person_id: str
    thread_id: str
    addresses: list[Address]
    routes: list[str]
    earlier_threads: list[str]
    """Those that the agent reads ahead of the person's own."""
    absorbed_ids: list[str]
    created_at: datetime


class FoundThread(BaseModel):
    thread_id: str
    routes: list[str]
    active_at: datetime | None


class Candidate(BaseModel):
    """One of those whom an address can mean."""

    id: str
    """Give it as `candidate`, with the same address, to choose them."""
    addresses: list[Address]
    """Those of theirs that it matches."""
    person_ids: list[str]
    threads: list[FoundThread]
    group_messages: int
    states: int
    pairings: int


class Found(BaseModel):
    threads: list[FoundThread]
    people: list[Person]
    group_messages: int
    states: int
    """Keys of person state."""
    pairings: int
    """Requests to be let in, approvals and refusals."""
    candidates: list[Candidate] = []
    """Whose all this is, if an export or an erasure would have to be told whom it is for."""
    unread_routes: list[str] = []
    """Routes that need a country code to read the number."""


class ExportedMessage(BaseModel):
    id: str
    role: str
    content: str | list[dict[str, Any]]
    """Text, or parts. A file's bytes are in its part's `base64`."""
    metadata: Any = None
    timestamp: datetime


class ExportedFile(BaseModel):
    message_id: str
    name: str
    media_type: str
    base64: str


class ExportedStep(BaseModel):
    message_id: str
    step: dict[str, Any]


class ExportedThread(BaseModel):
    thread_id: str
    records: list[Record] = []
    history: list[ExportedMessage] = []
    """Every message that still has content, on any branch, oldest first."""
    summaries: list[str] = []
    state: dict[str, Any] = {}
    waiting_files: list[ExportedFile] = []
    """Those of messages whose turn has not ended, which the history does not have yet."""
    steps: list[ExportedStep] = []
    """The stored calls and results of turns that are open, or have failed and may run again."""


class ExportedState(BaseModel):
    route: str
    key: str
    value: Any


class Export(BaseModel):
    exported_at: datetime
    people: list[Person]
    threads: list[ExportedThread]
    shared_threads: list[ExportedThread]
    """Their own messages in groups, and in the threads of people that they have left."""
    person_state: list[ExportedState]
    pairings: list[Pairing]
    opt_outs: list[OptOut]
