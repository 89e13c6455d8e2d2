"""Threadbridge puts an agent behind messaging channels."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge.agents.turn import Turn as Turn
    from bridge.history.storage import Storage as Storage
    from bridge.history.storage import open_storage as open_storage
    from bridge.history.threads import Thread as Thread
    from bridge.history.threads import thread as thread
    from bridge.values.errors import BridgeError as BridgeError
    from bridge.values.errors import PromptRefused as PromptRefused
    from bridge.values.errors import Retry as Retry
    from bridge.values.history import ROOT as ROOT
    from bridge.values.history import Entry as Entry
    from bridge.values.history import MediaPart as MediaPart
    from bridge.values.history import Message as Message
    from bridge.values.history import ModelView as ModelView
    from bridge.values.history import Outline as Outline
    from bridge.values.history import Owner as Owner
    from bridge.values.history import ReasoningPart as ReasoningPart
    from bridge.values.history import Receipt as Receipt
    from bridge.values.history import Recent as Recent
    from bridge.values.history import Snapshot as Snapshot
    from bridge.values.history import Summary as Summary
    from bridge.values.history import SummaryError as SummaryError
    from bridge.values.history import TextPart as TextPart
    from bridge.values.history import ThreadCommitError as ThreadCommitError
    from bridge.values.history import ThreadError as ThreadError
    from bridge.values.history import ThreadInUseError as ThreadInUseError
    from bridge.values.history import ToolCallPart as ToolCallPart
    from bridge.values.history import ToolResultPart as ToolResultPart
    from bridge.values.history import TurnResult as TurnResult
    from bridge.values.history import Variant as Variant
    from bridge.values.messages import File as File
    from bridge.values.messages import Sender as Sender

# Each name is imported on first use, so that `threadbridge --help` does not wait for SQLAlchemy.
_HOMES = {
    "BridgeError": "bridge.values.errors",
    "Entry": "bridge.values.history",
    "File": "bridge.values.messages",
    "MediaPart": "bridge.values.history",
    "Message": "bridge.values.history",
    "ModelView": "bridge.values.history",
    "Outline": "bridge.values.history",
    "Owner": "bridge.values.history",
    "PromptRefused": "bridge.values.errors",
    "ROOT": "bridge.values.history",
    "ReasoningPart": "bridge.values.history",
    "Receipt": "bridge.values.history",
    "Recent": "bridge.values.history",
    "Retry": "bridge.values.errors",
    "Sender": "bridge.values.messages",
    "Snapshot": "bridge.values.history",
    "Storage": "bridge.history.storage",
    "Summary": "bridge.values.history",
    "SummaryError": "bridge.values.history",
    "TextPart": "bridge.values.history",
    "Thread": "bridge.history.threads",
    "ThreadCommitError": "bridge.values.history",
    "ThreadError": "bridge.values.history",
    "ThreadInUseError": "bridge.values.history",
    "ToolCallPart": "bridge.values.history",
    "ToolResultPart": "bridge.values.history",
    "Turn": "bridge.agents.turn",
    "TurnResult": "bridge.values.history",
    "Variant": "bridge.values.history",
    "open_storage": "bridge.history.storage",
    "thread": "bridge.history.threads",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'bridge' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
