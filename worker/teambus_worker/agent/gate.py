"""What the calls of one reply must wait for, before any of them runs."""

import copy
from collections.abc import Sequence

from teambus_protocol.schema.calls import AnyWait, ApprovalWait, CodeCall, QuestionWait
from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.turns import Suspended
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.calls import accepts
from teambus_worker.tools.base import Tool
from teambus_worker.tools.toolbox import Toolbox


async def pass_gate(toolbox: Toolbox, active: ActiveTurn, calls: list[ToolCall]) -> Suspended | set[str]:
    """Returns the waits or, if there are none, the ids of the calls that their tools' rules let pass.

    Nobody is asked about a call that would be refused anyway, nor about one that has already begun to run.
    """
    waits: list[AnyWait] = []
    passed: set[str] = set()
    for call in calls:
        tool = toolbox.tools.get(call.name)
        if not (tool and _may_wait(tool)) or active.verdict(call.id):
            continue
        if call.malformed is not None or not accepts(toolbox, call.name, call.arguments):
            continue
        if (begun := active.cut_off(call.id)) and not begun.presumed and not tool.options.idempotent:
            continue
        if tool.options.asks_user:
            waits.append(QuestionWait(call_id=call.id, name=call.name, text=call.arguments["question"]))
        elif await _rules_let_pass(tool, call, active):
            passed.add(call.id)
        else:
            seconds, schema = tool.options.approval_timeout, tool.spec.parameters
            waits.append(
                ApprovalWait(
                    call_id=call.id, name=call.name, seconds=seconds, arguments=call.arguments, parameters=schema
                )
            )
    return Suspended(tuple(waits)) if waits else passed


def calls_that_need_no_gate(toolbox: Toolbox, calls: Sequence[ToolCall]) -> list[CodeCall]:
    """Returns the calls that run as soon as their reply is stored. If any may have to wait, they all may."""
    known = [(call, toolbox.tools[call.name]) for call in calls if call.name in toolbox.tools]
    if any(_may_wait(tool) for _, tool in known):
        return []
    return [CodeCall(call_id=call.id, name=call.name, arguments=call.arguments) for call, _ in known]


def _may_wait(tool: Tool) -> bool:
    return bool(tool.options.approval or tool.options.asks_user)


async def _rules_let_pass(tool: Tool, call: ToolCall, active: ActiveTurn) -> bool:
    for rule in tool.options.rules:
        if not await rule.lets_pass(tool.bind(copy.deepcopy(call.arguments), active.tool_context(call.id))):
            return False
    return bool(tool.options.rules)
