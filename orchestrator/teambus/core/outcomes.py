"""What each outcome of a turn leads to."""

import itertools
from typing import assert_never

from msgspec.structs import replace

from teambus.core.budget import caps, tightest
from teambus.core.calls import begin_wait, close_calls, withdraw_wait
from teambus.core.clean_up import is_workflow
from teambus.core.conversations import brief_path, conversation_for, forwarded_with, past_for, past_key, said_in_task
from teambus.core.decision import Closed, Decision, Parse
from teambus.core.endings import end_task, end_thread, fail_on_limit, fail_overdue_turn, fail_team
from teambus.core.losses import end_task_after_loss
from teambus.core.policy import checked_failure, passed, refusal
from teambus.core.state import ROOT, ending_around
from teambus.core.steering import STEERING, is_halted
from teambus.core.turns import end_turn
from teambus_protocol.schema import changes as c, turns as t, wording
from teambus_protocol.schema.attachments import newest_that_fit
from teambus_protocol.schema.calls import AnyWait, Delegation, MemberCall, QuestionWait
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import AssistantMessage, Json, ToolCall, ToolMessage, UserMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import FunctionStep, not_made
from teambus_protocol.schema.teams import Colleague, Member


def take_report(d: Decision, report: t.Report) -> None:
    """Acts on a report. One of a turn that is no longer open is a repeat, or came too late, and changes nothing."""
    for thread_id, turn in d.state.turns().items():
        if not report.is_of(turn.number, turn.deadline):
            continue
        if report.turn_goes_on and isinstance(report.outcome, t.Suspended):
            _suspend(d, thread_id, turn, report.outcome)
        else:
            _take(d, thread_id, turn, report)


def _take(d: Decision, thread_id: int, turn: c.OpenTurn, report: t.Report) -> None:
    outcome, steps = report.outcome, report.steps
    obstacle = None
    if isinstance(outcome, t.Halted) or (is_halted(d, thread_id) and _has_calls_to_begin(d, thread_id, report)):
        outcome, obstacle = t.Halted(), STEERING
    elif isinstance(outcome, t.Transferred):
        obstacle = _obstacle(d, thread_id, outcome.to)
    if obstacle:
        steps = tuple(not_made(step, obstacle) for step in steps)
    reported: Json = {"recoveries": report.recoveries, "recovered_at": report.recovered_at}
    if isinstance(outcome, t.Failed):
        reported |= {"failed_call": outcome.call, "steps_after_failure": outcome.steps_after_failure}
    work = Closed(list(steps), report.cut_off, report.has_lost_steps)
    end_turn(d, thread_id, work, **reported)
    if report.has_lost_steps:
        end_task_after_loss(d, has_unknown_work=True)
        return
    if report.brief is not None:
        d.record(c.BriefSet(d.task.id, brief_path(d.thread(thread_id).assignment), report.brief))
    is_cleaning_up = d.thread(thread_id).stop == "cleaning_up"
    for cap in () if is_cleaning_up or isinstance(outcome, t.Failed | t.Exhausted) else caps(d.team, d.task, thread_id):
        if cause := cap.problem(wants_more=False):
            outcome = t.Exhausted(cap.thread, cause)
            break

    match outcome:
        case t.Answered() if is_cleaning_up:
            end_thread(d, thread_id, turn.agent_name)
        case t.Answered():
            _answered(d, thread_id, turn, outcome)
        case t.Transferred(to):
            if not obstacle:
                _transfer(d, thread_id, turn, to.id, to.name)
            elif not (thread_id == ROOT and d.task.redirected) and steps and isinstance(steps[-1], FunctionStep):
                cause = f"{turn.agent_name} cannot transfer: {obstacle}."
                end_thread(d, thread_id, turn.agent_name, error=Failure("agent", cause))
        case t.Suspended():
            _suspend(d, thread_id, turn, outcome)
        case t.Failed(error) if error.code == "deadline":
            close_calls(d, thread_id, "time ran out")
            fail_overdue_turn(d, thread_id, turn, error.message)
        case t.Failed(error):
            error = checked_failure(d, turn.agent_name, error)
            end_thread(d, thread_id, turn.agent_name, error=error, code_has_ended=not outcome.was_given_up)
        case t.Exhausted(owner, cause, code):
            fail_team(d, thread_id, turn.agent_name, owner, cause, code)
        case t.Stopped():
            close_calls(d, thread_id, "the turn was stopped")
            if (budget := tightest(d.team, d.task, thread_id, "model_calls", open_turns=False)).left <= 0:
                fail_on_limit(d, thread_id, turn.agent_name, "model_calls", budget)
        case t.Halted():
            pass  # Its calls are closed when the message joins, or else made in the next turn.
        case _:
            assert_never(outcome)


def _has_calls_to_begin(d: Decision, thread_id: int, report: t.Report) -> bool:
    """Whether the turn ended by asking for a transfer, members or waits. What code has decided on stands."""
    is_code = is_workflow(d, thread_id) or any(isinstance(step, FunctionStep) for step in report.steps)
    return isinstance(report.outcome, t.Transferred | t.Suspended) and not is_code


def _suspend(d: Decision, thread_id: int, turn: c.OpenTurn, outcome: t.Suspended) -> None:
    """Opens the calls that the thread asks for. A question that the policy refuses ends the task."""
    thread = d.thread(thread_id)
    # A workflow cannot be sure that an earlier report of its turn has arrived, and then asks for those calls again.
    known = thread.calls.keys() | thread.new_results.keys()
    calls = [call for call in outcome.calls if not (call.is_step and call.call_id in known)]
    for question in (call.text for call in calls if isinstance(call, QuestionWait)):
        if passed(d, "output", question) is None:
            error = refusal(d, "output", d.rewritten("output", question))
            if ending_around(d.task.threads, thread_id):
                return end_thread(d, thread_id, turn.agent_name, error=error)
            return end_task(d, "failed", error, turn.agent_name, d.team.policy.ban_message)
    if is_workflow(d, thread_id):
        d.record(c.WorkflowSuspended(d.task.id, thread_id, outcome.has_code_to_run))
    for call_id in outcome.withdrawn:
        _withdraw(d, thread_id, call_id)
    for call in calls:
        if isinstance(call, QuestionWait):
            call = replace(call, text=d.rewritten("output", call.text))
        if not isinstance(call, Delegation):
            begin_wait(d, thread_id, turn.agent_name, call)
    if delegations := tuple(call for call in calls if isinstance(call, Delegation)):
        _delegate(d, thread_id, turn, delegations)
    return None


def _withdraw(d: Decision, thread_id: int, call_id: str) -> None:
    """Ends a call that a workflow has cancelled, if it is still open."""
    call = d.thread(thread_id).calls.get(call_id)
    if isinstance(call, AnyWait) and call.is_pending:
        withdraw_wait(d, thread_id, call)
    elif isinstance(call, MemberCall):
        for member in call.threads:
            if not d.thread(member).stop:
                error = Failure("agent", "The workflow cancelled the call.")
                end_thread(d, member, d.thread(member).assignment.label, error=error)


def _obstacle(d: Decision, thread_id: int, to: Colleague) -> str | None:
    team = d.team_of(thread_id)
    if thread_id == ROOT and d.task.redirected:
        return f"the conversation was moved to {d.state.active(d.team).name} meanwhile"
    return None if team and team.member(to.id) else f"{to.name} has left the team"


def _transfer(d: Decision, thread_id: int, turn: c.OpenTurn, to_id: str, to_name: str) -> None:
    if (budget := tightest(d.team, d.task, thread_id, "transfers")).left <= 0:
        fail_on_limit(d, thread_id, turn.agent_name, "transfers", budget)
    else:
        d.record(c.TransferMade(d.task.id, thread_id, turn.agent_name, to_name, to_id))


def _answered(d: Decision, thread_id: int, turn: c.OpenTurn, answer: t.Answered) -> None:
    thread, output = d.thread(thread_id), answer.output
    kind = d.kind_of(team := d.team_of(thread_id))
    if team and thread.assignment.part == "team" and (successor := kind.after_answer(team, thread.agent_id)):
        redirected = thread_id == ROOT and d.task.redirected
        to = d.state.active(team) if redirected else successor
        if to.id != turn.agent_id:
            # Stored as the call that the agent might have made, so that the history reads the same either way.
            # The message names no model, and so no model is ever shown it.
            call = ToolCall(digest(d.task.id, str(turn.number), length=9), kind.transfer_tool(team, to))
            result = ToolMessage(call.id, call.name, wording.transferred(to.name), transfer="made")
            d.record(c.MessagesAdded(d.task.id, thread_id, (AssistantMessage("", (call,), turn.agent_name), result)))
            if not redirected:
                _transfer(d, thread_id, turn, to.id, to.name)
            return
    if thread.assignment.typed_by is not None:
        parsed = d.ask(Parse(thread.assignment.typed_by, answer.content))
        if parsed.problem:
            d.record(c.AnswerRefused(d.task.id, thread_id, parsed.problem))
            if thread.refusals >= wording.OUTPUT_RETRIES:
                cause = wording.never_well_formed(turn.agent_name, "" if d.task.guarded else parsed.problem)
                end_thread(d, thread_id, turn.agent_name, error=Failure("model", cause), code_has_ended=True)
            return
        output = parsed.value
    end_thread(d, thread_id, turn.agent_name, answer.content, output)


def _delegate(d: Decision, thread_id: int, turn: c.OpenTurn, delegations: tuple[Delegation, ...]) -> None:
    budget = tightest(d.team, d.task, thread_id, "transfers")
    is_cleaning_up = d.thread(thread_id).stop == "cleaning_up"  # It may be this very limit that stopped it.
    if sum(len(delegation.members) for delegation in delegations) > budget.left and not is_cleaning_up:
        return fail_on_limit(d, thread_id, turn.agent_name, "transfers", budget)
    leader = d.thread(thread_id).assignment
    forwards = d.kind_of(team := d.team_of(thread_id)).forwards
    earlier_files = [each for past in d.state.history for each in past.attachments]
    for delegation in delegations:
        # A leader cannot say which files a member needs, so each gets the latest of the session and its conversation.
        conversation = conversation_for(delegation, leader)
        files = (d.task.attachments.get(each, ()) for each in dict.fromkeys(["", leader.conversation, conversation]))
        attachments = newest_that_fit([*earlier_files, *itertools.chain(*files)])
        for colleague in delegation.members:
            # One who has just left gets a thread all the same, which fails when its first turn is due.
            member = (team and team.member(colleague.id)) or Member(colleague.name, colleague.id)
            path = (*leader.path, member.id) if member.team else leader.path
            own_type = path if member.team and member.team.output_schema else None
            assignment = c.Assignment(
                part="team" if member.team else "member",
                path=path,
                parent=thread_id,
                call_id=delegation.call_id,
                step=delegation.name if delegation.is_step else "",
                member_id=member.id,
                label=member.name,
                conversation=conversation,
                final=forwards and leader.final,
                typed_by=leader.typed_by if forwards and leader.typed_by is not None else own_type,
            )
            agent = member.team.default if member.team else member
            archived = d.state.archived.get(past_key(assignment, leader), 0)
            assignment = replace(assignment, archived=archived, answers_as=agent.name if member.team else "")
            trigger = said_in_task(d.thread(thread_id).messages)[-1].trigger if forwards else ""
            request = UserMessage(delegation.request, (), attachments, trigger=trigger)
            given = forwarded_with(d.thread(thread_id).messages, request, agent.name) if forwards else (request,)
            d.open_thread(
                assignment, turn.agent_name, agent, (*past_for(member, assignment, leader, d.state.memory), *given)
            )
    return None
