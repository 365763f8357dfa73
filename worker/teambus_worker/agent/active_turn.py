"""A turn in progress: what it was given, and the steps that it has stored."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence

import anyio

from teambus_protocol.bus.jetstream import Conflict
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Json, Message
from teambus_protocol.schema.turns import (
    ModelStep,
    Step,
    ToolStep,
    Turn,
    WorkflowStep,
    context_after,
    in_call_order,
    messages_of,
)
from teambus_protocol.storage.journal import Begun, Journal
from teambus_protocol.telemetry.trace_ids import Traced
from teambus_protocol.telemetry.tracing import spans
from teambus_worker.agent.progress import TurnProgress
from teambus_worker.tools.base import ToolContext
from teambus_worker.tools.context import Tracked


class HandOver(Exception):
    """The worker is stopping, and the turn is between two steps."""


class ActiveTurn:
    """Adding a step takes the same time however many came before."""

    def __init__(
        self, turn: Turn, history: list[Message], journal: Journal, progress: TurnProgress, stopping: Callable[[], bool]
    ) -> None:
        self.turn, self.progress = turn, progress
        self._journal, self.is_stopping = journal, stopping
        self._asking: anyio.CancelScope | None = None
        self._held_up = self._fenced = False
        self.history = history
        self.messages = list(history)
        self.steps: list[Step] = []
        self.replies: list[ModelStep] = []
        self.results: list[Step] = []
        """The steps since the last reply, in the order of its calls."""
        self._context = turn.context
        """As it was at the last reply."""
        self.interrupted = journal.interrupted or turn.interrupted
        """Whatever comes after the stored steps may have been under way when an earlier worker died."""
        for step in journal.steps:
            self.add(step)

    @property
    def context(self) -> Json:
        return context_after(self.results, self._context)

    def add(self, step: Step) -> None:
        if isinstance(step, ModelStep):
            self._context, self.results = self.context, []
            self.replies.append(step)
            self.steps.append(step)
            self.messages += messages_of([step])
        elif isinstance(step, WorkflowStep):
            self._context = context_after([step], self._context)
            self.steps.append(step)
        else:
            self.set_results([*self.results, step])

    def set_results(self, results: Sequence[Step]) -> None:
        del self.steps[len(self.steps) - len(self.results) :]
        del self.messages[len(self.messages) - len(messages_of(self.results)) :]
        self.results = list(in_call_order(results, self.messages))
        self.steps += self.results
        self.messages += messages_of(self.results)

    async def record(self, step: Step) -> None:
        """Stores a step. Nothing may be done on the strength of it until this returns."""
        await self.progress.flush()  # Clients drop the text of a turn that has ended.
        await self._journal.append(step)
        if tracer := spans():
            turn = self.turn
            traced = Traced(turn.session_key, turn.session_id, turn.task_id, turn.trace)
            tracer.step(traced, turn.number, step, self.messages)
        self.add(step)

    async def begin(self, unknown: Sequence[ToolStep]) -> None:
        """Stores what is to count as these calls' results if they are cut off."""
        if unknown:
            await self._journal.append(Begun(tuple(unknown)))

    def between_steps(self) -> None:
        if self.is_stopping():
            raise HandOver

    @property
    def is_asking(self) -> bool:
        return self._asking is not None

    @contextlib.contextmanager
    def asking_model(self) -> Iterator[None]:
        try:
            with anyio.CancelScope() as self._asking:
                yield
                return
            raise Conflict if self._fenced else HandOver
        finally:
            self._asking = None

    @contextlib.contextmanager
    def held_up(self) -> Iterator[None]:
        """The model call waits for an outage to end, or for its budget. That can take minutes."""
        self._held_up = True
        self.hand_over_if_held_up()
        try:
            yield
        finally:
            self._held_up = False

    async def stop_if_fenced(self) -> None:
        """While a request was held up, the turn may have become another worker's."""
        if self._asking and await self._journal.is_fenced():
            self._fenced = True
            self._asking.cancel()  # An exception might be caught by a user's model that wraps ours.
            await anyio.sleep_forever()

    def hand_over_if_held_up(self) -> None:
        if self._asking and self._held_up and self.is_stopping():
            self._asking.cancel()

    def tool_context(self, call: str, *, in_parallel: bool = False) -> ToolContext:
        turn = self.turn
        key = digest(turn.session_key, turn.origin or turn.task_id, call)
        context = Tracked(self.context) if in_parallel else copy.deepcopy(self.context)
        return ToolContext(key, turn.task_id, turn.session_id, context, turn.session_key)
