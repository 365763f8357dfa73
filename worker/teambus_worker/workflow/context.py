"""What a workflow's code is given."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar, overload

import msgspec

from teambus_protocol.schema import step_results
from teambus_protocol.schema.calls import Delegation, QuestionWait, TimerWait
from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.ids import agent_id
from teambus_protocol.schema.limits import check_count, check_flag, check_id, check_message, check_seconds
from teambus_protocol.schema.messages import Json, ToolMessage
from teambus_protocol.schema.text import json_text
from teambus_protocol.schema.turns import Turn
from teambus_protocol.schema.values import as_json, is_json, message_text
from teambus_worker.agent.colleagues import named
from teambus_worker.agent.output import OutputType
from teambus_worker.tools.options import needs_approval
from teambus_worker.workflow.execution import Execution, RequestKind, Work
from teambus_worker.workflow.steps import Code, call_id_of, running_step, value_of
from teambus_worker.workflow.values import return_type_of, typed

T = TypeVar("T")
FIRST_BACKOFF_SECONDS = 1
LONGEST_BACKOFF_SECONDS = 60


@dataclass(frozen=True)
class Reply:
    content: str
    output: Any = None
    """If the member has an `output_type`, a value of it."""


class WorkflowContext:
    """A step's name is its identity, and once it has finished it gives its stored result."""

    def __init__(self, execution: Execution, turn: Turn, output_types: Mapping[str, OutputType]) -> None:
        self._execution = execution
        self._output_types = output_types
        self.task_id = turn.task_id
        self.session_id = turn.session_id
        self.user_id = turn.options.user_id
        self.agent_name = turn.agent_name
        self.labels = dict(turn.options.labels)

    @property
    def context(self) -> Json:
        """The session's context. Every run reads the same at the same place. Only a step may change it."""
        step = running_step.get()
        return step.ctx.context if step else self._execution.context.read()

    @overload
    async def step(
        self, name: str, fn: Callable[..., Awaitable[T]], *args: Any, idempotent: bool = False, retries: int = 0
    ) -> T: ...

    @overload
    async def step(
        self, name: str, fn: Callable[..., T], *args: Any, idempotent: bool = False, retries: int = 0
    ) -> T: ...

    async def step(
        self, name: str, fn: Callable[..., Any], *args: Any, idempotent: bool = False, retries: int = 0
    ) -> Any:
        """Runs `fn(*args)` once, or up to `retries` times more while it raises, and gives its value.

        Raises `StepFailed` if it raised, and `OutcomeUnknown` if a crash cut it off and it is not `idempotent`.
        """
        first_id = call_id_of(check_id("step's name", name), "step", args)

        def work() -> Code:
            check_flag("idempotent", idempotent)
            check_count("retries", retries, 0)
            if not callable(fn):
                raise InvalidInput(f"It needs a function, not a {type(fn).__name__}: ctx.step(name, fn, *args).")
            if needs_approval(fn):
                raise InvalidInput("Its function needs approval, which a step cannot ask for. Give it to an Agent.")
            return Code(fn, args, idempotent, first_id, is_last_attempt=attempt >= retries)

        for attempt in itertools.count():
            result = await self._take("step", name, step_results.attempt_id(first_id, attempt), work)
            if not (result.error and step_results.error_in(result).kind == "retrying"):
                break
            await asyncio.sleep(min(FIRST_BACKOFF_SECONDS * 2**attempt, LONGEST_BACKOFF_SECONDS))
        value = value_of(result)
        try:
            return typed(value, return_type_of(fn))
        except ValueError as error:
            raise self._execution.loop.fail(
                f"The step {name!r} ran, and will not run again, but its value does not fit its function's return "
                f"type: {error}. Mend or remove that annotation, and retry the task."
            ) from None

    async def call(self, name: str, member: Any, message: Any, *, conversation: str | None = None) -> Reply:
        """Has a member, or the member of that name, answer the message. Raises `MemberFailed`.

        The member is shown only this call, and the earlier ones that named the same `conversation`.
        """
        label = str(getattr(member, "_label", None) or getattr(member, "name", member))
        call_id = call_id_of(check_id("step's name", name), "call", (agent_id(label), message))

        def work() -> Delegation:
            assert self._execution.active
            turn = self._execution.active.turn
            if not (members := turn.team_tools[0].members):
                raise InvalidInput(f"The workflow has no members. Add {label!r}: Workflow(fn, members=[...]).")
            return Delegation(
                call_id=call_id,
                name=name,
                is_step=True,
                members=(named(label, members, turn.former),),
                request=message_text(message),
                conversation=None if conversation is None else check_id("conversation", conversation),
            )

        reply = Reply(**value_of(await self._take("call", name, call_id, work)))
        if output_type := self._output_types.get(agent_id(label)):
            with contextlib.suppress(ValueError):  # The type may have changed since.
                return Reply(
                    reply.content, parsed_once(self._execution, f"output of {name}", output_type, reply.content)
                )
        return reply

    async def ask(self, name: str, question: str) -> str:
        """Waits for the user's answer."""
        call_id = call_id_of(check_id("step's name", name), "ask", (question,))

        def work() -> QuestionWait:
            return QuestionWait(call_id=call_id, name=name, is_step=True, text=check_message(question))

        return str(value_of(await self._take("ask", name, call_id, work)))

    async def sleep(self, name: str, seconds: float) -> None:
        """Like `asyncio.sleep`, with a name that events and the page show."""
        length = float(seconds) if isinstance(seconds, int) else seconds
        call_id = call_id_of(check_id("step's name", name), "sleep", (length,))

        def work() -> TimerWait:
            if seconds != 0:
                check_seconds("Its time", seconds)
            return TimerWait(call_id=call_id, name=name, is_step=True, seconds=seconds)

        await self._take("sleep", name, call_id, work)

    async def receive(self, name: str) -> Any:
        """Waits for the task's next signal of this name, which may have come already, and gives its value as JSON."""
        return value_of(await self._execution.signal(check_id("signal's name", name)))

    async def submit(
        self,
        message: Any,
        *,
        team: str | None = None,
        session_id: str | None = None,
        start_at: datetime | float | None = None,
    ) -> str:
        """For a step's function, as `ToolContext.submit`."""
        if (step := running_step.get()) is None:
            raise InvalidInput("A workflow can submit a task only in a step. Call ctx.submit in a step's function.")
        return await step.ctx.submit(message, team=team, session_id=session_id, start_at=start_at)

    async def _take(self, kind: RequestKind, name: str, call_id: str, work: Callable[[], Work]) -> ToolMessage:
        def checked() -> Work:
            try:
                return work()
            except (InvalidInput, ToolError) as error:
                raise InvalidInput(f"The step {name!r} cannot begin. {error}") from None

        return await self._execution.result_of(kind, name, call_id, checked)


def parsed_once(execution: Execution, key: str, output_type: OutputType, text: str) -> Any:
    """Reads text as a value of a type. What the type makes up, such as a default id, is noted for later runs."""
    if note := execution.notes.find(key):
        return output_type.parse(note.message.content)
    value = output_type.parse(text)
    complete = as_json("value", value)
    if not is_json(text) or msgspec.json.decode(text) != complete:
        with contextlib.suppress(ValueError):
            if output_type.parse(json_text(complete)) == value:  # Not so if it has a secret field.
                execution.notes.add(key, complete)
    return value
