"""How a command fails, and the exit code that a script sees."""

from enum import IntEnum
from typing import IO, Any

import click

from bridge.cli.terminal import Json, block, local_time, print_json, print_table, wants_json
from bridge.values import errors


class Exit(IntEnum):
    FAILED = 1
    """Failed. This includes a turn or a send that failed."""
    BAD_INPUT = 2
    """A wrong argument, or input that the gateway refused."""
    NOT_FOUND = 3
    """Not found. `lookup` gives it when nothing is held."""
    KEY_REFUSED = 4
    """There is no key, or it is unknown or lacks the grant."""
    TRY_AGAIN = 5
    """Busy or unavailable, or an erasure outlasted `--wait`. The same command may work later."""
    UNREACHABLE = 6
    """No gateway answered. A write may still have happened; `--id` makes a send safe to repeat."""


_BY_STATUS = {
    400: Exit.BAD_INPUT,
    401: Exit.KEY_REFUSED,
    403: Exit.KEY_REFUSED,
    404: Exit.NOT_FOUND,
    413: Exit.BAD_INPUT,
    429: Exit.TRY_AGAIN,
    503: Exit.TRY_AGAIN,
}
_BY_CLASS = {
    errors.InvalidRequestError: Exit.BAD_INPUT,
    errors.NotFoundError: Exit.NOT_FOUND,
    errors.UnavailableError: Exit.TRY_AGAIN,
}
# The conflicts that waiting may mend. Any other is a plain failure.
_PASSING = {
    "conflict",
    "erasure_pending",
    "forget_pending",
    "route_deleting",
    "send_in_flight",
    "turn_in_flight",
}
_IN_THE_WAY = (
    "`threadbridge status ROUTE THREAD_ID` says what is in the way. To erase the thread "
    "whatever it is doing, use `threadbridge erasures request`."
)
_HINTS = {
    "ambiguous_address": "Run it again with --candidate and one of these ids.",
    "assignment_changed": "Nothing was done. To change it all the same, name them with --from.",
    "turn_in_flight": _IN_THE_WAY,
    "thread_busy": _IN_THE_WAY,
    "route_changed": "Nothing was done. Start again from `threadbridge routes show ROUTE --json`.",
    "unauthorized": "Set BRIDGE_ADMIN_KEY to the gateway's admin key, or to a key made with it.",
}


def print_candidates(candidates: list[Json], *, err: bool = False) -> None:
    def row(candidate: Json) -> Json:
        active = max((each["active_at"] or "" for each in candidate["threads"]), default="")
        return {
            "candidate": candidate["id"],
            "addresses": [f"{a['route']}:{a['address']}" for a in candidate["addresses"]],
            "threads": len(candidate["threads"]),
            "active": local_time(active or None),
        }

    print_table(map(row, candidates), err=err)


class Failure(click.ClickException):
    """With --json, the problem goes to standard output as well, as the door would give it."""

    def __init__(
        self, detail: str, exit_code: Exit = Exit.FAILED, problem: dict[str, Any] | None = None
    ) -> None:
        super().__init__(detail)
        self.exit_code = exit_code  # type: ignore[misc]
        self.problem = problem or {"code": exit_code.name.lower(), "detail": detail}
        self._as_json = wants_json()

    @classmethod
    def of(cls, problem: dict[str, Any]) -> "Failure":
        exit_code = _BY_STATUS.get(problem["status"], Exit.FAILED)
        if problem["code"] in _PASSING:
            exit_code = Exit.TRY_AGAIN
        return cls(f"{problem['detail']} ({problem['code']})", exit_code, problem)

    @classmethod
    def caused_by(cls, error: errors.BridgeError) -> "Failure":
        exits = (code for kind, code in _BY_CLASS.items() if isinstance(error, kind))
        return cls(str(error), next(exits, Exit.FAILED), {"code": error.code, "detail": str(error)})

    def show(self, file: IO[Any] | None = None) -> None:
        if self._as_json:
            print_json(self.problem)
        click.echo(f"Error: {block(self.message)}", err=True)
        print_candidates(self.problem.get("candidates", []), err=True)
        if hint := _HINTS.get(self.problem["code"]):
            click.echo(hint, err=True)
