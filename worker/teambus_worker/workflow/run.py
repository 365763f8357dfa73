"""One turn of a workflow: run its code from the start, until it ends or must wait for members, people or time.

Stored results are handed to the code one at a time, in the order in which they were stored, and each branch runs as far
as it can in between. So branches that race end the same way in every run. New steps start only when no stored result
is left to hand over.

Users write their branches with asyncio, so this uses its futures and tasks.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from teambus_protocol.schema import step_results
from teambus_protocol.schema.calls import AnyWait, CodeCall, Delegation
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.messages import ToolMessage
from teambus_protocol.schema.steps import ToolStep
from teambus_protocol.schema.turns import Suspended
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.workflow.steps import Code, run_step, running_step

Work = Code | Delegation | AnyWait

QUIET_LOOPS = 16
"""A branch that has asked for nothing in this many rounds of the event loop is taken to be waiting."""
LOOK_UP_AFTER = 0.5
"""Seconds of plain steps after which a turn ends, to learn whether other branches' members and waits have."""


class Misuse(InvalidInput):
    """A mistake in the workflow's code. It fails the task even if that code catches it."""


class Run:
    def __init__(self, active: ActiveTurn) -> None:
        self._active, self._began = active, time.monotonic()
        self._results: dict[str, tuple[int, ToolMessage]] = {}
        """By name, each with its place in the order."""
        self._stored = self._handed_over = 0
        stored = [*active.history, *(step.message for step in active.steps if isinstance(step, ToolStep))]
        for result in stored:
            if isinstance(result, ToolMessage):
                self._keep(result)
        self._under_way = {
            call.name: call.call_id for call in active.turn.calls.values() if not isinstance(call, CodeCall)
        }
        """The ids of the steps that are with members or in waits, by name."""
        self._cut_off = {call.name: call.call_id for call in active.cut_off_calls().values() if call.is_step}
        self._used: set[str] = set()
        self._awaited: dict[str, asyncio.Future[ToolMessage]] = {}
        self._new: dict[str, tuple[str, Work]] = {}
        self._running: set[asyncio.Task[ToolMessage]] = set()
        self._asked: asyncio.Future[None] | None = None
        self._main: asyncio.Task[Any] | None = None
        self._misuse: Misuse | None = None
        self._is_over = self._has_run_code = False
        self._not_built_on: set[str] = set()
        """The failures that the code has been given since it last asked for a step."""

    async def result_of(self, name: str, call_id: str, work: Callable[[], Work]) -> ToolMessage:
        """`work` is called only if the step is new."""
        if self._is_over:
            raise asyncio.CancelledError
        self._check(name, call_id)
        if name not in self._results and name not in self._under_way:
            self._new[name] = call_id, work()
        self._used.add(name)
        self._not_built_on.clear()
        if name in self._results and self._is_plainly_next(name):
            return self._hand_over(name)
        self._awaited[name] = future = asyncio.Future[ToolMessage]()
        if self._asked and not self._asked.done():
            self._asked.set_result(None)
        return await future

    async def until_stopped(self, code: Awaitable[Any]) -> "Suspended | asyncio.Task[Any]":
        """Gives the code's task if it has ended. Steps that are running are always stored first."""
        self._main = main = asyncio.ensure_future(code)
        try:
            while not (outcome := await self._advance(main)):
                pass
            return outcome
        finally:
            self._is_over = True
            for pending in (main, *self._awaited.values(), *self._running):
                pending.cancel()

    def to_redo(self, blamed: set[str]) -> list[ToolMessage]:
        """The failed steps that a retry should run again: those `blamed`, and those that nothing was built upon."""
        return [
            result
            for name, (_, result) in self._results.items()
            if result.error and step_results.error_in(result).kind in ("raised", "member")
            if name in blamed or name in self._not_built_on or name in self._awaited
        ]

    async def _advance(self, main: "asyncio.Task[Any]") -> "Suspended | asyncio.Task[Any] | None":
        await self._settle(main)
        for step in [step for step in self._running if step.done()]:
            self._running.remove(step)
            step.result()
        if main.done() or self._misuse:
            if self._running:
                await asyncio.wait(self._running)
                return None
            if self._misuse:
                raise self._misuse
            return main

        waiting = [name for name, future in self._awaited.items() if not future.done()]
        if known := [name for name in waiting if name in self._results]:
            name = min(known, key=lambda name: self._results[name][0])
            self._awaited.pop(name).set_result(self._hand_over(name))
            return None

        new = {name: self._new[name] for name in waiting if name in self._new}
        code = {name: (call_id, work) for name, (call_id, work) in new.items() if isinstance(work, Code)}
        is_stopping, has_others_out = self._active.is_stopping(), any(name in self._under_way for name in waiting)
        is_overdue = self._has_run_code and time.monotonic() > self._began + LOOK_UP_AFTER
        if len(new) > len(code) or (has_others_out and (is_overdue or not code)) or (code and is_stopping):
            if not self._running:
                return self._suspended(new, has_code_to_run=bool(code))
        else:
            for name, (call_id, work) in code.items():
                del self._new[name]
                self._has_run_code = True
                self._running.add(asyncio.create_task(self._run(name, call_id, work)))
        self._asked = asyncio.get_running_loop().create_future()
        await asyncio.wait([main, self._asked, *self._running], return_when=asyncio.FIRST_COMPLETED)
        return None

    async def _settle(self, main: "asyncio.Task[Any]") -> None:
        quiet, asked = 0, len(self._used)
        while quiet < QUIET_LOOPS and not main.done():
            await asyncio.sleep(0)
            quiet, asked = quiet + 1 if asked == len(self._used) else 0, len(self._used)

    async def _run(self, name: str, call_id: str, code: Code) -> ToolMessage:
        self._keep(result := await run_step(self._active, call_id, name, code))
        return result

    def _suspended(self, new: dict[str, tuple[str, Work]], *, has_code_to_run: bool) -> Suspended:
        cancelled = {name for name, future in self._awaited.items() if future.cancelled()}
        return Suspended(
            calls=tuple(work for _, work in new.values() if not isinstance(work, Code)),
            withdrawn=tuple(call_id for name, call_id in self._under_way.items() if name in cancelled),
            has_code_to_run=has_code_to_run,
        )

    def _check(self, name: str, call_id: str) -> None:
        if name in self._results:
            earlier = self._results[name][1].call_id
        else:
            earlier = self._under_way.get(name) or self._cut_off.get(name, call_id)
        if outer := running_step.get():
            problem = f"is inside the step {outer!r}, which will not run again. Move it out."
        elif name in self._used:
            problem = f'is used twice. Give each step a name of its own, such as f"{name} {{number}}".'
        elif earlier != call_id:
            problem = (
                "has come back with other arguments than it first had. Whatever can change between runs, such as the "
                "time, belongs inside a step. If the code has changed on purpose, rename the step."
            )
        else:
            return
        self._misuse = self._misuse or Misuse(f"The step {name!r} {problem}")
        raise self._misuse

    def _is_plainly_next(self, name: str) -> bool:
        """No branch can have a result that comes before this one, so there is no need to let them run first."""
        is_alone = not self._under_way and all(future.done() for future in self._awaited.values())
        return is_alone and asyncio.current_task() is self._main and self._results[name][0] == self._handed_over + 1

    def _hand_over(self, name: str) -> ToolMessage:
        place, result = self._results[name]
        self._handed_over = max(self._handed_over, place)
        if result.error:
            self._not_built_on.add(name)
            if (error := step_results.error_in(result)).kind == "not_stored":  # Code must not take it for a failure.
                problem = f"The step {name!r} ran, and will not run again, but its value is lost. {error.message}"
                self._misuse = self._misuse or Misuse(problem)
        return result

    def _keep(self, result: ToolMessage) -> None:
        self._stored += 1
        self._results[result.name] = self._stored, result
        if step_results.is_forgotten(result):
            del self._results[result.name]
