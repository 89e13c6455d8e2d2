"""The problem codes that each door can answer, for the OpenAPI document.

Most follow from a door's declaration, and the rest are listed here. Any test fails in which a door
gives an answer that is not listed for it, and another fails for a code that no door lists.
"""

from collections import defaultdict

from .codes import STATUS_OF
from .door import Door

_ANY = """request_timeout request_header_fields_too_large internal_error overloaded unavailable
    store_unavailable"""
_LANE = "lanes_unavailable queue_full thread_busy"
_EXPECT = "thread_deleted mode_changed question_opened already_replied history_changed"
_HISTORY = "invalid_message invalid_group redacted deleted commit_failed unsupported_capability"
_RERUN = "turn_in_flight manual_mode thread_moved forget_pending superseded opted_out"
_WRITING = "forbidden not_paired rate_limited queue_full"
_ADDRESS = "invalid_address invalid_route not_found route_broken"
_FINDING = f"{_ADDRESS} unreadable_address ambiguous_address"
_ERASING = f"{_LANE} teardown_incomplete"
_LINKING = f"{_ADDRESS} {_LANE} turn_in_flight erasure_pending"
_SETTLING = "conflict delivery_changed send_in_flight opted_out"

OWN = {
    "delete_thread": f"{_ERASING} turn_in_flight thread_deleted",
    "submit_message": f"""{_WRITING} wrong_channel invalid_address id_reused unknown_button
        no_question""",
    "react_to_reply": f"{_WRITING} wrong_channel invalid_address reactions_off",
    "create_chat_visitor": "invalid_request",
    "stream_message": "invalid_request",
    "submit_chat_message": f"{_WRITING} too_long",
    "press_chat_button": f"{_WRITING} too_long",
    "submit_chat_form": f"{_WRITING} too_long unknown_button",
    "rate_chat_reply": f"{_WRITING} too_long",
    "carry_chat_over": f"{_ERASING} turn_in_flight",
    "stop_chat_turn": _WRITING,
    "erase_chat": f"{_WRITING} {_ERASING}",
    "follow_chat": "rate_limited",
    "get_thread_status": "lanes_unavailable",
    "get_history": _HISTORY,
    "get_history_file": _HISTORY,
    "get_tree": "deleted",
    "redact_messages": f"{_LANE} {_HISTORY} turn_in_flight redaction_incomplete",
    "select_branch": f"{_LANE} {_HISTORY} {_EXPECT} turn_in_flight forget_pending",
    "edit_message": f"{_LANE} {_HISTORY} {_EXPECT} {_RERUN}",
    "regenerate_reply": f"{_LANE} {_HISTORY} {_EXPECT} {_RERUN}",
    "send_as_operator": f"""{_LANE} {_EXPECT} opted_out id_reused thread_moved wrong_channel
        invalid_template invalid_schedule invalid_message identity_conflict commit_failed""",
    "answer_question": "no_question not_asked question_id_required",
    "set_mode": _EXPECT,
    "retry_turn": f"{_LANE} {_RERUN} not_failed dismissed answered_since",
    "retry_failed_turns": "lanes_unavailable",
    "assign_thread": "unknown_operator assignment_changed",
    "add_note": "id_reused",
    "send_event": """not_allowed not_paired opted_out id_reused queue_full rate_limited thread_moved
        too_many_schedules invalid_schedule invalid_template wrong_channel""",
    "retry_delivery": _SETTLING,
    "discard_delivery": _SETTLING,
    "put_route": "route_read_only route_deleting no_secret_key route_changed route_exists",
    "delete_route": f"{_ERASING} route_read_only route_changed",
    "create_key": "invalid_route not_found",
    "approve_sender": "not_found conflict route_broken route_without_pairing",
    "refuse_sender": "not_found conflict route_broken route_without_pairing",
    "add_sender": "route_without_pairing",
    "revoke_sender": "route_without_pairing",
    "get_opt_outs": "route_without_opt_outs",
    "look_up_opt_out": "route_without_opt_outs",
    "add_opt_out": "route_without_opt_outs",
    "remove_opt_out": "route_without_opt_outs",
    "link_people": f"{_LINKING} different_agents group_address",
    "unlink_address": _LINKING,
    "erase_person": f"{_ERASING} not_erased",
    "look_up_address": _FINDING,
    "export_address": _FINDING,
    "request_erasure": f"{_FINDING} foreign_receipt",
    "get_readiness": "lanes_unavailable",
    "get_console": "not_found",
}


def refusals_of(door: Door) -> dict[int, list[str]]:
    """Its codes, by their status."""
    models = [door.hints[part] for part in ("query", "body") if part in door.hints]
    fields = {name for model in models for name in model.model_fields}
    for_visitors = door.handler.__module__.endswith(".chat")
    follows = {
        _ANY: True,
        "unauthorized forbidden": door.grants,
        "unauthorized invalid_token token_expired forbidden": for_visitors,
        "invalid_request": models,
        "too_deep too_large": "body" in door.hints,
        "not_found": "{" in door.path,
        "invalid_route not_found route_broken": "{route}" in door.path or "route" in fields,
        "invalid_thread_id": "thread_id" in fields,
        "invalid_address": "address" in fields,
        OWN.get(door.handler.__name__, ""): True,
    }
    found = defaultdict(list)
    for code in sorted({code for codes, does in follows.items() if does for code in codes.split()}):
        found[STATUS_OF[code]].append(code)
    return dict(sorted(found.items()))
