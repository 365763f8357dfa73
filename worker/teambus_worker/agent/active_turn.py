"""A turn in progress: what it was given, and the steps that it has stored."""

import asyncio
import contextlib
import copy
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import replace

from teambus_protocol.bus.jetstream import Conflict
from teambus_protocol.schema.attachments import with_attachments
from teambus_protocol.schema.calls import ANSWER, CodeCall, Verdict
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.errors import ModelError
from teambus_protocol.schema.events import TurnEvents
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import (
    Attachment,
    Json,
    Message,
    ToolCall,
    UserMessage,
    unanswered,
)
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.steps import (
    FunctionStep,
    ModelStep,
    Step,
    SummaryStep,
    ToolStep,
    WorkflowStep,
    context_after,
    in_call_order,
    messages_of,
)
from teambus_protocol.schema.turns import Exhausted, Turn
from teambus_protocol.storage.attachments import read_attachment, store_from_turn
from teambus_protocol.storage.journal import Journal, Noted, Starting, TurnHalted
from teambus_protocol.storage.ledger import Ledger
from teambus_protocol.telemetry.trace_ids import Traced
from teambus_protocol.telemetry.tracing import spans
from teambus_worker.agent.past import Past
from teambus_worker.agent.progress import TurnProgress
from teambus_worker.agent.session_link import SessionLink
from teambus_worker.agent.submissions import SubmissionIds
from teambus_worker.agent.team_parts import TeamParts
from teambus_worker.agent.turn_context import TurnAccess, TurnContext
from teambus_worker.tools.base import Approved
from teambus_worker.tools.context import Tracked

if TYPE_CHECKING:
    from teambus_protocol.telemetry.spans import Spans

LONG_CALL_SECONDS = 0.2


class HandOver(Exception):
    """The worker is stopping, and the turn is between two steps."""


class OverLimit(Exception):
    """The task may spend no more."""

    def __init__(self, outcome: Exhausted) -> None:
        self.outcome = outcome


class ActiveTurn:
    """Adding a step takes the same time however many came before."""

    def __init__(
        self,
        turn: Turn,
        history: list[Message],
        journal: Journal,
        progress: TurnProgress,
        session: SessionLink,
        stopping: Callable[[], bool],
        parts: TeamParts,
    ) -> None:
        self.summary_model, self.hooks = parts
        self.turn, self.progress, self.session = turn, progress, session
        self._journal, self.is_stopping = journal, stopping
        self._asking: anyio.CancelScope | None = None
        self._held_up = False
        self._gave_up_for: Exception = HandOver()
        self._store, self._loop = journal.store, asyncio.get_running_loop()
        self._ledger = Ledger(journal.store, journal.key, turn)
        user_id = turn.options.user_id
        self.events = TurnEvents(
            turn.team, turn.session_id, turn.task_id, turn.number, turn.agent_name, turn.teams, turn.guarded, user_id
        )
        self.traced = Traced(turn.session_key, turn.session_id, turn.task_id, turn.options.trace, user_id)
        self.history = history
        self.messages = list(history)
        self.steps: list[Step] = []
        self.replies: list[ModelStep] = []
        self.summaries: list[SummaryStep] = []
        self.known_texts = set(turn.known_texts)
        """The digests of the prompts' texts that the log or the journal holds."""
        self.results: list[Step] = []
        """The steps since the last reply, in the order of its calls."""
        self._context = turn.context
        """As it was at the last reply."""
        self._begun: dict[str, float] = {}
        """When we began to run each call, by its id."""
        self._presumed = {call.id for call in unanswered(history)} if turn.unanswered_calls_may_have_run else set()
        self._numbers = itertools.count(max((step.number for step in journal.steps), default=0) + 1)
        for step in journal.steps:
            self.add(step)

    @property
    def context(self) -> Json:
        return context_after(self.results, self._context)

    @property
    def tracer(self) -> "Spans | None":
        return spans()

    @functools.cached_property
    def past(self) -> Past | None:
        return self.session.past_of(self.history)

    def add(self, step: Step) -> None:
        if isinstance(step, ModelStep):
            self._context, self.results = self.context, []
            if isinstance(step, SummaryStep):
                self.summaries.append(step)
            else:
                self.replies.append(step)
            self.known_texts.update(step.sent.texts if step.sent else ())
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

    async def record(self, step: Step, then_starting: Sequence[CodeCall] = ()) -> None:
        """Stores a step. Nothing may be done on the strength of it until this returns.

        `then_starting` are the calls of a reply that run straight away. That saves each of them a write of its own.
        """
        if isinstance(step, ModelStep) or step.started:
            step = replace(step, number=next(self._numbers))
        await self.progress.flush()  # Clients drop the text of a turn that has ended.
        if step.usage:  # First, since it is spent even if we die now.
            await self._ledger.add(step.usage)
        if then_starting and isinstance(step, ModelStep):
            try:
                await self._journal.append(Starting(tuple(then_starting), after=step))
            except TurnHalted:
                await self._journal.append(step)
        else:
            await self._journal.append(step)
        self.progress.step_stored()
        calls = unanswered(self.messages)
        if isinstance(step, ToolStep) and step.started and (tracer := self.tracer):
            made = next((call.arguments for call in calls if call.id == step.message.call_id), None)
            tracer.tool_call(self.traced, self.turn.number, step, made if step.arguments is None else step.arguments)
        for news in () if self._ends_turn(step) else self.events.of_steps([step], calls):
            self.progress.announce(news)
        self.add(step)

    def _ends_turn(self, step: Step) -> bool:
        """An answer, or a reply that calls only the team's tools, is in the session's log a moment later."""
        if isinstance(step, ToolStep) or (isinstance(step, ModelStep) and step.rejected):
            return False
        passing_on = {tool.spec.name for tool in self.turn.team_tools if tool.members}
        return all(call.name in passing_on for call in step.message.calls)

    @property
    def was_interrupted(self) -> bool:
        """Whether an earlier holder has worked on the turn."""
        return len(self._journal.claims) > 1

    @property
    def note(self) -> str | None:
        """What this or an earlier holder of the turn has kept."""
        return self._journal.note

    async def keep_note(self, text: str) -> None:
        await self._journal.append(Noted(text))

    async def store(self, attachment: Attachment) -> Attachment:
        check_fence = functools.partial(self._journal.append, Starting(()))
        return await store_from_turn(self._store, self.turn.session_key, attachment, check_fence)

    async def read(self, attachment: Attachment) -> Attachment:
        try:
            return await read_attachment(self._store, attachment)
        except Damaged:
            raise ModelError(f"The attachment {attachment.label} is no longer stored. Use a new session.") from None

    async def count_failed_call(self, usage: Usage) -> None:
        """Its step goes to the log with the turn's end. Turns that run meanwhile must know what it spent."""
        await self._ledger.add(usage)

    async def check_spending(self, unrecorded: Usage = NO_USAGE) -> None:
        """Before a model call. Raises `OverLimit`."""
        if exhausted := await self._ledger.exhausted(unrecorded):
            raise OverLimit(exhausted)

    @property
    def is_halted(self) -> bool:
        """Whether we have learned that no more calls may begin, since a message is to join the task."""
        return self._journal.halted

    def has_started(self, call_id: str) -> bool:
        """Whether the journal has the call's start, from us or from an earlier holder."""
        return call_id in self._journal.starting or call_id in self._journal.cut_off

    async def record_call_started(self, call: CodeCall) -> None:
        """Raises `TurnHalted` if it may not begin."""
        if call.call_id not in self._journal.starting:
            await self._journal.append(Starting((call,)))
        self._begun[call.call_id] = time.monotonic()

    @property
    def begun(self) -> tuple[str, ...]:
        """The ids of the calls that we have begun to run, and have not ended."""
        return tuple(call_id for call_id in self._journal.starting if call_id in self._begun)

    @property
    def is_in_long_call(self) -> bool:
        return any(time.monotonic() > self._begun[call_id] + LONG_CALL_SECONDS for call_id in self.begun)

    def cut_off_calls(self) -> dict[str, CodeCall]:
        """The calls that began under an earlier holder, turn or task, and never ended, by id."""
        earlier = (call for call in self.turn.calls.values() if isinstance(call, CodeCall) and not call.step)
        presumed = (CodeCall(call_id=call_id, presumed=True) for call_id in self._presumed)
        return {call.call_id: call for call in (*presumed, *self._journal.cut_off.values(), *earlier)}

    def cut_off(self, call_id: str) -> CodeCall | None:
        return self.cut_off_calls().get(call_id)

    def verdict(self, call_id: str) -> Verdict | None:
        """How the call's wait ended, if it has waited."""
        call = self.turn.calls.get(call_id)
        return call.verdict if call else None

    def earlier_answer(self) -> FunctionStep | None:
        """An answer that this agent's code gave in an earlier turn or task, and that was never acted on.

        What it changed and spent has been counted, and is left out.
        """
        call = self.turn.calls.get(ANSWER)
        if isinstance(call, CodeCall) and call.step and call.step.has_run:
            return replace(call.step, context=None, usage=None, started=0, seconds=0)
        return None

    def answer_context(self) -> TurnContext:
        """The context for the call `ANSWER`. Its idempotency key is the same in every later turn and retry."""
        call = self.turn.calls.get(ANSWER)
        first_turn = call.first_turn if isinstance(call, CodeCall) else 0
        return self.tool_context(f"turn {first_turn or self.turn.number}")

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
            raise self._gave_up_for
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

    async def before_sending(self, unrecorded: Usage) -> None:
        """While a request was held up, the turn may have become another worker's, or others have spent the limit."""
        try:
            if await self._journal.is_fenced():
                raise Conflict
            await self.check_spending(unrecorded)
        except (Conflict, OverLimit) as reason:
            if self._asking:
                self._gave_up_for = reason
                self._asking.cancel()  # An exception might be caught by a user's model that wraps ours.
                await anyio.sleep_forever()

    def hand_over_if_held_up(self) -> None:
        if self._asking and self._held_up and self.is_stopping():
            self._asking.cancel()

    def tool_context(self, identity: str, call: ToolCall | None = None, *, in_parallel: bool = False) -> TurnContext:
        """Makes the context for a call. `identity` tells that call from all others of the task."""
        turn = self.turn
        key = digest(turn.session_key, turn.origin or turn.task_id, identity)
        at_start = self.context
        context = Tracked(at_start) if in_parallel else copy.deepcopy(at_start)
        approval = Approved(verdict.by) if (verdict := self.verdict(identity)) else None
        made = TurnContext(
            idempotency_key=key,
            task_id=turn.task_id,
            session_id=turn.session_id,
            context=context,
            session_key=turn.session_key,
            approval=approval,
            user_id=turn.options.user_id,
            agent_name=turn.agent_name,
            labels=dict(turn.options.labels),
        )
        made.context_at_start = at_start
        sent = self.replies[-1].sent if self.replies else None
        tasks_shown = sent.abridgement.shown if sent and sent.abridgement else 0
        show_progress = functools.partial(self.progress.tool_progress, call)
        submit = functools.partial(self._submit_for_code, SubmissionIds(key))
        made.access = TurnAccess(
            show_progress, self._history_for_code, [], self.read, self.past, tasks_shown, submit, []
        )
        return made

    def in_span(self, call: ToolCall | None = None) -> contextlib.AbstractContextManager[object]:
        """Spans that a user's code makes meanwhile go under that of the call, or else of the turn."""
        number, call_id = self.turn.number, call.id if call else None
        return tracer.inside(self.traced, number, call_id) if (tracer := self.tracer) else contextlib.nullcontext()

    async def _history_for_code(self) -> list[Message]:
        """A user's code may run on a loop of its own, and the bus belongs to ours."""
        end = max(index for index, message in enumerate(self.history) if isinstance(message, UserMessage)) + 1
        reading = asyncio.run_coroutine_threadsafe(with_attachments(self.history[:end], self.read), self._loop)
        return list(await asyncio.wrap_future(reading))

    async def _submit_for_code(
        self, ids: SubmissionIds, message: Any, team: str | None, session: str | None, at: float | None
    ) -> str:
        with ids.id_for((message, team, session)) as task_id:
            submitting = self.session.submit(task_id, message, team, session, at)
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(submitting, self._loop))
        return task_id
