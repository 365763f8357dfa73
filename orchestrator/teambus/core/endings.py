"""How threads and tasks end, well or badly."""

import re
from typing import Any

from msgspec.structs import replace

from teambus.core.budget import Budget, whose
from teambus.core.calls import abandon_waits, close_calls, responses_to, warn_of_approved_calls
from teambus.core.clean_up import begin_clean_up, end_clean_up
from teambus.core.conversations import is_passing, said_in_task, work_so_far
from teambus.core.decision import Decision
from teambus.core.policy import checked_answer, passed
from teambus.core.state import ROOT, descendants, ending_around
from teambus.core.turns import stop_turns
from teambus.core.warnings import STEERED, added, of_calls_cut_off_earlier
from teambus_protocol.schema import changes as c, step_results, wording
from teambus_protocol.schema.calls import MemberCall
from teambus_protocol.schema.commands import Interaction
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolMessage, unanswered
from teambus_protocol.schema.results import ErrorCode, Failure, MemberResponse, Result, Status, Usage
from teambus_protocol.schema.text import cut

_DONE = re.compile(r"\W*\bDONE\b\W*$")
_NOT_WANTED = "the workflow that asked for it no longer waits for it"


def end_thread(
    d: Decision,
    thread_id: int,
    agent_name: str,
    content: str = "",
    output: Any = None,
    error: Failure | None = None,
    *,
    code_has_ended: bool = False,
) -> None:
    """Hands a thread's answer, or its failure, to whoever asked for it, once any workflows have cleaned up."""
    thread, ending = d.thread(thread_id), c.Ending("failed" if error else "done", error, agent_name, content, output)
    if thread.stop == "cleaning_up":
        end_clean_up(d, thread_id, error.message if error else "")
    elif not thread.stop and not begin_clean_up(d, thread_id, ending, code_has_ended=code_has_ended or not error):
        finish_thread(d, thread_id, ending)


def end_task(d: Decision, status: Status, error: Failure | None, agent_name: str = "", content: str = "") -> None:
    """Cancels or fails the task, once any workflows have cleaned up. If it is already ending, that stands."""
    ending = c.Ending(status, error, agent_name, content)
    if not d.thread(ROOT).ending and not begin_clean_up(d, ROOT, ending, code_has_ended=False):
        finish_thread(d, ROOT, ending)


def finish_thread(d: Decision, thread_id: int, ending: c.Ending) -> None:
    """Makes an ending take effect."""
    work = d.thread(thread_id).assignment
    if d.thread(thread_id).ending:
        _fail_members_of_clean_up(d, thread_id)
    if work.parent is None:
        _finish_task(d, ending)
    elif work.part == "reasoner":
        _end_reasoning_step(d, thread_id, work.parent, ending.agent_name, ending.content, ending.error)
    else:
        _return_to_leader(d, thread_id, work.parent, ending)


def _fail_members_of_clean_up(d: Decision, thread_id: int) -> None:
    """Members that a clean-up called and that still work are given a result, so that no retry goes on with them."""
    for member in descendants(d.task.threads, thread_id):
        thread = d.task.threads.get(member)
        if thread and not thread.stop and d.thread(thread.assignment.parent or ROOT).stop:
            error = Failure("deadline", "The clean-up that called it has ended.")
            finish_thread(d, member, c.Ending("failed", error, thread.assignment.label))


def _return_to_leader(d: Decision, thread_id: int, leader_id: int, ending: c.Ending) -> None:
    task, thread = d.task, d.thread(thread_id)
    work, leader = thread.assignment, d.thread(leader_id).assignment
    if thread.turn or thread.calls:
        subtree = [thread_id, *descendants(task.threads, thread_id)]
        stopped = stop_turns(d, subtree)
        warn_of_approved_calls(d, subtree)
        for each in stopped:
            close_calls(d, each, _NOT_WANTED)
        abandon_waits(d, subtree)
    interaction = None
    is_only_call = is_passing(work.conversation) and not is_passing(leader.conversation)
    # A member that was stopped is likely to be asked again at once, and must then know what it has done.
    is_half_done = ending.error == STEERED and bool(thread.tools_run)
    if (is_half_done or not ending.error) and not is_only_call:
        request = "\n\n".join(each.content for each in said_in_task(thread.messages))
        answer = work_so_far(thread.messages) if is_half_done else ending.content
        interaction = Interaction(leader.path, task.id, work.member_id, work.label, request, answer, work.conversation)
    response = MemberResponse(work.label, ending.content, ending.error)
    d.record(c.MemberReturned(task.id, thread_id, response, interaction, task.guarded))
    if work.step:
        result = step_results.of_member(
            work.call_id, work.step, work.label, ending.content, ending.output, ending.error
        )
        d.record(c.StepEnded(task.id, leader_id, result))
    elif not any(call.is_pending for call in d.thread(leader_id).calls.values()):
        _resume_leader(d, leader_id, ending.agent_name, ending.output)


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


def _finish_task(d: Decision, ending: c.Ending) -> None:
    team, policy = d.team, d.team.policy
    status, error, content, output = ending.status, ending.error, ending.content, ending.output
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
        agent_name=ending.agent_name or active.name,
        task_id=task.id,
        session_id=d.session_id,
        transfers=list(task.transfers),
        member_responses=responses,
        usage=sum(task.usage.values(), Usage()),
        usage_by_agent=task.usage,
        error=error,
        warnings=list(added(task.warnings, doubts)),
    )
    d.record(c.TaskFinished(result, task.agents, task.models))


def fail_overdue_turn(d: Decision, thread_id: int, turn: c.OpenTurn, waited_for: str) -> None:
    """Fails the task if its time is up, or only the member if that has used what its leader allows it."""
    if ending_around(d.task.threads, thread_id):
        return  # It is the time of a clean-up that is up, and the schedule sees to that.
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


def fail_team(d: Decision, thread_id: int, agent_name: str, owner: int, cause: str, code: ErrorCode = "limit") -> None:
    """Fails the team that has passed a limit: the whole task, or a nested team's threads one by one."""
    if owner == ROOT and not ending_around(d.task.threads, thread_id):
        end_task(d, "failed", Failure(code, cause))
    else:
        end_thread(d, thread_id, agent_name, error=Failure(code, cause))
