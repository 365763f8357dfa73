"""One run of a workflow's function: the calls that it asks for, and handing it the items of its history.

Whenever every branch waits, the function is given the oldest item that it can use. It makes no difference whether that
was stored a month ago or a moment ago, so a replay is no special case.
"""

import asyncio
import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from teambus_protocol.schema import step_results
from teambus_protocol.schema.calls import AnyWait, CodeCall, Delegation, MemberCall, OpenCall, SignalWait
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.messages import Json, ToolMessage
from teambus_protocol.schema.results import TaskWarning, WarningCode
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.workflow.clock import Clock, Timer
from teambus_worker.workflow.history import History, Item, StepKey, key_of
from teambus_worker.workflow.loop import Dropped, WorkflowLoop, exception_being_handled
from teambus_worker.workflow.notes import Notes, SessionContext
from teambus_worker.workflow.steps import Code, running_step

Work = Code | Delegation | AnyWait
RequestKind = Literal["step", "call", "ask", "sleep", "receive"]


@dataclass(eq=False)
class Request:
    """Something that the function has asked for. Its times count what has happened in this run."""

    kind: RequestKind
    name: str
    call_id: str
    future: "asyncio.Future[ToolMessage]"
    handling: BaseException | None
    asked_at: int
    answered_at: int | None = None
    cancelled_at: int | None = None
    work: Work | None = None
    """None if an earlier run has done it."""

    @property
    def key(self) -> StepKey:
        return key_of(self.name, self.call_id)

    @property
    def has_effect(self) -> bool:
        return self.kind in ("step", "call")


class Execution:
    def __init__(self) -> None:
        self.history = History()
        self.notes = Notes(self.history)
        self.clock = Clock(self.history, self.notes)
        self.context = SessionContext(self.notes, self._stored_context)
        self.loop = WorkflowLoop(self.clock)
        self.active: ActiveTurn | None = None
        self.main: asyncio.Task[Any] | None = None
        self.ended_at: int | None = None
        """When the function returned or raised. Its other tasks may still be cleaning up."""
        self.is_cancelled = False
        self.must_be_cancelled = False

        self.requests: list[Request] = []
        self.pending: dict[StepKey, Request] = {}
        """The steps that it waits for."""
        self.receivers = defaultdict[str, list[Request]](list)
        self.to_withdraw: set[str] = set()
        """The ids of the calls that it has cancelled, and that may be open."""
        self.timers_fired: list[tuple[int, ToolMessage]] = []
        self.begun: dict[StepKey, OpenCall] = {}
        """The calls that were open when the turn began, or that a crash has cut off."""

        self._times = itertools.count(1)
        self._asked: set[StepKey] = set()
        self._unasked: dict[StepKey, Item] = {}
        self._ready: list[tuple[int, StepKey]] = []
        """A heap of the pending steps that have a result, by its position."""

    def attach(self, active: ActiveTurn) -> None:
        self.active = active
        calls = (*active.turn.calls.values(), *active.cut_off_calls().values())
        self.begun = {key_of(call.name, call.call_id): call for call in calls if _is_named_step(call)}

    def start(self, code: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        def create_main() -> None:
            self.main = self.loop.create_task(code())

        self._run_moment("start", create_main)

    @property
    def has_ended(self) -> bool:
        return self.loop.misuse is not None or not self.loop.tasks

    # What the function calls, on its own loop.

    async def result_of(self, kind: RequestKind, name: str, call_id: str, work: Callable[[], Work]) -> ToolMessage:
        """Asks for a step, and waits for its result. `work` is called only if there is no stored one."""
        await self._check_caller(name)
        key = key_of(name, call_id)
        if key in self._asked:
            raise self.loop.fail(
                f'The step {name!r} is used twice. Give each step a name of its own, such as f"{name} {{number}}".'
            )
        request = self._new_request(kind, name, self._id_that_counts(kind, key, call_id))
        stored = self.history.results.get(key)
        if stored and stored.message.call_id == request.call_id:
            heapq.heappush(self._ready, (stored.position, key))
        elif request.call_id == call_id:
            request.work = self._work_for(request, work)
        self._asked.add(key)
        self._unasked.pop(key, None)
        self.requests.append(request)
        self.pending[key] = request
        try:
            return await self._awaited(request)
        finally:
            del self.pending[key]

    async def signal(self, name: str) -> ToolMessage:
        await self._check_caller(name)
        request = self._new_request("receive", name, "")
        self.requests.append(request)
        self.receivers[name].append(request)
        try:
            return await self._awaited(request)
        finally:
            self.receivers[name].remove(request)
            if not self.receivers[name]:
                del self.receivers[name]

    def warn(self, code: WarningCode, message: str, *, once_for: str = "") -> None:
        if self.active:
            key = f"warning in {self.active.turn.task_id}: {once_for or message}"
            self.notes.add(key, warning=TaskWarning(code, message))

    # What the worker calls, while that loop stands still.

    def add(self, message: ToolMessage) -> None:
        """Adds an item to the history."""
        item = self.history.add(message)
        if message.kind == "result":
            key = key_of(message.name, message.call_id)
            self._unasked.pop(key, None)
            request = self.pending.get(key)
            if step_results.is_forgotten(message):
                return
            if request and request.call_id == message.call_id:
                request.work = None
                heapq.heappush(self._ready, (item.position, key))
            elif key not in self._asked:
                self._unasked[key] = item

    def advance(self) -> bool:
        """Hands the function the oldest item that it can use, and says whether there was one."""
        if self.has_ended:
            return False
        choice = min(self._usable_items(), key=lambda usable: usable[0].position, default=None)
        if choice:
            choice[1]()
        return choice is not None

    def fail_if_stuck(self) -> None:
        if not (self.has_ended or self.pending or self.receivers or self.clock.next_timer()):
            self.loop.fail(
                "It waits for something that is no step, call, signal or timer of its own, such as a thread or a lock "
                "that it shares with other tasks. Put that code in a step: await ctx.step(name, fn)."
            )

    def left_out(self) -> Iterator[str]:
        """Yields the names of the stored steps that the function has not come to."""
        return (name for (name, _), item in self._unasked.items() if not item.is_optional)

    def not_reached(self) -> list[str]:
        """Returns the names of the steps that have ended or begun in other runs, and that this one has not come to."""
        return [*self.left_out(), *(name for name, attempt in self.begun if (name, attempt) not in self._asked)]

    def has_begun(self, request: Request) -> bool:
        return request.key in self.history.results or request.key in self.begun

    def _usable_items(self) -> Iterator[tuple[Item, Callable[[], None]]]:
        """Yields the oldest usable item of each kind, with the function that hands it over."""
        history = self.history
        cancel = None if self.is_cancelled else history.cancel
        # A wait that ended before the cancel, and that nothing was done about, must start nothing now.
        held_back = cancel.value if cancel else ()
        if cancel and (timer := self._sleep_in_the_way_of(cancel)):
            moment = f"{cancel.position} skips {timer.number}"
            yield cancel, functools.partial(self._run_moment, moment, self.clock.fire_next)
        elif cancel:
            yield cancel, functools.partial(self._cancel, cancel)
        if history.retries:
            yield history.retries[0], self._begin_retry
        if result := self._oldest_result(held_back):
            yield result, functools.partial(self._answer, result)
        for name in self.receivers:
            if (signals := history.signals[name]) and signals[0].message.call_id not in held_back:
                yield signals[0], functools.partial(self._give_signal, name)
        if timer := self.clock.next_timer():
            for due in history.timers_due.values():
                if due.value >= timer.when and due.message.call_id not in held_back:
                    yield due, functools.partial(self._fire, due)
                    break

    def _sleep_in_the_way_of(self, cancel: Item) -> Timer | None:
        """Returns a timer that keeps the function short of its stored steps, and so of their clean-up.

        Such a sleep is new code's, or was slept under a release that kept no record of it.
        """
        timer = self.clock.next_timer()
        if timer is None or timer.noted_at < cancel.position or self.pending or self.receivers:
            return None
        ahead = (item for item in self._unasked.values() if item.position < cancel.position and not item.is_optional)
        return timer if next(ahead, None) else None

    def _oldest_result(self, held_back: list[str] | tuple[()]) -> Item | None:
        while self._ready and self._ready[0][1] not in self.pending:
            heapq.heappop(self._ready)
        for _, key in sorted(self._ready) if held_back else self._ready:
            if key in self.pending and self.pending[key].call_id not in held_back:
                return self.history.results[key]
        return None

    def _answer(self, item: Item) -> None:
        result = item.message
        if result.error and (error := step_results.error_in(result)).kind == "not_stored":
            # The code must not take it for a failure, and repeat it. It is cancelled instead, and so can clean up.
            if self.history.cancel:
                self._ready.remove((item.position, key_of(result.name, result.call_id)))
                heapq.heapify(self._ready)
                return
            self.must_be_cancelled = True
            self.loop.fail(
                f"The step {result.name!r} ran, and will not run again, but its value is lost. {error.message}"
            )
            return
        self._hand_over(item, self.pending[key_of(result.name, result.call_id)])

    def _give_signal(self, name: str) -> None:
        self._hand_over(self.history.signals[name].popleft(), self.receivers[name][0])

    def _hand_over(self, item: Item, request: Request) -> None:
        request.answered_at = next(self._times)
        self._run_moment(str(item.position), lambda: request.future.set_result(item.message))

    def _fire(self, due: Item) -> None:
        """One item may stand for several timers. Each has a moment of its own, so that the shorter wins a race."""
        fired = sum(1 for _ in itertools.takewhile(lambda each: each[1] is due.message, reversed(self.timers_fired)))
        self.timers_fired.append((next(self._times), due.message))
        self.history.drop_timers_due_before(due)
        self._run_moment(f"{due.position}.{fired}", self.clock.fire_next)

    def _begin_retry(self) -> None:
        self._run_moment(str(self.history.retries.popleft().position), self.clock.restart_timers)

    def _cancel(self, item: Item) -> None:
        self.is_cancelled = True
        for request in self.pending.values():
            if request.has_effect and not self.has_begun(request):
                self.warn("not_run", f"The step {request.name!r} was not run, because its workflow was stopped first.")
        assert self.main
        branches = list(self.loop.tasks)
        self._run_moment(str(item.position), self.main.cancel, then=functools.partial(_cancel_once, branches))

    def _run_moment(self, moment: str, first: Callable[[], object], then: Callable[[], object] | None = None) -> None:
        self.notes.moment = moment
        self.loop.run_until_idle(first)
        if self.main and self.main.done() and self.ended_at is None:
            self.ended_at = next(self._times)
            then = functools.partial(_cancel_once, list(self.loop.tasks))  # As `asyncio.run` does.
        if then and self.loop.tasks:
            self.loop.run_until_idle(then)
        self.clock.end_moment()
        if self.context.was_changed():
            self.loop.fail(
                "It changes `ctx.context` outside a step, which a later run would do again. Change it in a step: "
                'await ctx.step(name, lambda: ctx.context.update(plan="gold")).'
            )

    # The details of a request.

    async def _check_caller(self, name: str) -> None:
        if outer := running_step.get():
            raise self.loop.fail(
                f"The step {name!r} is inside the step {outer.name!r}, which will not run again. Move it out."
            )
        if self.loop.is_dropped:
            await self.loop.create_future()

    def _new_request(self, kind: RequestKind, name: str, call_id: str) -> Request:
        return Request(kind, name, call_id, self.loop.create_future(), exception_being_handled(), next(self._times))

    async def _awaited(self, request: Request) -> ToolMessage:
        try:
            return await request.future
        except asyncio.CancelledError:
            request.cancelled_at = next(self._times)
            if request.kind in ("call", "ask", "sleep") and request.key not in self.history.results:
                self.to_withdraw.add(request.call_id)
            raise

    def _work_for(self, request: Request, work: Callable[[], Work]) -> Work | None:
        try:
            return work()
        except InvalidInput:
            earlier = self.begun.get(request.key)
            if earlier and not isinstance(earlier, CodeCall):  # Its member has left the team, say, and is finishing.
                return None
            raise

    def _id_that_counts(self, kind: RequestKind, key: StepKey, call_id: str) -> str:
        """Returns the id under which a step goes on. It is an earlier one if the step has changed, and that stands."""
        name, stored, begun = key[0], self.history.results.get(key), self.begun.get(key)
        earlier_id = begun.call_id if begun else stored.message.call_id if stored else call_id
        if earlier_id == call_id:
            return call_id
        if kind == "sleep":
            self.warn("code_changed", f"The sleep {name!r} has come back with another length, and keeps its first.")
            return earlier_id
        if kind != "ask":
            raise self.loop.fail(
                f"The step {name!r} has come back with other arguments than it first had, and was not run again. "
                "If they vary between runs, as the time does, work them out in a step. If a release has changed them, "
                "give this task its first arguments back and retry it, which runs nothing twice. "
                "Renaming the step would run it a second time, with all its effects."
            )
        if begun:
            self.to_withdraw.add(earlier_id)
        elif stored and self._was_built_upon(stored):
            self.warn("code_changed", f"The question {name!r} has changed. Its answer stands, as steps had followed.")
            return earlier_id
        return call_id

    def _was_built_upon(self, answer: Item) -> bool:
        has_work_begun = any(isinstance(call, CodeCall | MemberCall) for call in self.begun.values())
        return has_work_begun or self.history.has_results_after(answer)

    def _stored_context(self) -> Json:
        if self.active is None:
            raise Dropped
        return self.active.context


def _is_named_step(call: OpenCall) -> bool:
    return call.is_step and bool(call.name) and not isinstance(call, SignalWait)


def _cancel_once(tasks: "list[asyncio.Task[Any]]") -> None:
    """A second cancel would interrupt a task's clean-up."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
