"""What a workflow's code is given."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from teambus_protocol.schema.calls import Delegation, QuestionWait, TimerWait
from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.ids import agent_id
from teambus_protocol.schema.limits import check_flag, check_id, check_message, check_seconds
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.turns import Turn
from teambus_worker.agent.colleagues import named
from teambus_worker.agent.output import OutputType
from teambus_worker.tools.options import needs_approval
from teambus_worker.workflow.run import Run, Work
from teambus_worker.workflow.steps import Code, call_id_of, value_of


@dataclass(frozen=True)
class Reply:
    content: str
    output: Any = None
    """If the member has an `output_type`, a value of it."""


class WorkflowContext:
    """Each method is a step. Its name is its identity, and once it has finished it gives its stored result."""

    def __init__(self, run: Run, turn: Turn, output_types: Mapping[str, OutputType]) -> None:
        self._run, self._turn, self._output_types = run, turn, output_types
        self.task_id, self.session_id = turn.task_id, turn.session_id
        self.context: Json = copy.deepcopy(turn.context)
        """A copy of the session's context as it is now. If a tool may change it, read it in a step."""

    async def step(self, name: str, fn: Callable[..., Any], *args: Any, idempotent: bool = False) -> Any:
        """Runs `fn(*args)` once, and gives its value as JSON holds it.

        Raises `StepFailed` if it raised, and `OutcomeUnknown` if a crash cut it off and it is not `idempotent`.
        """

        def work(_: str) -> Code:
            check_flag("idempotent", idempotent)
            if not callable(fn):
                raise InvalidInput(f"It needs a function, not a {type(fn).__name__}: ctx.step(name, fn, *args).")
            if needs_approval(fn):
                raise InvalidInput("Its function needs approval, which a step cannot ask for. Give it to an Agent.")
            return Code(fn, args, idempotent)

        return await self._take(name, "step", args, work)

    async def call(self, name: str, member: Any, message: str) -> Reply:
        """Has a member, or the member of that name, answer the message. Raises `MemberFailed`."""
        label = str(getattr(member, "_label", None) or getattr(member, "name", member))

        def work(call_id: str) -> Delegation:
            if not (members := self._turn.team_tools[0].members):
                raise InvalidInput(f"The workflow has no members. Add {label!r}: Workflow(fn, members=[...]).")
            called = named(label, members, self._turn.former)
            return Delegation(
                call_id=call_id, name=name, is_step=True, members=(called,), request=check_message(message)
            )

        reply = Reply(**await self._take(name, "call", (agent_id(label), message), work))
        if output_type := self._output_types.get(agent_id(label)):
            with contextlib.suppress(ValueError):  # The type may have changed since.
                return Reply(reply.content, output_type.parse(reply.content))
        return reply

    async def ask(self, name: str, question: str) -> str:
        """Waits for the user's answer."""

        def work(call_id: str) -> QuestionWait:
            return QuestionWait(call_id=call_id, name=name, is_step=True, text=check_message(question))

        return str(await self._take(name, "ask", (question,), work))

    async def sleep(self, name: str, seconds: float) -> None:
        def work(call_id: str) -> TimerWait:
            if seconds != 0:
                check_seconds("Its time", seconds)
            return TimerWait(call_id=call_id, name=name, is_step=True, seconds=seconds)

        await self._take(name, "sleep", (float(seconds) if isinstance(seconds, int) else seconds,), work)

    async def _take(self, name: str, kind: str, arguments: tuple[Any, ...], work: Callable[[str], Work]) -> Any:
        call_id = call_id_of(check_id("step's name", name), kind, arguments)

        def checked() -> Work:
            try:
                return work(call_id)
            except (InvalidInput, ToolError) as error:
                raise InvalidInput(f"The step {name!r} cannot begin. {error}") from None

        return value_of(await self._run.result_of(name, call_id, checked))
