"""What the audit log calls each action."""

from enum import StrEnum


class AuditAction(StrEnum):
    """The values are a stored format: they are in audit logs, backups and files of receipts, and
    are their doors' operation ids. Add to them, and never change one."""

    SEND_AS_OPERATOR = "send_as_operator"
    SEND_EVENT = "send_event"
    CANCEL_SCHEDULE = "cancel_schedule"
    CANCEL_TURN = "cancel_turn"
    ANSWER_QUESTION = "answer_question"
    ANSWER_IN_CHAT = "answer_in_chat"
    RETRY_TURN = "retry_turn"
    RETRY_FAILED_TURNS = "retry_failed_turns"
    SET_MODE = "set_mode"
    RETRY_DELIVERY = "retry_delivery"
    RETRY_DELIVERIES = "retry_deliveries"
    DISCARD_DELIVERY = "discard_delivery"
    SELECT_BRANCH = "select_branch"
    EDIT_MESSAGE = "edit_message"
    REGENERATE_REPLY = "regenerate_reply"

    ASSIGN_THREAD = "assign_thread"
    ADD_NOTE = "add_note"
    DELETE_NOTE = "delete_note"
    DISMISS_TURNS = "dismiss_turns"
    DISMISS_FAILED_TURNS = "dismiss_failed_turns"

    SEARCH_THREADS = "search_threads"
    LOOK_UP_ADDRESS = "look_up_address"
    EXPORT_ADDRESS = "export_address"
    EXPORT_PERSON = "export_person"
    LINK_PEOPLE = "link_people"
    UNLINK_ADDRESS = "unlink_address"
    UNLINK_COMMAND = "unlink_command"

    DELETE_THREAD = "delete_thread"
    REDACT_MESSAGES = "redact_messages"
    REQUEST_ERASURE = "request_erasure"
    ERASE_PERSON = "erase_person"
    FORGET_COMMAND = "forget_command"

    APPROVE_SENDER = "approve_sender"
    REFUSE_SENDER = "refuse_sender"
    ADD_SENDER = "add_sender"
    REVOKE_SENDER = "revoke_sender"
    LOOK_UP_OPT_OUT = "look_up_opt_out"
    ADD_OPT_OUT = "add_opt_out"
    REMOVE_OPT_OUT = "remove_opt_out"
    OPT_OUT_WORD = "opt_out_word"
    OPT_IN_WORD = "opt_in_word"

    PUT_ROUTE = "put_route"
    DELETE_ROUTE = "delete_route"
    CREATE_KEY = "create_key"
    REVOKE_KEY = "revoke_key"

    BACKUP = "backup"
    RESTORE = "restore"
    COMPACT = "compact"


BY_PARTICIPANTS = frozenset(
    {
        AuditAction.FORGET_COMMAND,
        AuditAction.UNLINK_COMMAND,
        AuditAction.OPT_OUT_WORD,
        AuditAction.OPT_IN_WORD,
    }
)

REPEATED_BY_RESTORE = frozenset(
    {
        AuditAction.DELETE_THREAD,
        AuditAction.FORGET_COMMAND,
        AuditAction.REDACT_MESSAGES,
        AuditAction.DELETE_NOTE,
        AuditAction.UNLINK_ADDRESS,
        AuditAction.UNLINK_COMMAND,
        AuditAction.DELETE_ROUTE,
        AuditAction.REVOKE_KEY,
        AuditAction.REVOKE_SENDER,
        AuditAction.ADD_OPT_OUT,
        AuditAction.REMOVE_OPT_OUT,
        AuditAction.OPT_OUT_WORD,
        AuditAction.OPT_IN_WORD,
    }
)
"""Those that leave no receipt, so that their entries stand in for one."""
LEFT_TO_WORKERS = ("teardown_incomplete", "redaction_incomplete")
"""The problem codes after which an action has still taken effect."""
