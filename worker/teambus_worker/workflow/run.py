"""One turn of a workflow: run the steps that its function asks for, and have the coordinator open its other calls.

The turn lasts while any plain step runs. Calls that the function asks for meanwhile are opened at once, and their
results are read from the session's log, so a slow step holds up no other branch. With none left, the turn ends.
"""

import asyncio
import math
import time
from typing import Any

import anyio
import anyio.lowlevel

from teambus_protocol.schema import step_results
from teambus_protocol.schema.calls import AnyWait, Call, CodeCall, Delegation, SignalWait, TimerWait, is_asyncio_timer
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.steps import WorkflowStep
from teambus_protocol.schema.turns import Suspended
from teambus_protocol.storage.journal import TurnHalted
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.workflow.execution import Execution, Request
from teambus_worker.workflow.steps import Code, run_step

GRACE_SECONDS = 3
"""For which a step may still run after the function has cancelled it, so that its outcome is known."""
SHORTEST_POLL, LONGEST_POLL = 0.02, 0.5
ITEMS_BETWEEN_PAUSES = 50


class Run:
    def __init__(self, active: ActiveTurn, execution: Execution) -> None:
        """The execution's history must be complete, up to and including the steps that the turn has stored."""
        self._active = active
        self._execution = execution
        self._steps_added = len(active.steps)
        self._running: dict[asyncio.Task[bool], tuple[Request, anyio.CancelScope]] = {}
        self._started: set[Request] = set()
        self._open: dict[str, Call] = {
            id: call for id, call in active.turn.calls.items() if not isinstance(call, CodeCall)
        }
        """The calls that the coordinator is known to have opened, and whose end we have not seen."""
        self._opening: tuple[asyncio.Task[bool], Suspended] | None = None
        self._may_have_news = bool(self._open or active.was_interrupted)
        self._poll_seconds = SHORTEST_POLL
        self._next_poll = anyio.current_time() + SHORTEST_POLL

    async def until_stopped(self) -> Suspended | None:
        """Returns None once the function has ended. Either way its steps are stored first, but for its last notes."""
        try:
            while True:
                await self._catch_up()
                to_run = self._steps_to_run()
                can_start = to_run and not (self._active.is_stopping() or self._active.is_halted)
                if not (self._running or can_start):
                    return self._suspended(has_code_to_run=bool(to_run))
                if await self._store_news():
                    continue
                self._start(to_run if can_start else [])
                await self._wait()
        finally:
            for task in self._tasks():
                task.cancel()

    async def _catch_up(self) -> None:
        """Gives the function all that it can use of what has been stored."""
        handed_over = 0
        while True:
            for step in self._active.steps[self._steps_added :]:
                assert isinstance(step, WorkflowStep)
                self._execution.add(step.message)
                self._open.pop(step.message.call_id, None)
            self._steps_added = len(self._active.steps)
            if not self._execution.advance():
                return
            handed_over += 1
            if handed_over % ITEMS_BETWEEN_PAUSES == 0:  # A long replay must not hold up the worker's other turns.
                await anyio.lowlevel.checkpoint()

    def _steps_to_run(self) -> list[Request]:
        pending = [] if self._execution.has_ended else self._free_to_begin()
        return [request for request in pending if isinstance(request.work, Code) and request not in self._started]

    def _free_to_begin(self) -> list[Request]:
        """An `except` or a `finally` waits for the cancelled steps, so that a refund cannot overtake its charge."""
        first_cancel = min((each.cancelled_at for each, _ in self._running.values() if each.cancelled_at), default=None)
        pending = self._execution.pending.values()
        return [each for each in pending if not (first_cancel and each.handling and each.asked_at > first_cancel)]

    async def _store_news(self) -> bool:
        """Stores whatever must be in the history before anything more begins, and says whether there was any."""
        execution, active = self._execution, self._active
        self._warn_of_new_steps_before_stored_ones()
        if execution.notes.unstored:
            await store_notes(active, execution)
            return True
        if execution.has_ended:
            return False
        timer = execution.clock.next_timer()
        is_timer_due = timer is not None and timer.when <= time.time()
        # Before a timer fires, since what it limits may have ended in time.
        if self._may_have_news and (is_timer_due or anyio.current_time() >= self._next_poll):
            results = [result for result in await active.session.new_results() if not execution.history.has(result)]
            self._poll_seconds = SHORTEST_POLL if results else min(self._poll_seconds * 2, LONGEST_POLL)
            self._next_poll = anyio.current_time() + self._poll_seconds
            for result in results:
                await active.record(WorkflowStep(result))
            if results:
                return True
        if timer and is_timer_due:
            await active.record(WorkflowStep(step_results.timers_due(f"timers at {timer.when!r}", timer.when)))
        return len(active.steps) > self._steps_added

    def _start(self, steps: list[Request]) -> None:
        for request in steps:
            assert isinstance(request.work, Code)
            scope = anyio.CancelScope()
            task = asyncio.create_task(run_step(self._active, request.call_id, request.name, request.work, scope))
            self._running[task] = request, scope
            self._started.add(request)
            self._execution.begun[request.key] = CodeCall(call_id=request.call_id, name=request.name, is_step=True)
        if not (self._opening or self._execution.has_ended or self._active.is_stopping()):
            changes = self._changes_to_calls(with_timer=False)
            if changes.calls or changes.withdrawn:
                self._opening = asyncio.create_task(self._active.session.open_calls(changes)), changes
                self._may_have_news = True
                self._poll_seconds = SHORTEST_POLL
                self._next_poll = anyio.current_time() + SHORTEST_POLL

    async def _wait(self) -> None:
        """Waits until a step ends, a coordinator answers, a timer is due, or it is time to read the log."""
        self._limit_cancelled_steps()
        timeouts = []
        if not self._execution.has_ended:
            if timer := self._execution.clock.next_timer():
                timeouts.append(timer.when - time.time() + 0.001)
            if self._may_have_news:
                timeouts.append(self._next_poll - anyio.current_time() + 0.001)
        await asyncio.wait(self._tasks(), timeout=min(timeouts, default=None), return_when=asyncio.FIRST_COMPLETED)
        for task in [task for task in self._running if task.done()]:
            request, _ = self._running.pop(task)
            if isinstance(task.exception(), TurnHalted):
                self._started.remove(request)
                if not self._active.cut_off(request.call_id):
                    del self._execution.begun[request.key]
            elif task.result() and self._was_given_up_on(request):
                message = f"The step {request.name!r} took effect after the workflow had stopped waiting for it."
                self._execution.warn("outcome_unknown", message)
        if self._opening and self._opening[0].done():
            report, changes = self._opening
            self._opening = None
            if report.result():
                self._note_as_made(changes)

    def _tasks(self) -> "list[asyncio.Task[Any]]":
        return [*self._running, self._opening[0]] if self._opening else [*self._running]

    def _limit_cancelled_steps(self) -> None:
        for request, scope in self._running.values():
            if self._was_given_up_on(request) and scope.deadline == math.inf:
                scope.deadline = anyio.current_time() + GRACE_SECONDS

    def _was_given_up_on(self, request: Request) -> bool:
        """Whether the function cancelled it. One that was merely left behind when the function ended was not."""
        return request.cancelled_at is not None and request.cancelled_at < (self._execution.ended_at or math.inf)

    def _suspended(self, *, has_code_to_run: bool) -> Suspended | None:
        execution = self._execution
        execution.fail_if_stuck()
        if execution.has_ended:
            return None
        self._warn_of_new_steps_before_stored_ones()
        changes = self._changes_to_calls(with_timer=True)
        execution.to_withdraw.clear()
        return Suspended(changes.calls, changes.withdrawn, has_code_to_run)

    def _changes_to_calls(self, *, with_timer: bool) -> Suspended:
        """Returns the calls that the function waits for and that are not open, and the open ones that it does not."""
        execution = self._execution
        works = (request.work for request in self._free_to_begin())
        wanted: list[Delegation | AnyWait] = [work for work in works if work and not isinstance(work, Code)]
        for name in execution.receivers:
            call_id = digest("signal", name, str(len(execution.history.signal_ids[name])), length=16)
            wanted.append(SignalWait(call_id=call_id, name=name, is_step=True))
        if with_timer and (timer := execution.clock.next_timer()):
            wanted.append(TimerWait(call_id=digest(repr(timer.when), length=16), is_step=True, until=timer.when))
        wanted_ids = {call.call_id for call in wanted}
        unnamed = {id for id, call in self._open.items() if isinstance(call, SignalWait) or is_asyncio_timer(call)}
        return Suspended(
            calls=tuple(call for call in wanted if call.call_id not in self._open),
            withdrawn=tuple(sorted(execution.to_withdraw | (unnamed - wanted_ids))),
        )

    def _note_as_made(self, changes: Suspended) -> None:
        self._open |= {call.call_id: call for call in changes.calls}
        for call_id in changes.withdrawn:
            self._open.pop(call_id, None)
            self._execution.to_withdraw.discard(call_id)

    def _warn_of_new_steps_before_stored_ones(self) -> None:
        execution = self._execution
        if not execution.has_ended and (stored := next(execution.left_out(), None)):
            for request in execution.pending.values():
                if request.work and not execution.has_begun(request) and not execution.is_cancelled:
                    message = f"The new step {request.name!r} came before the stored step {stored!r}."
                    execution.warn("code_changed", message, once_for=f"before {stored}")


async def store_notes(active: ActiveTurn, execution: Execution) -> None:
    for key, note in list(execution.notes.unstored.items()):
        await active.record(note)
        del execution.notes.unstored[key]
