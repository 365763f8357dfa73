"""What each outcome of a turn leads to."""

from typing import assert_never

from msgspec.structs import replace

from teambus.core.budget import caps, tightest
from teambus.core.decision import Decision, Parse
from teambus.core.endings import close_calls, end_task, end_thread, end_turn, overdue, past_count, past_limit
from teambus.core.policy import passed, refusal
from teambus.core.state import ROOT
from teambus.core.waits import begin_wait, withdraw_waits
from teambus_protocol.schema import changes as c, turns as t, wording
from teambus_protocol.schema.attachments import newest_that_fit
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.teams import Member


def take_report(d: Decision, report: t.Report) -> None:
    """A report of a turn that is no longer open is a repeat, or came too late, and changes nothing."""
    for at, turn in d.state.turns().items():
        if turn.number == report.number:
            _take(d, at, turn, report)


def _take(d: Decision, at: int, turn: c.OpenTurn, report: t.Report) -> None:
    outcome, steps = report.outcome, report.steps
    obstacle = _obstacle(d, at, outcome.to) if isinstance(outcome, t.Transferred) else None
    if obstacle:
        steps = tuple(t.not_made(step, obstacle) for step in steps)
    failed_call = outcome.call if isinstance(outcome, t.Failed) else None
    recovery = {"recoveries": report.recoveries, "recovered_at": report.recovered_at}
    end_turn(d, at, steps, report.interrupted, failed_call=failed_call, **recovery)
    if report.brief is not None:
        d.record(c.BriefSet(d.task.id, d.thread(at).assignment.path, report.brief))
    for cap in () if isinstance(outcome, t.Failed | t.Exhausted) else caps(d.team, d.task, at):
        if cause := cap.problem(wants_more=False):
            outcome = t.Exhausted(cap.thread, cause)
            break

    match outcome:
        case t.Answered():
            _answered(d, at, turn, outcome)
        case t.Transferred(to):
            if not obstacle:
                _transfer(d, at, turn, to.id, to.name)
            elif not (at == ROOT and d.task.redirected) and steps and isinstance(steps[-1], t.FunctionStep):
                cause = f"{turn.agent_name} cannot transfer: {obstacle}."
                end_thread(d, at, turn.agent_name, error=Failure("agent", cause))
        case t.Delegated(delegations):
            _delegate(d, at, turn, delegations)
        case t.Waiting(waits):
            _wait(d, at, turn, waits)
        case t.Suspended():
            d.record(c.StepsBegun(d.task.id, at, outcome.begun, outcome.blocked))
            withdraw_waits(d, at, outcome.withdrawn)
            if _wait(d, at, turn, outcome.waits) and outcome.delegations:
                _delegate(d, at, turn, outcome.delegations)
        case t.Failed(error) if error.code == "deadline":
            close_calls(d, at, "time ran out")
            overdue(d, at, turn, error.message)
        case t.Failed(error):
            end_thread(d, at, turn.agent_name, error=error)
        case t.Exhausted(owner, cause):
            past_limit(d, at, turn.agent_name, owner, cause)
        case t.Stopped():
            close_calls(d, at, "the turn was stopped")
            if (budget := tightest(d.team, d.task, at, "model_calls", open_turns=False)).left <= 0:
                past_count(d, at, turn.agent_name, "model_calls", budget)
        case _:
            assert_never(outcome)


def _wait(d: Decision, at: int, turn: c.OpenTurn, waits: tuple[t.Awaited, ...]) -> bool:
    """False if the policy refuses a question, which ends the task as a refused answer does."""
    for question in (awaited.question for awaited in waits if awaited.question):
        if passed(d, "output", question) is None:
            error = refusal(d, "output", d.rewritten("output", question))
            end_task(d, "failed", error, turn.agent_name, d.team.policy.ban_message)
            return False
    for awaited in waits:
        begin_wait(d, at, turn.agent_name, replace(awaited, question=d.rewritten("output", awaited.question)))
    return True


def _obstacle(d: Decision, at: int, to: t.Colleague) -> str | None:
    team = d.team_of(at)
    if at == ROOT and d.task.redirected:
        return f"the conversation was moved to {d.state.active(d.team).name} meanwhile"
    return None if team and team.member(to.id) else f"{to.name} has left the team"


def _transfer(d: Decision, at: int, turn: c.OpenTurn, to_id: str, to_name: str) -> None:
    if (budget := tightest(d.team, d.task, at, "transfers")).left <= 0:
        past_count(d, at, turn.agent_name, "transfers", budget)
    else:
        d.record(c.TransferMade(d.task.id, at, turn.agent_name, to_name, to_id))


def _answered(d: Decision, at: int, turn: c.OpenTurn, answer: t.Answered) -> None:
    thread, output = d.thread(at), answer.output
    kind = d.kind_of(team := d.team_of(at))
    if team and thread.assignment.part == "team" and (successor := kind.after_answer(team, thread.agent_id)):
        redirected = at == ROOT and d.task.redirected
        to = d.state.active(team) if redirected else successor
        if to.id != turn.agent_id:
            # Stored as the call that the agent might have made, so that the history reads the same either way.
            # The message names no model, and so no model is ever shown it.
            call = ToolCall(digest(d.task.id, str(turn.number), length=9), kind.transfer_tool(team, to))
            result = ToolMessage(call.id, call.name, wording.transferred(to.name))
            d.record(c.MessagesAdded(d.task.id, at, (AssistantMessage("", (call,), turn.agent_name), result)))
            if not redirected:
                _transfer(d, at, turn, to.id, to.name)
            return
    if thread.assignment.typed_by is not None:
        parsed = d.ask(Parse(thread.assignment.typed_by, answer.content))
        if parsed.problem:
            d.record(c.AnswerRefused(d.task.id, at, parsed.problem))
            if thread.refusals >= wording.OUTPUT_RETRIES:
                cause = wording.never_well_formed(turn.agent_name, "" if d.task.guarded else parsed.problem)
                end_thread(d, at, turn.agent_name, error=Failure("model", cause))
            return
        output = parsed.value
    end_thread(d, at, turn.agent_name, answer.content, output)


def _delegate(d: Decision, at: int, turn: c.OpenTurn, delegations: tuple[t.Delegation, ...]) -> None:
    budget = tightest(d.team, d.task, at, "transfers")
    if sum(len(delegation.members) for delegation in delegations) > budget.left:
        return past_count(d, at, turn.agent_name, "transfers", budget)
    leader = d.thread(at).assignment
    forwards = d.kind_of(team := d.team_of(at)).forwards
    # A leader cannot say which files a member needs, so each gets the conversation's latest.
    attachments = newest_that_fit(
        [*(each for past in d.state.history for each in past.attachments), *d.task.attachments]
    )
    for delegation in delegations:
        for colleague in delegation.members:
            # One who has just left gets a thread all the same, which fails when its first turn is due.
            member = (team and team.member(colleague.id)) or Member(colleague.name, colleague.id)
            path = (*leader.path, member.id) if member.team else leader.path
            own_type = path if member.team and member.team.output_schema else None
            assignment = c.Assignment(
                part="team" if member.team else "member",
                path=path,
                parent=at,
                call_id=delegation.call_id,
                member_id=member.id,
                label=member.name,
                request=delegation.request,
                final=forwards and leader.final,
                typed_by=leader.typed_by if forwards and leader.typed_by is not None else own_type,
            )
            messages = (*_own_past(d, leader.path, member), UserMessage(delegation.request, (), attachments))
            agent = member.team.default if member.team else member
            d.open_thread(assignment, turn.agent_name, agent, messages)
    return None


def _own_past(d: Decision, path: tuple[str, ...], member: Member) -> list[Message]:
    """A member remembers what it was asked in this session, and what it answered."""
    past: list[Message] = []
    speaker = member.team.default if member.team else member
    for earlier in d.state.memory.interactions:
        if (earlier.path, earlier.member_id) == (path, member.id):
            past += UserMessage(earlier.request), AssistantMessage(earlier.content, agent_name=speaker.name)
    return past
