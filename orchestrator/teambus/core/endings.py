"""How turns, threads and tasks end, well or badly."""

import re
from typing import Any

from msgspec.structs import replace

from teambus.core.budget import Budget, whose
from teambus.core.calls import abandon_waits, close_calls, responses_to
from teambus.core.decision import Close, Closed, Decision
from teambus.core.policy import checked_answer, passed
from teambus.core.state import ROOT, descendants
from teambus.core.warnings import added, of_calls_cut_off_earlier
from teambus_protocol.schema import changes as c, step_results, wording
from teambus_protocol.schema.calls import CodeCall, MemberCall
from teambus_protocol.schema.commands import Interaction
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolMessage, unanswered
from teambus_protocol.schema.results import Failure, MemberResponse, Result, Status, Usage
from teambus_protocol.schema.steps import in_call_order, limited_to, messages_of
from teambus_protocol.schema.text import cut

_DONE = re.compile(r"\W*\bDONE\b\W*$")


def end_turn(d: Decision, thread_id: int, work: Closed, **reported: Any) -> None:
    """Records what a turn did. `reported` are the fields of `TurnEnded` that only a worker's report can give."""
    thread = d.thread(thread_id)
    turn, steps, cut_off = thread.turn, tuple(work.steps), work.cut_off
    assert turn
    if turn.context_keys is not None:
        steps = tuple(limited_to(turn.context_keys, step) for step in steps)
    if has_lost_steps := work.has_lost_steps or turn.journal_may_be_gone(d.now):
        calls = unanswered((*thread.messages, *messages_of(steps)))
        possible = (
            CodeCall(call_id=call.id, name=call.name, arguments=call.arguments, presumed=True) for call in calls
        )
        cut_off = tuple({call.call_id: call for call in (*possible, *cut_off)}.values())
    d.record(
        c.TurnEnded(
            d.task.id,
            thread_id,
            turn.number,
            turn.agent_name,
            steps,
            guarded=d.task.guarded,
            cut_off=cut_off,
            has_lost_steps=has_lost_steps,
            **reported,
        )
    )


def stop_turns(d: Decision, threads: list[int]) -> list[int]:
    """Stops whatever turns these threads have open, keeps what those had done, and returns the threads that had one."""
    numbers = {thread_id: turn.number for thread_id in threads if (turn := d.thread(thread_id).turn)}
    if numbers:
        for thread_id, closed in zip(numbers, d.ask(Close(tuple(numbers.values()))), strict=True):
            steps = in_call_order(closed.steps, d.thread(thread_id).messages)
            end_turn(d, thread_id, replace(closed, steps=list(steps)))
    return list(numbers)


def cut_turns(d: Decision, threads: list[int], why: str) -> None:
    """Stops the threads' turns, and closes the calls that those leave without a result."""
    for thread_id in stop_turns(d, threads):
        close_calls(d, thread_id, why)


def end_thread(
    d: Decision, thread_id: int, agent_name: str, content: str = "", output: Any = None, error: Failure | None = None
) -> None:
    """Hands a thread's answer, or its failure, to whoever asked for it."""
    task, work = d.task, d.thread(thread_id).assignment
    if work.parent is None:
        end_task(d, "failed" if error else "done", error, agent_name, content, output)
    elif work.part == "reasoner":
        _end_reasoning_step(d, thread_id, work.parent, agent_name, content, error)
    else:
        if d.thread(thread_id).has_step_under_way():
            cut_turns(d, below := descendants(task.threads, thread_id), "the workflow that asked for it has ended")
            abandon_waits(d, [thread_id, *below])
        path, request = d.thread(work.parent).assignment.path, cut(work.request, 2000)
        interaction = (
            None if error else Interaction(path, task.id, work.member_id, work.label, request, cut(content, 8000))
        )
        response = MemberResponse(work.label, content, error)
        d.record(c.MemberReturned(task.id, thread_id, response, interaction, task.guarded))
        if work.step:
            result = step_results.of_member(work.call_id, work.step, work.label, content, output, error)
            d.record(c.StepEnded(task.id, work.parent, result))
        elif d.thread(work.parent).is_ready():
            _resume_leader(d, work.parent, agent_name, output)


def _resume_leader(d: Decision, thread_id: int, agent_name: str, output: Any) -> None:
    """Gives a leader's calls their results, now that every member has answered or failed."""
    leader, kind = d.thread(thread_id), d.kind_of(d.team_of(thread_id))
    results: list[Message] = []
    for call in unanswered(leader.messages):
        record = leader.calls[call.id]
        assert isinstance(record, MemberCall)
        responses = responses_to(record)
        if kind.forwards and not (first := responses[0]).error:
            forwarded = ToolMessage(call.id, call.name, wording.forwarded(first.agent_name), transfer="made")
            answer = AssistantMessage(first.content, agent_name=agent_name)
            d.record(c.MessagesAdded(d.task.id, thread_id, (forwarded, answer)))
            return end_thread(d, thread_id, agent_name, first.content, output)
        all_failed = all(response.error for response in responses)
        results.append(ToolMessage(call.id, call.name, kind.after_members(responses), all_failed))
    return d.record(c.MessagesAdded(d.task.id, thread_id, tuple(results)))


def _end_reasoning_step(
    d: Decision, thread_id: int, leader: int, agent_name: str, content: str, error: Failure | None
) -> None:
    team = d.team_of(thread_id)
    bounds, step = team and team.reasoning, len(d.thread(leader).thoughts) + 1
    satisfied = _DONE.search(content[-200:]) is not None
    done = bool(error) or not bounds or step >= bounds.max_steps or (satisfied and step >= bounds.min_steps)
    thought = cut(content[: content.rfind("DONE")].rstrip(" \n*") if satisfied else content, 8000)
    d.record(c.Reasoned(d.task.id, thread_id, agent_name, thought, done, d.task.guarded))
    if error:
        end_thread(d, leader, agent_name, error=error)


def end_task(
    d: Decision, status: Status, error: Failure | None, agent_name: str = "", content: str = "", output: Any = None
) -> None:
    team, policy = d.team, d.team.policy
    why = "the task was cancelled" if status == "cancelled" else "the task failed"
    stopped = stop_turns(d, list(d.task.threads))
    doubts = [*of_calls_cut_off_earlier(d.task)]
    for thread_id in stopped:
        close_calls(d, thread_id, why)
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
        warnings=list(added(task.warnings, doubts)),
    )
    d.record(c.TaskFinished(result))


def fail_overdue_turn(d: Decision, thread_id: int, turn: c.OpenTurn, waited_for: str) -> None:
    """Fails the task if its time is up, or only the member if that has used what its leader allows it."""
    if turn.deadline < d.task.deadline:
        cause = f"It passed the team's member_timeout, or a nested team's deadline, while waiting for {waited_for}."
        end_thread(d, thread_id, turn.agent_name, error=Failure("deadline", cause))
    else:
        fail_on_deadline(d, waited_for)


def fail_on_deadline(d: Decision, waited_for: str) -> None:
    cause = f"The task passed its deadline of {d.team.limits.deadline:g} s while waiting for {waited_for}."
    end_task(d, "failed", Failure("deadline", f"{cause} Check `teambus agents`, or raise Limits(deadline=...)."))


def fail_on_limit(d: Decision, thread_id: int, agent_name: str, name: str, budget: Budget) -> None:
    what = "model calls" if name == "model_calls" else "transfers and delegations"
    cause = f"The {whose(d.task, budget.thread)} reached its limit of {budget.limit} {what}."
    fail_team(
        d, thread_id, agent_name, budget.thread, f"{cause} If it is not going in circles, raise Limits({name}=...)."
    )


def fail_team(d: Decision, thread_id: int, agent_name: str, owner: int, cause: str) -> None:
    """Fails the team that has passed a limit: the whole task, or a nested team's threads one by one."""
    if owner == ROOT:
        end_task(d, "failed", Failure("limit", cause))
    else:
        end_thread(d, thread_id, agent_name, error=Failure("limit", cause))
