"""Threadbridge puts an agent behind messaging channels."""

from importlib import import_module
from typing import TYPE_CHECKING

from bridge.values.cards import Button as Button
from bridge.values.cards import Card as Card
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
from bridge.values.messages import Reply as Reply
from bridge.values.messages import Sender as Sender
from bridge.values.quotes import Quote as Quote
from bridge.values.schedules import Schedule as Schedule
from bridge.values.schedules import ScheduleError as ScheduleError

if TYPE_CHECKING:
    from bridge.agents.turn import Turn as Turn
    from bridge.embedding import create_app as create_app
    from bridge.history.storage import Storage as Storage
    from bridge.history.storage import open_storage as open_storage
    from bridge.history.threads import Thread as Thread
    from bridge.history.threads import thread as thread
else:
    # These are imported on first use, so that `threadbridge --help` does not wait for SQLAlchemy.
    _HOMES = {
        "Storage": "bridge.history.storage",
        "Thread": "bridge.history.threads",
        "Turn": "bridge.agents.turn",
        "create_app": "bridge.embedding",
        "open_storage": "bridge.history.storage",
        "thread": "bridge.history.threads",
    }
    __all__ = [name for name in dir() if name[0].isupper() and name != "TYPE_CHECKING"] + [*_HOMES]

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'bridge' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
