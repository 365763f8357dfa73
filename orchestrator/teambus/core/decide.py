"""What a command, a worker's report or the passing of time does to a session."""

from typing import Any, assert_never

from msgspec import Struct
from msgspec.structs import replace

from teambus.core.calls import end_wait, expire_waits, find_wait
from teambus.core.clean_up import is_workflow
from teambus.core.decision import Close, Decision, Seen
from teambus.core.departures import agent_that_asked, give_up_calls
from teambus.core.endings import end_task
from teambus.core.losses import Loss, end_restored_task_that_times_out, take_loss
from teambus.core.outcomes import take_report
from teambus.core.policy import checked_past, passed, refusal, rewritten_task
from teambus.core.schedule import advance
from teambus.core.scheduled import queue_due_tasks, unless_due
from teambus.core.signals import accept_signal
from teambus.core.steering import answer_with
from teambus.core.turns import cut_turns
from teambus_protocol.schema import changes as c, commands as do
from teambus_protocol.schema.calls import QuestionWait
from teambus_protocol.schema.errors import InvalidInput, NotFound
from teambus_protocol.schema.options import TaskOptions
from teambus_protocol.schema.results import Failure, Result, TaskWarning
from teambus_protocol.schema.steps import spent_in
from teambus_protocol.schema.teams import Member, TeamSpec, remote_stand_in_refused
from teambus_protocol.schema.turns import Report
from teambus_protocol.schema.users import NO_USER, may_use, not_their_session, user_hash


class FromCall(Struct, frozen=True):
    """What a call's `ctx.submit` leads to in its own session. It counts only while the call's turn is open."""

    turn: int
    outcome: do.Submit | TaskWarning


Input = do.Action | Report | Loss | FromCall | None
"""None is the clock alone, or room for a task that was held."""


def decide(d: Decision, cause: Input) -> None:
    """Leaves in `d.changes` all that follows from the input."""
    # A command that was stored during an outage counts at its own time. Waits that were due later have wake-ups.
    due_up_to = d.now
    if isinstance(cause, do.Decide | do.Signal) and cause.at:
        due_up_to = min(cause.at, d.now)
        _let_time_pass(d, due_up_to)
    if isinstance(cause, Report):
        take_report(d, cause)
    elif isinstance(cause, Loss):
        _take_loss(d, cause)
    elif isinstance(cause, FromCall):
        _take_from_call(d, cause)
    elif cause is not None:
        queue_due_tasks(d, due_up_to)  # They go before a task that comes now.
        try:
            _obey_caller(d, cause)
        except InvalidInput as error:
            d.record(c.Refused(str(error), isinstance(error, NotFound)))
    _let_time_pass(d, due_up_to)
    advance(d)


def _let_time_pass(d: Decision, up_to: float) -> None:
    end_restored_task_that_times_out(d, up_to)
    expire_waits(d, up_to)
    queue_due_tasks(d, up_to)


def _obey_caller(d: Decision, action: do.Action) -> None:
    """Its client has checked the owner too, but the session may have been given one since."""
    if not isinstance(action, do.Submit) and not may_use(d.state.owner, d.caller):
        raise NotFound(f"There is no session {d.session_id!r} for this caller.")
    _obey(d, action)
    if d.caller is not None and d.state.exists and d.state.owner is None:
        d.record(c.SessionClaimed(d.caller))


def _obey(d: Decision, action: do.Action) -> None:
    state, team = d.state, d.team
    match action:
        case do.Submit():
            _accept(d, action)
        case do.Cancel():
            _cancel(d, action)
        case do.Decide():
            _decide_wait(d, action)
        case do.Signal():
            accept_signal(d, action)
        case do.Switch(name):
            if d.kind_of(team).led_by_code:
                raise InvalidInput(f"{team.name!r} is a workflow, whose code decides who works. It cannot be switched.")
            member = _agent_named(team, name)
            d.record(_changed(d, (*state.memory.stack, member.id), member, "switch"))
        case do.GoBack():
            stack = state.memory.stack[:-1]
            while stack and not team.member(stack[-1]):
                stack = stack[:-1]
            d.record(_changed(d, stack, team.named(stack[-1]) if stack else team.default, "back"))
        case do.Repoint(name, target):
            member = _agent_named(team, name)
            if team.would_lose_hooks(member, target):
                raise remote_stand_in_refused(team.name, member.name)
            d.record(c.AgentRepointed(member.id, member.name, target))
            # The old agent may be gone for good, so its open turns go to the new one.
            old = state.served_by(team, member).queue
            stale = [thread_id for thread_id, turn in state.turns().items() if turn.queue == old != target.queue]
            cut_turns(d, stale, "the agent was replaced")
        case do.Emit(message):
            allowed = None if state.memory.banned else passed(d, "output", message)
            d.record(c.Emitted(allowed or team.policy.ban_message, state.active(team).name))
        case do.SetBan(banned):
            d.record(c.BanSet(banned))
        case do.Begin():
            if state.exists:
                raise InvalidInput(f"The session {d.session_id!r} already exists. Choose another id.")
            d.record(c.SessionBegun(checked_past(d, action)))
        case do.Delete():
            _delete(d, action)
        case _:
            assert_never(action)


def _take_loss(d: Decision, loss: Loss) -> None:
    tasks = tuple(rewritten_task(d, task) for task in loss.tasks if not _was_accepted(d, task.task_id, task.record))
    take_loss(d, replace(loss, tasks=tasks))


def _take_from_call(d: Decision, cause: FromCall) -> None:
    if any(turn.number == cause.turn for turn in d.state.turns().values()):
        if isinstance(cause.outcome, TaskWarning):
            d.record(c.Warned(d.task.id, cause.outcome))
        else:
            _accept(d, cause.outcome)


def _was_accepted(d: Decision, task_id: str, record: int) -> bool:
    # Records are numbered as they are made, so a task with a higher one than any before is new, unless the
    # session was deleted and has forgotten the highest.
    may_be_known = record <= d.state.highest_record or d.state.deletions > 0
    return may_be_known and d.ask(Seen(task_id, record))


def _accept(d: Decision, task: do.Submit) -> None:
    if _was_accepted(d, task.task_id, task.record):
        return
    if not may_use(d.state.owner, task.options.user_id):
        _refuse_stranger(d, task)
        return
    is_cancelled = task.record in d.state.cancelled_early
    task = replace(task, options=replace(task.options, user_id=task.options.user_id or d.state.owner or None))
    d.record(c.TaskAccepted(task := rewritten_task(d, unless_due(task, d.now))))
    if is_cancelled:
        _cancel(d, do.Cancel(task.task_id))
    elif not task.is_for_later(d.now):
        answer_with(d, task)


def _refuse_stranger(d: Decision, task: do.Submit) -> None:
    """Its words stay out of the owner's log. The hash is kept as its user, so that a retry is refused too."""
    options = TaskOptions(user_id=user_hash(task.options.user_id or NO_USER), trigger=task.options.trigger)
    d.record(c.TaskAccepted(do.Submit(task.task_id, task.record, "", options, at=task.at), is_strangers=True))
    error = Failure("policy", not_their_session(d.session_id))
    d.record(c.TaskFinished(Result(status="failed", task_id=task.task_id, session_id=d.session_id, error=error)))


def _cancel(d: Decision, cancel: do.Cancel) -> None:
    state = d.state
    if state.task and cancel.task_id in (None, state.task.id, *state.task.joined):
        end_task(d, "cancelled", None)
    elif not (task_id := cancel.task_id or (state.held.task_id if state.held else "")):
        d.record(c.OutputCancelled())
    elif task_id in state.unfinished():
        d.record(c.TaskFinished(Result(status="cancelled", task_id=task_id, session_id=d.session_id)))
    elif cancel.record and cancel.record not in state.cancelled_early and not _was_accepted(d, task_id, cancel.record):
        d.record(c.CancelledEarly(cancel.record))


def _delete(d: Decision, delete: do.Delete) -> None:
    state = d.state
    if delete.after_clean_up:
        if state.deletion and not state.task:
            d.record(state.deletion)
    elif state.task and any(is_workflow(d, thread_id) for thread_id in state.task.threads):
        if delete.idle_since is None:
            d.record(c.DeletionRequested())
            end_task(d, "cancelled", None)
    elif delete.idle_since is None or (state.status() == "idle" and not state.scheduled):
        # Their steps are not recorded, since this entry is the one that stays.
        turns = list(state.turns().values())
        closed = zip(turns, d.ask(Close(tuple(turn.number for turn in turns))), strict=True)
        spent = tuple(each for turn, work in closed for each in spent_in(turn.agent_name, work.steps))
        user = user_hash(state.owner or NO_USER) if spent else ""
        d.record(replace(state.deletion or c.SessionDeleted(), spent=spent, user=user))
        if delete.idle_since is not None and state.memory.banned:  # Waiting is no way round a ban.
            d.record(c.BanSet(True))


def _decide_wait(d: Decision, decision: do.Decide) -> None:
    verdict = decision.verdict
    thread_id, wait = find_wait(d, decision.approval_id, verdict, decision.at)
    if isinstance(wait, QuestionWait):
        try:
            verdict = replace(verdict, answer=_checked_answer(d, verdict.answer or ""))
        except InvalidInput as refused:
            still_open = replace(wait, refusals=wait.refusals + 1, refusal=str(refused))
            d.record(c.QuestionLeftOpen(d.task.id, thread_id, still_open))
            raise
    elif verdict.approved and not agent_that_asked(d, thread_id):
        give_up_calls(d, thread_id)
        raise InvalidInput(
            f"The call of {wait.name} was not run, because {wait.agent_name} has left the team. "
            "Its task goes on without it, and its result says so."
        )
    end_wait(d, thread_id, wait, verdict)


def _checked_answer(d: Decision, answer: str) -> str:
    """It is the user's text as much as a task's message is."""
    if d.state.memory.banned:
        raise InvalidInput("The session is banned, so the answer was not taken.")
    if (text := passed(d, "input", answer)) is None:
        raise InvalidInput(refusal(d, "input", d.rewritten("input", answer)).message)
    return text


def _agent_named(team: TeamSpec, name: str) -> Member:
    member = team.named(name)
    if member.team:
        raise InvalidInput(f"{member.name!r} is a team, which only its leader can call on. Name an agent.")
    return member


def _changed(d: Decision, stack: tuple[str, ...], to: Member, reason: Any) -> c.AgentChanged:
    task = d.state.task
    return c.AgentChanged(stack, d.state.active(d.team).name, to.name, reason, task.id if task else None)
