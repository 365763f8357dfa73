"""The one loop of model calls and tool calls.

It looks only at the stored steps to see what comes next, so continuing after a crash is the same as going on.
"""

from msgspec.structs import replace

from teambus_protocol.schema import wording
from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.messages import AssistantMessage, unanswered
from teambus_protocol.schema.results import NO_USAGE, Failure
from teambus_protocol.schema.sent import Sent
from teambus_protocol.schema.spending import GIVE_A_PRICE
from teambus_protocol.schema.steps import ModelStep
from teambus_protocol.schema.turns import Answered, Failed, Halted, Outcome, Stopped, Suspended, Turn
from teambus_worker.agent import strict_routing
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.calls import run_calls
from teambus_worker.agent.gate import calls_that_need_no_gate, pass_gate
from teambus_worker.agent.model_call import call_model
from teambus_worker.agent.prompt import Prompt, ReadyAgent, team_specs_of
from teambus_worker.agent.remember import remember
from teambus_worker.agent.repeats import WAY_OUT
from teambus_worker.agent.team_tools import settle
from teambus_worker.models.base import ModelRequest

TRIES = {"empty": 2, "unrouted": 3, "invalid": wording.OUTPUT_RETRIES + 1}
TRIES_AT_UNKNOWN_TOOLS = 5


async def take_turn(agent: ReadyAgent, active: ActiveTurn) -> Outcome:
    replies, name = active.replies, active.turn.agent_name
    if agent.unpriced and active.turn.needs_prices:
        cause = f"{name} works under a cost limit, and the price of {agent.unpriced[0]!r} is unknown."
        return Failed(Failure("limit", f"{cause} {GIVE_A_PRICE}"))
    try:
        instructions = await agent.instructions(active)
    except ToolError as error:
        return Failed(Failure("agent", f"The instructions of {name} could not be written. {error}"))
    prompt = None
    while True:
        if replies and not (replies[-1].rejected or replies[-1].message.calls):
            answer = replies[-1].message.content
            return Answered(answer, agent.output and agent.output.as_json(answer))

        calls, team_tools = unanswered(active.messages), team_specs_of(agent.toolbox, active.turn).keys()
        may_run = (call for call in calls if not active.is_halted or active.has_started(call.id))
        if own := [call for call in may_run if call.name not in team_tools]:
            if isinstance(passed := await pass_gate(agent.toolbox, active, own), Suspended):
                return passed
            active.between_steps()
            await run_calls(agent.toolbox, active, own, passed)
        if active.is_halted:
            return Halted()
        if (calls or active.steps) and (outcome := await settle(active)):
            return outcome

        if replies and (problem := _hopeless(replies, team_tools | agent.toolbox.tools.keys(), active.turn)):
            return Failed(Failure("model", problem))
        if len(replies) >= active.turn.allowance:
            return Stopped()
        if prompt is None:
            recall = agent.toolbox.spare.name if agent.toolbox.spare else None
            prompt = Prompt(agent, active, instructions, await remember(agent.model, active, recall))
        if active.is_halted:
            return Halted()
        active.between_steps()
        await active.check_spending()
        await agent.toolbox.update()
        if isinstance(step := await _ask_model(agent, active, prompt), Failed):
            return step
        own = [call for call in step.message.calls if call.name not in team_specs_of(agent.toolbox, active.turn)]
        await active.record(step, then_starting=calls_that_need_no_gate(agent.toolbox, own))


async def _ask_model(agent: ReadyAgent, active: ActiveTurn, prompt: Prompt) -> ModelStep | Failed:
    turn, replies, request = active.turn, active.replies, prompt.request()
    choosing = bool(replies) and replies[-1].rejected == "unrouted"
    if choosing:
        request = strict_routing.as_choice(request)
    active.progress.begin_step(len(replies), quiet=turn.must_route)
    blank = ModelStep(AssistantMessage(), sent=Sent("", abridgement=prompt.remembered.abridgement))
    step, reply_usage = await call_model(agent.model, active, request, active.progress, blank, prompt.remembered.note)
    if step.feedback:
        await active.count_failed_call(step.usage)
        return Failed(Failure("model", step.feedback), step)
    if (turn.caps or turn.quotas) and reply_usage == NO_USAGE and not request.record.as_stored:
        cause = (
            f"The model of {turn.agent_name} did not say how many tokens it used, so the task's limit cannot be kept."
        )
        await active.count_failed_call(step.usage)
        return Failed(Failure("limit", f"{cause} Use a server that does, or take the limit off."), step)
    return _judged(agent, active, request, step, choosing)


def _judged(agent: ReadyAgent, active: ActiveTurn, request: ModelRequest, step: ModelStep, choosing: bool) -> ModelStep:
    """The reply as it counts, or marked with why it does not."""
    turn, message = active.turn, step.message
    if message.calls and request.messages[-1] is WAY_OUT:  # It was offered no tools, so only its text counts.
        stuck_on = message.calls[0].name
        message = AssistantMessage(message.content, (), turn.agent_name, message.model)
        step = replace(step, message=message, feedback=f"keeps calling {stuck_on!r}, even with no tools on offer")
    if message.calls:
        return step
    if turn.must_route and request.routes:
        routed = strict_routing.chosen(message, request.routes) if choosing or len(request.routes) == 1 else None
        return replace(step, message=routed) if routed else replace(step, rejected="unrouted")
    if not message.content.strip():
        step = replace(step, rejected="empty")
    elif agent.output:
        try:
            agent.output.as_json(message.content)
        except ValueError as problem:
            step = replace(step, rejected="invalid", feedback=str(problem))
    if step.rejected:
        active.progress.reset()
    return step


def _hopeless(replies: list[ModelStep], tools: set[str], turn: Turn) -> str | None:
    """Why the model should not be asked again, if it should not."""
    name = turn.agent_name
    if (why := replies[-1].rejected) == "abandoned":
        return None
    if why:
        recent = replies[-TRIES[why] :] if why == "empty" else replies
        if sum(reply.rejected == why for reply in recent) < TRIES[why]:
            return None
        return {
            "empty": f"The model of {name} {replies[-1].feedback or 'gave an empty reply twice'}. "
            "Check its chat template and max_tokens.",
            "unrouted": f"The model of {name} chose no member. Use a stronger model, or turn strict_routing off.",
            # The feedback quotes pieces of the answer, in which a policy might not know what it looks for.
            "invalid": wording.never_well_formed(name, "" if turn.guarded else replies[-1].feedback),
        }[why]
    lost = replies[-TRIES_AT_UNKNOWN_TOOLS:]
    if len(lost) == TRIES_AT_UNKNOWN_TOOLS and all(
        reply.message.calls and not any(call.name in tools for call in reply.message.calls) for reply in lost
    ):
        return f"The model of {name} keeps calling {lost[-1].message.calls[0].name!r}, which is not one of its tools."
    return None
