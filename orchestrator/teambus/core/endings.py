"""How turns, threads and tasks end, well or badly."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from teambus.core.budget import Budget, whose
from teambus.core.decision import Close, Decision
from teambus.core.kinds.base import labelled
from teambus.core.policy import checked_answer, passed
from teambus.core.state import ROOT, descendants
from teambus.core.waits import abandon_waits
from teambus_protocol.schema import changes as c, step_results, wording
from teambus_protocol.schema.commands import Interaction
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolCall, ToolMessage, unanswered
from teambus_protocol.schema.results import Failure, MemberResponse, Result, Status, Usage
from teambus_protocol.schema.text import cut
from teambus_protocol.schema.turns import Step, in_call_order, limited_to, messages_of

_DONE = re.compile(r"\W*\bDONE\b\W*$")


def end_turn(d: Decision, at: int, steps: tuple[Step, ...], interrupted: bool, **known: Any) -> None:
    """`known` are the fields of `TurnEnded` that only a worker's report can give."""
    turn = d.thread(at).turn
    assert turn
    if turn.context_keys is not None:
        steps = tuple(limited_to(turn.context_keys, step) for step in steps)
    known |= {"guarded": d.task.guarded, "interrupted": interrupted}
    cut_off = tuple(_calls_under_way(d, at, steps)) if interrupted else ()
    d.record(c.TurnEnded(d.task.id, at, turn.number, turn.agent_name, steps, cut_off=cut_off, **known))


def _calls_under_way(d: Decision, at: int, steps: tuple[Step, ...]) -> Iterator[ToolCall]:
    """The open calls that run code, with the arguments that they run with."""
    thread, team = d.thread(at), d.team_of(at)
    tools = d.kind_of(team).tools(team, thread.agent_id) if team and thread.assignment.part == "team" else ()
    for call in unanswered((*thread.messages, *messages_of(steps))):
        verdict = thread.verdicts.get(call.id)
        runs = verdict is None or (verdict.approved and verdict.answer is None)
        if runs and all(tool.spec.name != call.name for tool in tools):
            changed = verdict.arguments if verdict else None
            yield ToolCall(call.id, call.name, call.arguments if changed is None else changed)


def cut_turns(d: Decision, threads: list[int], why: str) -> None:
    """Stops whatever turns these threads have open, and keeps the steps that those had finished."""
    numbers = {at: turn.number for at in threads if (turn := d.thread(at).turn)}
    if numbers:
        for at, closed in zip(numbers, d.ask(Close(tuple(numbers.values()))), strict=True):
            end_turn(d, at, in_call_order(closed.steps, d.thread(at).messages), closed.interrupted)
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
    if status == "done":
        if isinstance(answer := checked_answer(d, content, output), Failure):
            d.record(c.AnswerRefused(task.id, ROOT))
            status, error, answer = "failed", answer, (policy.ban_message, None)
        content, output = answer
    elif not task.guarded:
        said = [m.content for m in task.threads[ROOT].messages if isinstance(m, AssistantMessage) and m.content]
        content = said[-1] if said else ""

    given = [answer.response for answer in sorted(task.responses, key=lambda answer: answer.thread)]
    responses = [
        replace(each, content=passed(d, "output", each.content) or policy.ban_message) if each.content else each
        for each in given
    ]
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
        warnings=list(task.warnings),
    )
    d.record(c.TaskFinished(result))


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


def past_count(d: Decision, at: int, agent_name: str, name: str, budget: Budget) -> None:
    what = "model calls" if name == "model_calls" else "transfers and delegations"
    cause = f"The {whose(d.task, budget.thread)} reached its limit of {budget.limit} {what}."
    past_limit(d, at, agent_name, budget.thread, f"{cause} If it is not going in circles, raise Limits({name}=...).")


def past_limit(d: Decision, at: int, agent_name: str, owner: int, cause: str) -> None:
    """The outermost team's limit ends the task. A nested team's fails its threads one by one, up to its leader's."""
    if owner == ROOT:
        end_task(d, "failed", Failure("limit", cause))
    else:
        end_thread(d, at, agent_name, error=Failure("limit", cause))
