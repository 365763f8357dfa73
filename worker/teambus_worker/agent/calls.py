"""Running the tool calls of one reply. Whatever a tool does, the model gets a result."""

import copy
import time
from typing import Any

import anyio

from teambus_protocol.bus.jetstream import Conflict
from teambus_protocol.schema import wording
from teambus_protocol.schema.attachments import check_attachments
from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.limits import check_size
from teambus_protocol.schema.messages import MAX_SHOWN_CHARS, Attachment, Json, ToolCall, ToolMessage
from teambus_protocol.schema.text import cut, encodable, json_text
from teambus_protocol.schema.turns import ToolStep, Turn
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.colleagues import named
from teambus_worker.agent.turn_context import TurnContext
from teambus_worker.tools.base import Addressee, ToolContext, Transfer
from teambus_worker.tools.context import changes_to
from teambus_worker.tools.invoke import guarded, invoke
from teambus_worker.tools.results import as_text, attachments_of, mentioning
from teambus_worker.tools.toolbox import Toolbox

_NO_CONTEXT = ToolContext("", "", "")
UNKNOWN_OUTCOME = (
    "A crash interrupted this call, and its outcome is unknown: it may or may not have taken effect. "
    "It was not run again. Check before you repeat it."
)


def accepts(toolbox: Toolbox, name: str, arguments: Json) -> bool:
    try:
        toolbox.tools[name].bind(arguments, _NO_CONTEXT)
    except Exception:
        return False
    return True


def unknown_outcome(call: ToolCall, arguments: Json) -> ToolStep:
    message = ToolMessage(call.id, call.name, UNKNOWN_OUTCOME, error=True)
    return ToolStep(message, interrupted=True, started=time.time(), arguments=arguments)


async def run_calls(toolbox: Toolbox, active: ActiveTurn, calls: list[ToolCall], passed: set[str]) -> None:
    """Runs the calls at once, and stores each result as it comes. Those that have `passed` need no approval."""
    before = active.context

    async def run(call: ToolCall, context: TurnContext) -> None:
        await active.record(await _step(toolbox, active, call, before, context, call.id in passed))

    contexts = [active.tool_context(call.id, call, in_parallel=len(calls) > 1) for call in calls]
    if len(calls) == 1:
        return await run(calls[0], contexts[0])
    try:
        await anyio.gather(*map(run, calls, contexts))
    except* Conflict:
        raise Conflict from None


async def _step(
    toolbox: Toolbox, active: ActiveTurn, call: ToolCall, before: Json, context: TurnContext, has_passed: bool
) -> ToolStep:
    started, tool, verdict = time.time(), toolbox.tools.get(call.name), active.turn.verdicts.get(call.id)
    arguments, note = call.arguments, ""
    if verdict and verdict.arguments is not None:
        arguments = verdict.arguments or {}
        note = f"A person changed this call's arguments to {json_text(arguments)}. The outcome with those:\n"

    def step(content: str, *files: Attachment, error: bool = False, **fields: Any) -> ToolStep:
        message = ToolMessage(call.id, call.name, cut(note + content, MAX_SHOWN_CHARS), error, files)
        fields |= {"usage": context.added_usage(), "denied": bool(verdict and not verdict.approved)}
        seconds = time.time() - started
        return ToolStep(message, started=started, seconds=seconds, arguments=arguments if verdict else None, **fields)

    try:
        if tool is None:
            offered = [*toolbox.tools, *(team_tool.spec.name for team_tool in active.turn.team_tools)]
            raise ToolError(f"You have no tool {call.name!r}. Your tools are: {', '.join(offered) or 'none'}.")
        if call.malformed is not None:
            raise ToolError(f"The arguments are not a whole JSON object: {cut(call.malformed, 500)}")
        if verdict and verdict.expired:
            raise ToolError("Nobody approved this call in time, so it was not run.")
        if verdict and not verdict.approved:
            reason = verdict.reason and f" Reason: {verdict.reason}"
            raise ToolError(f"A person denied this call, so it was not run.{reason}")
        if verdict and verdict.answer is not None:
            return step(verdict.answer)
        bound = guarded(lambda: tool.bind(copy.deepcopy(arguments) if verdict else arguments, context))
        if tool.options.approval and not (verdict or has_passed):  # Its arguments seemed wrong a moment ago.
            raise ToolError("This call needs a person's approval, so it was not run. Make it again.")
        if active.interrupted and not tool.options.idempotent:
            return step(UNKNOWN_OUTCOME, error=True, interrupted=True)
        active.progress.tool_started(ToolCall(call.id, call.name, arguments))
        with anyio.move_on_after(tool.options.timeout) as timer, active.in_span(call):
            value = await invoke(bound, users_own=call.name in toolbox.functions)
        if timer.cancelled_caught:
            late = f"Error: The call timed out after {tool.options.timeout:g} s. It may or may not have taken effect."
            return step(late, error=True, abandoned=not tool.options.idempotent)
        transfer = transfer_in(value, active.turn)
        value = wording.transferred(transfer) if transfer else "Done." if value is None else value
        files = check_attachments(attachments_of(value))
        content = guarded(lambda: as_text(mentioning(value) if files else value))
        check_size("tool's result", len(content.encode()))
        change = changes_to(before, context.context)
        return step(content, *[await active.store(file) for file in files], transfer=transfer, context=change)
    except (ToolError, InvalidInput) as error:
        return step(f"Error: {encodable(str(error))}", error=True)


def transfer_in(value: object, turn: Turn) -> str | None:
    if isinstance(value, Transfer | Addressee):
        name = value.agent_name if isinstance(value, Transfer) else value.name
        return named(str(name), turn.transfer_targets, turn.former).name
    return None
