"""How turns, threads and tasks end, well or badly."""

import re
from typing import Any

from msgspec.structs import replace

from teambus.core.budget import Budget
from teambus.core.decision import Close, Decision, Validate
from teambus.core.kinds.base import labelled
from teambus.core.state import ROOT, descendants
from teambus.core.waits import abandon_waits
from teambus_protocol.schema import changes as c, step_results, wording
from teambus_protocol.schema.commands import Interaction
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolMessage, unanswered
from teambus_protocol.schema.results import Failure, MemberResponse, Result, Status, Usage
from teambus_protocol.schema.text import cut
from teambus_protocol.schema.turns import Step, in_call_order

_DONE = re.compile(r"\W*\bDONE\b\W*$")


def end_turn(d: Decision, at: int, steps: tuple[Step, ...], recoveries: int, interrupted: bool) -> None:
    turn = d.thread(at).turn
    assert turn
    d.record(c.TurnEnded(d.task.id, at, turn.number, turn.agent_name, steps, recoveries, d.task.guarded, interrupted))


def cut_turns(d: Decision, threads: list[int], why: str) -> None:
    """Stops whatever turns these threads have open, and keeps the steps that those had finished."""
    numbers = {at: turn.number for at in threads if (turn := d.thread(at).turn)}
    if numbers:
        for at, closed in zip(numbers, d.ask(Close(tuple(numbers.values()))), strict=True):
            end_turn(d, at, in_call_order(closed.steps, d.thread(at).messages), 0, closed.interrupted)
            close_calls(d, at, why)


def close_calls(d: Decision, at: int, why: str) -> None:
    """Gives every open call a result, since no model server accepts a call without one."""
    thread = d.thread(at)
    if calls := unanswered(thread.messages):
        ran = "It was not run" if thread.waits else "Its outcome is unknown"
        results = (
            ToolMessage(call.id, call.name, labelled(answers))
            if (answers := _answers_to(call.id, thread.returned))
            else ToolMessage(call.id, call.name, f"This call did not finish, because {why}. {ran}.", error=True)
            for call in calls
        )
        d.record(c.MessagesAdded(d.task.id, at, tuple(results)))


def end_thread(
    d: Decision, at: int, agent_name: str, content: str = "", output: Any = None, error: Failure | None = None
) -> None:
    """Hands a thread's answer, or its failure, to whoever asked for it."""
    task, work = d.task, d.thread(at).assignment
    if work.parent is None:
        end_task(d, "failed" if error else "done", error, agent_name, content, output)
    elif work.part == "reasoner":
        _end_reasoning_step(d, at, work.parent, agent_name, content, error)
    else:
        if d.thread(at).under_way:
            cut_turns(d, below := descendants(task.threads, at), "the workflow that asked for it has ended")
            abandon_waits(d, [at, *below])
        leader = d.thread(work.parent)
        path, request = leader.assignment.path, cut(work.request, 2000)
        said = Interaction(path, task.id, work.member_id, work.label, request, cut(content, 8000))
        interaction = None if error else said
        d.record(c.MemberReturned(task.id, at, MemberResponse(work.label, content, error), interaction, task.guarded))
        if step := leader.under_way.get(work.call_id):
            result = step_results.of_member(work.call_id, step, work.label, content, output, error)
            d.record(c.StepEnded(task.id, work.parent, result))
        elif not any(thread.assignment.parent == work.parent for thread in d.task.threads.values()):
            _resume_leader(d, work.parent, agent_name, output)


def _resume_leader(d: Decision, at: int, agent_name: str, output: Any) -> None:
    leader = d.thread(at)
    kind, calls, first = d.kind_of(d.team_of(at)), unanswered(leader.messages), leader.returned[0].response
    if kind.forwards and not first.error:
        forwarded = ToolMessage(calls[0].id, calls[0].name, wording.forwarded(first.agent_name))
        d.record(c.MessagesAdded(d.task.id, at, (forwarded, AssistantMessage(first.content, agent_name=agent_name))))
        end_thread(d, at, agent_name, first.content, output)
        return
    results: list[Message] = []
    for call in calls:
        answers = _answers_to(call.id, leader.returned)
        failed = all(answer.error for answer in answers)
        results.append(ToolMessage(call.id, call.name, kind.after_members(answers), failed))
    d.record(c.MessagesAdded(d.task.id, at, tuple(results)))


def _answers_to(call_id: str, returned: tuple[c.Returned, ...]) -> list[MemberResponse]:
    return [each.response for each in sorted(returned, key=lambda each: each.thread) if each.call_id == call_id]


def _end_reasoning_step(
    d: Decision, at: int, leader: int, agent_name: str, content: str, error: Failure | None
) -> None:
    team = d.team_of(at)
    bounds, step = team and team.reasoning, len(d.thread(leader).thoughts) + 1
    satisfied = _DONE.search(content[-200:]) is not None
    done = bool(error) or not bounds or step >= bounds.max_steps or (satisfied and step >= bounds.min_steps)
    thought = cut(content[: content.rfind("DONE")].rstrip(" \n*") if satisfied else content, 8000)
    d.record(c.Reasoned(d.task.id, at, agent_name, thought, done, d.task.guarded))
    if error:
        end_thread(d, leader, agent_name, error=error)


def end_task(
    d: Decision, status: Status, error: Failure | None, agent_name: str = "", content: str = "", output: Any = None
) -> None:
    team, policy = d.team, d.team.policy
    why = "the task was cancelled" if status == "cancelled" else "the task failed"
    cut_turns(d, list(d.task.threads), why)
    close_calls(d, ROOT, why)
    task = d.task
    if status == "done" and not d.allows("output", content):
        d.record(c.AnswerRefused(task.id, ROOT))
        status, error, content, output = "failed", refusal(d, Validate("output", content)), policy.ban_message, None
    elif status != "done" and not task.guarded:
        said = [m.content for m in task.threads[ROOT].messages if isinstance(m, AssistantMessage) and m.content]
        content = said[-1] if said else ""

    given = [answer.response for answer in sorted(task.responses, key=lambda answer: answer.thread)]
    refused = {each.content for each in given if each.content and not d.allows("output", each.content)}
    responses = [replace(each, content=policy.ban_message) if each.content in refused else each for each in given]
    active = d.state.active(team)
    if d.kind_of(team).starts_over(team, status) and active is not team.default and not task.redirected:
        stack = (*d.state.memory.stack, team.default.id)
        d.record(c.AgentChanged(stack, active.name, team.default.name, "fallback", task.id))
    result = Result(
        status=status,
        content=content,
        output=output,
        agent_name=agent_name or active.name,
        task_id=task.id,
        session_id=d.session_id,
        transfers=list(task.transfers),
        member_responses=responses,
        usage=sum(task.usage.values(), Usage()),
        usage_by_agent=task.usage,
        error=error,
    )
    d.record(c.TaskFinished(result))


def refusal(d: Decision, refused: Validate) -> Failure:
    if d.team.policy.auto_ban:
        d.record(c.BanSet(True))
    what, reason = "message" if refused.direction == "input" else "answer", d.ask(refused)
    return Failure("policy", f"The team's policy refused the {what}" + (f": {reason}" if reason else "."))


def overdue(d: Decision, at: int, turn: c.OpenTurn, waited_for: str) -> None:
    """A turn's time is up: either the whole task's, or only what its leader allows a member."""
    if turn.deadline < d.task.deadline:
        cause = f"It passed the team's member_timeout, or a nested team's deadline, while waiting for {waited_for}."
        end_thread(d, at, turn.agent_name, error=Failure("deadline", cause))
    else:
        past_deadline(d, waited_for)


def past_deadline(d: Decision, waited_for: str) -> None:
    cause = f"The task passed its deadline of {d.team.limits.deadline:g} s while waiting for {waited_for}."
    end_task(d, "failed", Failure("deadline", f"{cause} Check `teambus agents`, or raise Limits(deadline=...)."))


def past_limit(d: Decision, at: int, agent_name: str, name: str, budget: Budget) -> None:
    """The outermost team's limit ends the task. A nested team's fails its threads one by one, up to its leader's."""
    what = "model calls" if name == "model_calls" else "transfers and delegations"
    whose = "task" if budget.thread == ROOT else f"team {d.thread(budget.thread).assignment.label}"
    cause = f"The {whose} reached its limit of {budget.limit} {what}."
    error = Failure("limit", f"{cause} If it is not going in circles, raise Limits({name}=...).")
    if budget.thread == ROOT:
        end_task(d, "failed", error)
    else:
        end_thread(d, at, agent_name, error=error)
