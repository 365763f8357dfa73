"""What happens next: starting the oldest task, enforcing deadlines, and giving each ready thread a turn."""

import itertools

from msgspec.structs import replace

from teambus.core.briefing import reasoning_prompt
from teambus.core.budget import own_limits, tightest
from teambus.core.clean_up import advance_clean_up, is_clean, is_workflow
from teambus.core.conversations import said_in_task
from teambus.core.decision import Close, Decision
from teambus.core.departures import agent_that_asked, cut_stranded_turn, give_up_calls
from teambus.core.endings import end_thread, fail_on_deadline, fail_overdue_turn, finish_thread
from teambus.core.holding import hold_next_task, hold_threads
from teambus.core.intake import turn_away
from teambus.core.losses import end_task_after_loss
from teambus.core.retry import resume
from teambus.core.signals import deliver_signal
from teambus.core.state import ROOT, UNSTORED, descendants, ending_around, lineage
from teambus.core.steering import advance_steering, is_halted
from teambus.core.turns import cut_turns
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import ANSWER
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.teams import Member

ARCHIVED_AT_ONCE = 16


def advance(d: Decision) -> None:
    """Does all that can be done without another input."""
    while _step(d):
        pass
    _archive_old_tasks(d)


def _archive_old_tasks(d: Decision) -> None:
    """Those that began in this very decision wait for the next, since nothing can name them yet."""
    archive = d.state.archive
    if len(archive.tasks) >= ARCHIVED_AT_ONCE:
        stored = itertools.takewhile(lambda task: all(each.seq != UNSTORED for each in task.excerpts), archive.tasks)
        if tasks := tuple(stored):
            d.record(c.TasksArchived(replace(archive, tasks=tasks)))


def _step(d: Decision) -> bool:
    task = d.state.task
    if task is None:
        return _start_next(d)
    if task.id == d.task_with_lost_steps:  # Whatever the turn was stopped for, to go on might repeat a call.
        end_task_after_loss(d, has_unknown_work=True)
        return True
    if _advance_endings(d) or advance_steering(d) or deliver_signal(d):
        return True

    ready = [
        thread_id for thread_id, thread in task.threads.items() if thread.is_ready() and not is_halted(d, thread_id)
    ]
    ready, turns = hold_threads(d, ready), d.state.turns()
    # The clock stands still while waits, or a lack of room, are all that holds the task up.
    if task.paused_at is None and not ready and not turns:
        d.record(c.ClockSet(task.id, task.deadline, d.now))
        return False
    if task.paused_at is not None:
        if ready:
            d.record(c.ClockSet(task.id, task.deadline + max(d.now - task.paused_at, 0)))
        return bool(ready)

    if d.now >= task.deadline and not task.threads[ROOT].ending:
        fail_on_deadline(d, _waited_for(d, turns) or "a coordinator")
        return True
    for thread_id, turn in turns.items():
        if d.now >= turn.deadline:
            waited_for = _waited_for(d, {thread_id: turn})
            cut_turns(d, [thread_id], "time ran out")
            fail_overdue_turn(d, thread_id, turn, waited_for)
            return True
    if cut_stranded_turn(d):
        return True

    # Turns that run at once share out the model calls that are left, so that together they cannot pass the limit.
    out_of_calls: set[int | None] = set()
    for thread_id in ready:
        if is_workflow(d, thread_id):
            _give_turn(d, thread_id, 0)
            return True
        work = task.threads[thread_id].assignment
        nearest_team = thread_id if work.part == "team" else work.parent
        if nearest_team in out_of_calls:  # A wide fan-out has hundreds of threads with the same budget.
            continue
        _, left, owner = tightest(d.team, task, thread_id, "model_calls")
        if left > 0 or not any(owner in lineage(task.threads, other) for other in turns):
            # A workflow may call another member at any moment, so it has a share kept for that.
            around = (task.threads[above] for above in lineage(task.threads, thread_id))
            shares = len(ready) + (1 if any(thread.has_step_under_way() for thread in around) else 0)
            _give_turn(d, thread_id, max(left // shares, min(left, 1), 0))
            return True
        out_of_calls.add(nearest_team)
    return False


def _waited_for(d: Decision, turns: dict[int, c.OpenTurn]) -> str:
    """Names the agents of overdue turns, each with the tool that it was running, as their workers would."""
    names = set()
    for turn, closed in zip(turns.values(), d.ask(Close(tuple(each.number for each in turns.values()))), strict=True):
        tool = next((call.name for call in closed.cut_off if not call.is_step and call.call_id != ANSWER), None)
        names.add(f"the tool {tool} of {turn.agent_name}" if tool else turn.agent_name)
    return " and ".join(sorted(names))


def _advance_endings(d: Decision) -> bool:
    """Moves on one of the endings that wait for clean-up, innermost first, and says whether any could be."""
    for thread_id, thread in reversed(d.task.threads.items()):
        if thread.ending:
            if is_clean(d, thread_id, *descendants(d.task.threads, thread_id)):
                finish_thread(d, thread_id, thread.ending)
                return True
            if advance_clean_up(d, thread_id):
                return True
    return False


def _start_next(d: Decision) -> bool:
    if not d.state.queue or d.state.deletion:
        return False
    team, (submit, _), banned = d.team, d.state.queue[0], d.state.memory.banned
    first_agent = d.state.served_by(team, d.state.active(team))
    if not banned and hold_next_task(d, first_agent):
        return False
    if not turn_away(d, submit):
        assignment = c.Assignment(final=True, typed_by=() if team.output_schema else None)
        deadline = d.now + team.limits.deadline
        keep, guarded = team.limits.history, team.policy.checks_output or team.policy.rewrites_output
        d.record(c.TaskStarted(submit.task_id, assignment, d.now, deadline, keep, guarded, first_agent.queue))
        if submit.retry:
            resume(d, submit.retry)
    return True


def _give_turn(d: Decision, thread_id: int, allowance: int) -> None:
    thread = d.thread(thread_id)
    work, team = thread.assignment, d.team_of(thread_id)
    member = _whose_turn(d, thread_id)
    if member is None or member.id != thread.agent_id:
        give_up_calls(d, thread_id)
    if team is None or member is None:
        end_thread(d, thread_id, work.label, error=Failure("agent", f"{work.label} has left the team."))
    elif team.reasoning and work.part == "team" and member is team.default and not thread.planned:
        assignment = c.Assignment(part="reasoner", path=work.path, parent=thread_id, label=team.reasoning.member.name)
        request = "\n\n".join(map(d.text_of, said_in_task(thread.messages)))
        messages = reasoning_prompt(team, d.history() if thread_id == ROOT else [], request, thread.thoughts)
        assignment = replace(assignment, conversation=work.conversation)
        d.open_thread(assignment, member.name, team.reasoning.member, messages)
    else:
        server = member if work.path or work.part == "reasoner" else d.state.served_by(team, member)
        turn = c.OpenTurn(
            number=d.state.turns_opened + 1,
            agent_id=member.id,
            agent_name=member.name,
            queue=server.queue,
            allowance=allowance,
            opened=d.now,
            deadline=_deadline(d, thread_id),
            context_keys=member.context_keys if server.context_keys is None else server.context_keys,
        )
        d.record(c.TurnOpened(d.task.id, thread_id, turn))


def _whose_turn(d: Decision, thread_id: int) -> Member | None:
    thread = d.thread(thread_id)
    work, team = thread.assignment, d.team_of(thread_id)
    if team is None:
        return None
    if work.part == "reasoner":
        return team.reasoning.member if team.reasoning else None
    if thread.has_decided_calls() and (asker := agent_that_asked(d, thread_id)):
        return asker
    if thread_id != ROOT:
        return team.member(thread.agent_id) or (team.default if work.part == "team" else None)
    stack = d.state.memory.stack
    if stack and not team.member(stack[-1]):
        gone = team.anyone(stack[-1])
        name = gone.name if gone else stack[-1]
        d.record(c.AgentChanged((*stack[:-1], team.default.id), name, team.default.name, "fallback", d.task.id))
    return d.state.active(team)


def _deadline(d: Decision, thread_id: int) -> float:
    """The task's deadline, or sooner if a team around this thread limits the time of each turn."""
    if ending := ending_around(d.task.threads, thread_id):
        return ending.until
    work = d.thread(thread_id).assignment
    teams_above = len(work.path) + 1 if work.part == "member" else len(work.path)
    above = (d.team.at(work.path[:depth]) for depth in range(teams_above))
    seconds = [team.member_timeout for team in above if team and team.member_timeout]
    seconds += (limit for owner, limit in own_limits(d.team, d.task, thread_id, "deadline") if owner != ROOT)
    return min([d.task.deadline, *(d.now + limit for limit in seconds)])
