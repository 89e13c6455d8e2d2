"""The names that the audit log stores, which logs, backups and files of receipts already hold."""

from bridge.maintenance.repeating import _REPEATS
from bridge.routes.app import DOORS
from bridge.routes.openapi import describe_doors
from bridge.values.actions import REPEATED_BY_RESTORE, AuditAction

C = "/api/conversations/{route}"
STORED = {
    f"POST {C}/thread/messages": "send_as_operator",
    f"POST {C}/thread/cancel": "cancel_turn",
    f"POST {C}/thread/answer": "answer_question",
    f"POST {C}/thread/retry": "retry_turn",
    f"POST {C}/failures/retry": "retry_failed_turns",
    f"PUT {C}/thread/mode": "set_mode",
    f"POST {C}/deliveries/{{delivery_id}}/retry": "retry_delivery",
    f"POST {C}/deliveries/{{delivery_id}}/discard": "discard_delivery",
    f"POST {C}/thread/select": "select_branch",
    f"POST {C}/thread/edit": "edit_message",
    f"POST {C}/thread/regenerate": "regenerate_reply",
    f"POST {C}/search": "search_threads",
    "POST /api/lookup": "look_up_address",
    "POST /api/export": "export_address",
    "GET /api/people/{person_id}/export": "export_person",
    "POST /api/people": "link_people",
    "POST /api/people/{person_id}/unlink": "unlink_address",
    f"DELETE {C}/thread": "delete_thread",
    f"POST {C}/thread/redact": "redact_messages",
    "POST /api/erasures": "request_erasure",
    "DELETE /api/people/{person_id}": "erase_person",
    f"PUT {C}": "put_route",
    f"DELETE {C}": "delete_route",
    "POST /api/keys": "create_key",
    "DELETE /api/keys/{key_id}": "revoke_key",
}
WITHOUT_A_DOOR = {"forget_command", "backup", "restore", "compact"}


def test_each_door_keeps_its_stored_action_and_its_operation_id():
    declared = {f"{door.method} {door.path}": door.action for door in DOORS}
    assert {door: declared[door] for door in STORED} == STORED
    paths = describe_doors(DOORS)["paths"]
    for door, action in STORED.items():
        method, path = door.split()
        assert paths[path][method.lower()]["operationId"] == action


def test_the_other_stored_actions_keep_their_names():
    assert set(AuditAction) - {door.action for door in DOORS} >= WITHOUT_A_DOOR


def test_every_door_that_is_more_than_a_read_has_an_action_of_its_own():
    actions = [door.action for door in DOORS if door.action]
    assert len(set(actions)) == len(actions)
    keyed = [door for door in DOORS if door.grants and "send" not in door.grants]
    owed = [door for door in keyed if door.method != "GET" or door.path.endswith("/export")]
    assert [f"{door.method} {door.path}" for door in owed if not door.action] == []


def test_a_restore_can_repeat_each_entry_that_a_file_of_receipts_keeps():
    kept = {"delete_thread", "forget_command", "redact_messages", "delete_route", "revoke_key"}
    assert set(_REPEATS) == REPEATED_BY_RESTORE >= kept
