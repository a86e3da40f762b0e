"""The results of `doctor`'s checks, and the time limit on a check."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal, TypeVar

from pydantic import BaseModel

from windtunnel_core.errors import AttemptError, InputError

CheckArea = Literal["sandbox", "agent", "key", "model", "store", "cluster"]
CheckStatus = Literal["ok", "warning", "failed"]
Value = TypeVar("Value")


class DoctorCheck(BaseModel):
    """The result of one check."""

    area: CheckArea
    name: str
    status: CheckStatus
    detail: str
    fix: str | None = None
    """None only when the status is `ok`."""


class DoctorReport(BaseModel):
    """The results of all checks."""

    format: int = 1
    ready: bool
    """Whether nothing failed."""
    checks: list[DoctorCheck]


def ok(area: CheckArea, name: str, detail: str) -> DoctorCheck:
    return DoctorCheck(area=area, name=name, status="ok", detail=detail)


def not_ok(area: CheckArea, name: str, detail: str, fix: str, *, needed: bool = True) -> DoctorCheck:
    """Return a failure or, if a run does not need what was checked, a warning."""
    status: CheckStatus = "failed" if needed else "warning"
    return DoctorCheck(area=area, name=name, status=status, detail=" ".join(detail.split()), fix=fix)


def from_error(
    area: CheckArea, name: str, error: InputError | AttemptError, fix: str, *, needed: bool = True
) -> DoctorCheck:
    """Return an error as a result. `fix` is for an `AttemptError`, which brings none."""
    if isinstance(error, AttemptError):
        return not_ok(area, name, error.detail, fix, needed=needed)
    return not_ok(area, name, error.problems[0].what, error.problems[0].fix, needed=needed)


def timeout_error(timeout_s: float) -> InputError:
    return InputError(
        f"there was no answer in {timeout_s:g} s", "check that it is running, or raise --timeout"
    )


def call_with_timeout(call: Callable[[], Value], timeout_s: float) -> Value:
    """Run a blocking call in a daemon thread, since an executor's thread would hold up the exit."""
    result: Future[Value] = Future()

    def work() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return result.result(timeout_s)
    except TimeoutError:
        raise timeout_error(timeout_s) from None
