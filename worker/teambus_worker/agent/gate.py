"""What the calls of one reply must wait for, before any of them runs."""

import copy

from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.turns import Awaited, Waiting
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.calls import accepts, unknown_outcome
from teambus_worker.tools.base import Tool
from teambus_worker.tools.toolbox import Toolbox


async def pass_gate(toolbox: Toolbox, active: ActiveTurn, calls: list[ToolCall]) -> Waiting | set[str]:
    """The waits or, if there are none, the ids of the calls that their tools' rules let pass.

    Nobody is asked about a call that would be refused anyway.
    """
    waits, passed = list[Awaited](), set[str]()
    for call in calls:
        tool = toolbox.tools.get(call.name)
        if not (tool and (tool.options.approval or tool.options.asks_user)) or call.id in active.turn.verdicts:
            continue
        if call.malformed is not None or not accepts(toolbox, call.name, call.arguments):
            continue
        if tool.options.asks_user:
            waits.append(Awaited("question", call, question=call.arguments["question"]))
        elif await _rules_let_pass(tool, call, active):
            passed.add(call.id)
        else:
            waits.append(Awaited("approval", call, tool.options.approval_timeout, parameters=tool.spec.parameters))
    return Waiting(tuple(waits)) if waits else passed


async def note_passage(toolbox: Toolbox, active: ActiveTurn, calls: list[ToolCall]) -> None:
    """After a crash the rules might answer otherwise, and a call that had run would be approved and run again."""
    tools = [(call, toolbox.tools.get(call.name)) for call in calls]
    changed = {id: verdict.arguments for id, verdict in active.turn.verdicts.items() if verdict.arguments is not None}
    risky = [call for call, tool in tools if tool and not tool.options.idempotent]
    await active.begin([unknown_outcome(call, changed.get(call.id, call.arguments)) for call in risky])


async def _rules_let_pass(tool: Tool, call: ToolCall, active: ActiveTurn) -> bool:
    for rule in tool.options.rules:
        if not await rule.lets_pass(tool.bind(copy.deepcopy(call.arguments), active.tool_context(call.id))):
            return False
    return bool(tool.options.rules)
