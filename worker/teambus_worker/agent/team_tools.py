"""Calls to the tools that come with a turn: transfers, delegations and a leader's notes. These run no code."""

from collections.abc import Sequence

from teambus_protocol.schema import turns as t, wording
from teambus_protocol.schema.calls import Delegation
from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.messages import (
    MAX_SHOWN_CHARS,
    Message,
    ToolCall,
    ToolMessage,
    current_request,
    unanswered,
)
from teambus_protocol.schema.steps import ModelStep, Step, ToolStep, not_made
from teambus_protocol.schema.text import cut
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.colleagues import meant, named
from teambus_worker.models.base import Route
from teambus_worker.tools.results import as_text


def routes_of(turn: t.Turn, request: str) -> tuple[Route, ...]:
    """Each way in which the agent can pass on the request as it stands."""
    if not turn.routes:
        return ()
    task, routes = {"task_description": request}, []
    for tool in turn.team_tools:
        name = tool.spec.name
        if tool.effect == "collaborate":
            of_all = turn.routing_hints.values()
            examples = tuple(example for hints in of_all for example in hints.examples)
            hints = t.RoutingHints(examples, tuple(about for hints in of_all for about in hints.tools))
            routes.append(Route("all", "the whole team", "; ".join(m.role for m in tool.members), name, task, hints))
        for member in tool.members if tool.effect in ("transfer", "forward", "delegate") else ():
            arguments = {} if tool.effect == "transfer" else {"member_id": member.id}
            arguments |= task if tool.effect == "delegate" else {}
            hints = turn.routing_hints.get(member.id, t.RoutingHints())
            routes.append(Route(member.id, member.name, member.role, name, arguments, hints))
    return tuple(routes)


async def settle(active: ActiveTurn) -> t.Transferred | t.Suspended | None:
    """Answers the team's calls in the last reply, once the agent's own have their results.

    Results are journalled only if the turn goes on. If it ends here, a successor would work out the same ones.
    """
    tools = {tool.spec.name: tool for tool in active.turn.team_tools}
    answers: list[ToolStep] = []
    delegations: list[Delegation] = []
    for call in unanswered(active.messages):
        try:
            match _answer(tools[call.name], call, active, forwarded=bool(delegations)):
                case ToolStep() as step:
                    answers.append(step)
                case Delegation() as delegation:
                    delegations.append(delegation)
        except ToolError as error:
            answers.append(ToolStep(ToolMessage(call.id, call.name, f"Error: {error}", error=True)))

    transfers = [step for step in (*active.results, *answers) if isinstance(step, ToolStep) and step.transfer]
    if not delegations and not transfers:
        for step in answers:
            await active.record(step)
        return None
    active.set_results([*active.results, *answers])
    if delegations:
        return t.Suspended(tuple(delegations))
    first, *others = [step for step in active.results if isinstance(step, ToolStep) and step.transfer]
    why = f"the conversation went to {first.transfer}"
    active.set_results([not_made(step, why) if step in others else step for step in active.results])
    return t.Transferred(named(first.transfer or "", active.turn.transfer_targets))


def brief_in(turn: t.Turn, history: Sequence[Message], steps: Sequence[Step]) -> str | None:
    """The shared context that the leader last set in this turn."""
    if not (setters := {tool.spec.name for tool in turn.team_tools if tool.effect == "brief"}):
        return None
    replies = [step.message for step in steps if isinstance(step, ModelStep)]
    calls = [*unanswered(history), *(call for reply in replies for call in reply.calls)]
    states = [call.arguments["state"] for call in calls if call.name in setters and "state" in call.arguments]
    return cut(as_text(states[-1]), MAX_SHOWN_CHARS) if states else None


def _answer(tool: t.TeamTool, call: ToolCall, active: ActiveTurn, *, forwarded: bool) -> ToolStep | Delegation:
    def argument(name: str) -> str:
        if call.malformed is not None:
            raise ToolError(f"The arguments are not a whole JSON object: {cut(call.malformed, 500)}")
        if call.arguments.get(name) is None or (call.arguments[name] == "" and name != "state"):
            raise ToolError(f"{call.name} needs {name!r}.")
        return as_text(call.arguments[name])

    match tool.effect:
        case "transfer":
            name = tool.members[0].name
            return ToolStep(ToolMessage(call.id, call.name, wording.transferred(name), transfer="made"), transfer=name)
        case "inform" | "brief":
            if tool.effect == "brief":
                argument("state")
            return ToolStep(ToolMessage(call.id, call.name, tool.reply))
        case "forward":
            if forwarded:
                raise ToolError("This was not forwarded: the task already went to another member.")
            member = meant(argument("member_id"), tool.members, active.turn.former)
            return Delegation(call_id=call.id, members=(member,), request=current_request(active.messages))
        case "delegate" | "collaborate":
            members = tool.members
            if tool.effect == "delegate":
                members = (meant(argument("member_id"), members, active.turn.former),)
            request = argument("task_description")
            if expected := call.arguments.get("expected_output"):
                request += f"\n\nExpected output: {as_text(expected)}"
            return Delegation(call_id=call.id, members=members, request=request)
