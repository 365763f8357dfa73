"""Holding a task back while an agent has no room for it: before it starts, or on its way to a slow agent."""

from teambus.core.decision import Decision
from teambus.core.state import ROOT, ending_around
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.options import Priority
from teambus_protocol.schema.teams import Member


def hold_next_task(d: Decision, first_agent: Member) -> bool:
    """Holds the session's next task if it has no room to start, and says whether it is held.

    It has the priority of the session's most urgent task, since it holds them all up.
    """
    normal = [submit.options for submit, _ in d.state.queue if submit.options.priority == "normal"]
    priority: Priority = "normal" if normal else "low"
    is_awaited = any(options.nested for options in normal)  # By a task that has started, perhaps.
    if is_awaited or d.room.to_start(first_agent.queue, priority):
        return False
    _hold(d, d.state.queue[0][0].task_id, priority, first_agent)
    return True


def hold_threads(d: Decision, ready: list[int]) -> list[int]:
    """Holds the running task's ready threads whose agents have no room, and returns the others."""
    task = d.task
    full = () if task.options.nested else d.room.full_queues(task.options.priority)
    agents = {thread_id: _next_agent(d, thread_id) for thread_id in ready} if full else {}
    held = {thread_id: agent for thread_id, agent in agents.items() if agent and agent.queue in full}
    if held:
        _hold(d, task.id, task.options.priority, next(iter(held.values())))
    elif d.state.held:
        d.record(c.HoldEnded(task.id))
    return [thread_id for thread_id in ready if thread_id not in held]


def _hold(d: Decision, task_id: str, priority: Priority, agent: Member) -> None:
    held = d.state.held
    if not held or (held.task_id, held.priority, held.queue) != (task_id, priority, agent.queue):
        d.record(c.TaskHeld(task_id, priority, agent.queue, agent.name, d.now))


def _next_agent(d: Decision, thread_id: int) -> Member | None:
    """None if the thread is not to be held: it cleans up, has calls that a person has let run, or has no agent."""
    thread, team = d.thread(thread_id), d.team_of(thread_id)
    if team is None or thread.has_decided_calls() or ending_around(d.task.threads, thread_id):
        return None
    member = d.state.active(team) if thread_id == ROOT else team.member(thread.agent_id)
    return d.state.served_by(team, member) if member and not thread.assignment.path else member
