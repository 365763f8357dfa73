"""What a workflow's exception means for its task, and for a retry of that task."""

import asyncio
import sys
from collections.abc import Iterator

from teambus_protocol.schema import step_results
from teambus_protocol.schema.errors import MemberFailed, OutcomeUnknown, StepFailed, TeambusError
from teambus_protocol.schema.messages import ToolMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.text import encodable
from teambus_protocol.telemetry.logs import log
from teambus_worker.workflow.execution import Execution, Request


def failure_of(error: BaseException) -> Failure:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, TeambusError):
        log().warning("the workflow raised", exc_info=error)
        return Failure("agent", encodable(f"The workflow failed. {type(error).__name__}: {error}".removesuffix(": ")))
    message = encodable(f"The workflow failed. {error}")
    if isinstance(error, MemberFailed) and error.error.code != "deadline":  # That would mean the workflow's own.
        return Failure(error.error.code, message)
    return Failure("interrupted" if isinstance(error, OutcomeUnknown) else "agent", message)


class Failing:
    """How a function came to raise. Whatever it asked for while it handled that exception was clean-up."""

    def __init__(self, execution: Execution, error: BaseException) -> None:
        self._execution = execution
        self._causes = {id(cause): cause for cause in _causes(error)}
        self._blamed = {each.step for each in self._causes.values() if isinstance(each, StepFailed | MemberFailed)}
        self._last_attempts = {request.name: request for request in execution.requests if request.has_effect}
        forward = (request.asked_at for request in execution.requests if not self._is_clean_up(request))
        self._last_went_forward = max(forward, default=0)
        self._not_reached = execution.not_reached()
        """New code has failed short of these, and they may have been built on any failure before them."""

    def steps_after(self) -> tuple[str, ...]:
        """Returns the steps that began after the failure. They may have undone what a retry would build on."""
        requests, last_attempts = self._execution.requests, self._last_attempts
        blamed = (request for name, request in last_attempts.items() if name in self._blamed)
        failures = (request.answered_at or request.asked_at for request in blamed)
        just_before_clean_up = (request.asked_at - 1 for request in requests if id(request.handling) in self._causes)
        failed_at = min([self._last_went_forward, *failures, *just_before_clean_up])
        later = (request for request in requests if request.asked_at > failed_at and request.has_effect)
        names = [request.name for request in later if self._may_have_run(request)]
        return tuple(dict.fromkeys([*names, *(self._not_reached if self._blamed else ())]))

    def to_take_back(self) -> Iterator[ToolMessage]:
        """Yields the items that a retry should not see: the failures and timeouts that nothing was built upon."""
        results = self._execution.history.results
        to_redo = {name for name, request in self._last_attempts.items() if self._should_run_again(request)}
        yield from (item.message for (name, _), item in results.items() if name in to_redo)
        if self._not_reached:
            return
        has_timed_out = any(isinstance(cause, TimeoutError) for cause in self._causes.values())
        since = self._last_went_forward
        if not has_timed_out:  # Then only the timers of the clean-up go, or a long sleep would be slept again.
            since = min(
                (each.asked_at for each in self._execution.requests if each.asked_at > since), default=sys.maxsize
            )
        yield from {due.call_id: due for at, due in self._execution.timers_fired if at > since}.values()

    def _is_clean_up(self, request: Request) -> bool:
        return id(request.handling) in self._causes or isinstance(request.handling, asyncio.CancelledError)

    def _may_have_run(self, request: Request) -> bool:
        return request.kind == "call" or self._execution.has_begun(request)

    def _should_run_again(self, request: Request) -> bool:
        stored = self._execution.history.results.get(request.key)
        if not (stored and stored.message.error):
            return False
        if step_results.error_in(stored.message).kind not in ("raised", "member", "retrying"):
            return False
        ended_at = request.answered_at or request.cancelled_at
        was_built_upon = self._not_reached or (ended_at is not None and ended_at < self._last_went_forward)
        return request.name in self._blamed or not was_built_upon


def _causes(error: BaseException) -> Iterator[BaseException]:
    waiting, seen = [error], set[int]()
    while waiting:
        if id(found := waiting.pop()) not in seen:
            seen.add(id(found))
            yield found
            linked = [found.__cause__, found.__context__, *getattr(found, "exceptions", ())]
            waiting += (each for each in linked if each is not None)
