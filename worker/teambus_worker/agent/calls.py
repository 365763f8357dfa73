"""Running the tool calls of one reply. Whatever a tool does, the model gets a result."""

import contextlib
import copy
import functools
import time
from collections.abc import Callable
from typing import Any

import anyio
from msgspec.structs import replace

from teambus_protocol.bus.jetstream import Conflict
from teambus_protocol.schema import wording
from teambus_protocol.schema.attachments import check_attachments
from teambus_protocol.schema.calls import CodeCall
from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.limits import check_size
from teambus_protocol.schema.messages import MAX_SHOWN_CHARS, Json, ToolCall, ToolMessage
from teambus_protocol.schema.steps import ToolStep
from teambus_protocol.schema.text import cut, encodable, json_text
from teambus_protocol.schema.turns import Turn
from teambus_protocol.storage.journal import TurnHalted
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.colleagues import named
from teambus_worker.agent.run_once import CutOff, Finished, Raised, ResultWithheld, TimedOut, run_once
from teambus_worker.agent.turn_context import TurnContext
from teambus_worker.tools.base import Addressee, Tool, ToolContext, Transfer, Unanswered
from teambus_worker.tools.invoke import invoke, with_errors_explained
from teambus_worker.tools.results import as_text, attachments_of, mentioning
from teambus_worker.tools.rules import values_in
from teambus_worker.tools.toolbox import Toolbox

_NO_CONTEXT = ToolContext("", "", "")
UNKNOWN_OUTCOME = (
    "This call was interrupted, and its outcome is unknown: it may or may not have taken effect. "
    "It was not run again. Check before you repeat it."
)
_EARLIER_TRY = (
    "An earlier try of this call was cut off, and its outcome is unknown: it may or may not have taken effect."
)


def accepts(toolbox: Toolbox, name: str, arguments: Json) -> bool:
    try:
        toolbox.tools[name].bind(arguments, _NO_CONTEXT)
    except Exception:
        return False
    return True


async def run_calls(toolbox: Toolbox, active: ActiveTurn, calls: list[ToolCall], passed: set[str]) -> None:
    """Runs the calls at once, and stores each result as it comes. Those that have `passed` need no approval."""

    async def run(call: ToolCall, context: TurnContext) -> None:
        with contextlib.suppress(TurnHalted):  # It stays without a result, and the calls beside it finish.
            await active.record(await _ToolRun(toolbox, active, call, context).step(has_passed=call.id in passed))

    contexts = [active.tool_context(call.id, call, in_parallel=len(calls) > 1) for call in calls]
    if len(calls) == 1:
        return await run(calls[0], contexts[0])
    try:
        await anyio.gather(*map(run, calls, contexts))
    except* Conflict:
        raise Conflict from None


def transfer_in(value: object, turn: Turn) -> str | None:
    if isinstance(value, Transfer | Addressee):
        name = value.agent_name if isinstance(value, Transfer) else value.name
        return named(str(name), turn.transfer_targets, turn.former).name
    return None


class _ToolRun:
    """One call of a tool, from the checks on it to the step that ends it."""

    def __init__(self, toolbox: Toolbox, active: ActiveTurn, call: ToolCall, context: TurnContext) -> None:
        self._toolbox, self._active, self._call, self._context = toolbox, active, call, context
        self._started = time.time()
        self._verdict = verdict = active.verdict(call.id)
        self._is_denied = bool(verdict and not verdict.approved)
        self._was_cut_off = bool(active.cut_off(call.id)) and not self._is_denied
        self._changed_arguments = verdict.arguments if verdict else None
        self._arguments = call.arguments if self._changed_arguments is None else self._changed_arguments

    async def step(self, *, has_passed: bool) -> ToolStep:
        call = self._call
        if self._verdict and self._verdict.answer is not None:
            return self._ended(self._verdict.answer)
        try:
            tool, bound = self._bind(has_passed=has_passed)
        except (ToolError, InvalidInput) as refusal:
            return self._failed(refusal)
        ending = await run_once(
            self._active,
            CodeCall(call_id=call.id, name=call.name, arguments=self._arguments),
            self._context,
            functools.partial(invoke, bound, users_own=call.name in self._toolbox.functions),
            idempotent=tool.options.idempotent,
            timeout=tool.options.timeout,
            for_hooks=self._as_the_tool_gets_them(tool) if self._active.hooks else None,
        )
        match ending:
            case Finished():
                return await self._finished(ending)
            case ResultWithheld(context, cause):
                step = self._ended(f"This call ran, and had whatever effect it has. Its result is not shown. {cause}")
                return replace(step, context=context, not_stored=cause)
            case Raised(error):
                return replace(self._failed(error), abandoned=isinstance(error, Unanswered))
            case TimedOut():
                late = f"The call timed out after {tool.options.timeout:g} s. It may or may not have taken effect."
                return replace(self._ended(f"Error: {late}", error=True), abandoned=True)
            case CutOff():
                return replace(self._ended(UNKNOWN_OUTCOME, error=True), interrupted=True)

    def _bind(self, *, has_passed: bool) -> tuple[Tool, Callable[[], Any]]:
        """Returns the tool, and its function with the call's arguments. Raises if the call is not to run."""
        call, verdict = self._call, self._verdict
        if (tool := self._toolbox.tools.get(call.name)) is None:
            specs = (*self._toolbox.specs, *(team_tool.spec for team_tool in self._active.turn.team_tools))
            offered = [spec.name for spec in specs]
            raise ToolError(f"You have no tool {call.name!r}. Your tools are: {', '.join(offered) or 'none'}.")
        if call.malformed is not None:
            raise ToolError(f"The arguments are not a whole JSON object: {cut(call.malformed, 500)}")
        if verdict and verdict.expired:
            raise ToolError("Nobody approved this call in time, so it was not run.")
        if verdict and not verdict.approved:
            reason = verdict.reason and f" Reason: {verdict.reason}"
            raise ToolError(f"A person denied this call, so it was not run.{reason}")
        arguments = copy.deepcopy(self._arguments) if verdict else self._arguments
        bound = with_errors_explained(lambda: tool.bind(arguments, self._context))
        will_run = tool.options.idempotent or not self._was_cut_off
        if tool.options.approval and will_run and not (verdict or has_passed):  # Its arguments seemed wrong just now.
            raise ToolError("This call needs a person's approval, so it was not run. Make it again.")
        return tool, bound

    def _as_the_tool_gets_them(self, tool: Tool) -> Json:
        """Returns a copy of the arguments, converted and with defaults, and without what the model cannot set."""
        bound = tool.bind(copy.deepcopy(self._arguments), _NO_CONTEXT)
        if not isinstance(bound, functools.partial) or (values := values_in(bound)) is None:
            return self._arguments
        names = {*tool.spec.parameters.get("properties", ()), *bound.keywords}
        return {name: value for name, value in values.items() if name in names and value is not _NO_CONTEXT}

    async def _finished(self, ending: Finished[Any]) -> ToolStep:
        """The call has taken effect, so the model is told that it ran even if its value is of no use."""
        try:
            transfer = transfer_in(ending.value, self._active.turn)
            value = wording.transferred(transfer) if transfer else "Done." if ending.value is None else ending.value
            files = check_attachments(attachments_of(value))
            content = with_errors_explained(lambda: as_text(mentioning(value) if files else value))
            check_size("tool's result", len(content.encode()))
        except (ToolError, InvalidInput) as error:
            problem = encodable(str(error))
            step = self._ended(f"This call ran, and had whatever effect it has. Its result is of no use: {problem}")
            return replace(step, context=ending.context, not_stored=problem)
        step = self._ended(content)
        stored = tuple([await self._active.store(file) for file in files])
        message = replace(step.message, attachments=stored, transfer="made" if transfer else None)
        if (tool := self._toolbox.tools.get(self._call.name)) and tool.options.recalls:
            message = replace(message, kind="recalled")
        return replace(step, message=message, transfer=transfer, context=ending.context, not_stored=ending.not_stored)

    def _failed(self, error: Exception) -> ToolStep:
        content = f"Error: {encodable(str(error))}"
        if self._was_cut_off:
            return replace(self._ended(f"{_EARLIER_TRY}\n{content}", error=True), interrupted=True)
        return self._ended(content, error=True)

    def _ended(self, content: str, *, error: bool = False) -> ToolStep:
        if self._changed_arguments is not None:
            changed = json_text(self._changed_arguments)
            content = f"A person changed this call's arguments to {changed}. The outcome with those:\n{content}"
        return ToolStep(
            ToolMessage(self._call.id, self._call.name, cut(content, MAX_SHOWN_CHARS), error),
            started=self._started,
            seconds=time.time() - self._started,
            arguments=self._arguments if self._verdict or self._was_cut_off else None,
            denied=self._is_denied,
            usage=self._context.added_usage(),
        )
